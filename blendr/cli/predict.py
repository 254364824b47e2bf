"""The `blendr predict` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, print_json, print_stdout
from blendr.errors import InputError


def predict_rows(
    file: Annotated[Path, Argument(help="A table with the test table's columns.")],
    out: Annotated[Path, Option(help="A .csv or .csv.gz file, which gets the sample submission's columns.")],
    name: Annotated[
        str | None,
        Option(help="A member or blend. Default: the latest blend.", autocompletion=completion.complete_member_names),
    ] = None,
    member: Annotated[
        list[str] | None, Option(help="NAME=FILE: predictions of a member that blendr did not train. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Predict new rows with a member or blend.

    Example: blendr predict new_rows.csv --out predictions.csv
    """
    from blendr.files import lock_directory, write_atomically
    from blendr.submissions.ledger import Ledger
    from blendr.submissions.output_path import back_up_existing_file, validate_output_path

    members = dict(map(_parse_member_option, member or []))
    ws = workspace.open()
    validate_output_path(out, ws.root, ws.settings)
    predictor = ws.get_predictor(name)
    content, ledger = predictor.format_submission(file, out, members), Ledger(ws.root)
    with lock_directory(ledger.directory):  # no other command may write `out` between its backup and its replacement
        back_up_existing_file(out, ledger)
        with write_atomically(out) as output_file:
            output_file.write(content)
    if as_json:
        print_json({"file": str(out), "name": predictor.root.name})
    else:
        print_stdout(f"Wrote {out} (predictions of {predictor.root.name} for {file})")


def _parse_member_option(value: str) -> tuple[str, Path]:
    name, _, path = value.partition("=")
    if not name or not path:
        raise InputError(f"--member must be NAME=FILE, as in --member bert=bert.csv; got {value!r}.")
    return name, Path(path)
