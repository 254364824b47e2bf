"""The `blendr submit` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stdout
from blendr.errors import InputError


def write_submission(
    sources: Annotated[
        list[str] | None,
        Argument(
            help="A member, blend or submission file, or several to average. Default: the latest blend.",
            autocompletion=completion.complete_member_names,
        ),
    ] = None,
    weights: Annotated[str | None, Option(help="A weight for each source, as 0.7,0.3. Default: equal.")] = None,
    rank: Annotated[bool, Option("--rank", help="Average the sources' ranks.")] = False,
    out: Annotated[Path | None, Option(help="A .csv or .csv.gz file. Default: a new one in submissions/.")] = None,
    message: Annotated[str | None, Option("--message", "-m", help="A note for the ledger and for Kaggle.")] = None,
    upload: Annotated[bool, Option("--upload", help="Send it to the Kaggle --competition too.")] = False,
    competition: Annotated[str | None, Option(help="The competition's name, as in its Kaggle address.")] = None,
    rebuild: Annotated[int | None, Option(help="Write the past submission of this number again.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a validated submission file, and add it to the ledger.

    Example: blendr submit --out submission.csv
    """
    if upload != (competition is not None):
        raise InputError("--upload and --competition go together, as in --upload --competition titanic.")
    if rebuild is not None and (sources or weights or rank or message or upload):
        raise InputError("--rebuild only writes a past file again. Give it alone, or with --out.")
    ws = workspace.open()
    if rebuild is None:
        from blendr.workspace.submit import submit_source

        entry = submit_source(
            ws.competition, ws.store, _parse_source(sources or [], weights), out, message, competition, rank
        )
        path = ws.root / entry["file"]
    else:
        path = ws.rebuild(rebuild, out)
        entry = next(entry for entry in ws.history() if entry["number"] == rebuild)
    if as_json:
        print_json(entry | {"file": str(path)})
        return
    score = "no CV score" if entry["score"] is None else f"{entry['metric']} {format_score(entry['score'])}"
    print_stdout(f"Wrote {path} (submission {entry['number']}: {entry['name']}, {score})")
    if upload:
        print_stdout(f"Uploaded to Kaggle. Record its score with `blendr record {entry['number']} SCORE`.")


def _parse_source(sources: list[str], weights: str | None) -> str | dict[str, float] | None:
    """Return the `source` argument of `Workspace.submit`."""
    if len(sources) < 2 and weights is None:
        return sources[0] if sources else None
    if len(set(sources)) < len(sources):
        raise InputError("A source is given twice. Give it once, with a greater weight in --weights.")
    try:
        values = [1.0] * len(sources) if weights is None else [float(weight) for weight in weights.split(",")]
        return dict(zip(sources, values, strict=True))
    except ValueError as error:
        raise InputError(
            f"--weights must have a number for each of the {len(sources)} sources, as in 0.7,0.3; got {weights!r}."
        ) from error
