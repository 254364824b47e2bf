"""The `blendr diversity` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from blendr import workspace
from blendr.cli import completion
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stdout, print_table

MAX_MEMBER_ROWS = 30
MAX_SOURCE_ROWS = 15


def show_diversity(
    name: Annotated[
        str | None, Argument(help="A blend. Default: the latest.", autocompletion=completion.complete_member_names)
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Decompose a blend's loss, and show the contribution of each member and source of diversity.

    Example: blendr diversity blend_auto
    """
    from blendr.workspace.analysis import load_stored_blend
    from blendr.workspace.blend_diversity import load_diversity_tables

    ws = workspace.open()
    blend = load_stored_blend(ws.competition, ws.store, name)
    diversity = load_diversity_tables(ws.competition, ws.store, blend.info)
    split, sources = diversity.split, diversity.sources
    members = diversity.members.reset_index().to_dict("records")
    if as_json:
        print_json({"split": asdict(split), "members": members, "sources": sources.to_dict("records")})
        return
    member_rows = [
        (
            member["member"],
            f"{member['worth']:+.3f}%",
            f"{member['weight']:.3f}",
            f"{member['weight_sd']:.3f}",
            format_score(member["loss"]),
            format_score(member["diversity"]),
            member["cluster"],
        )
        for member in members[:MAX_MEMBER_ROWS]
    ]
    print_table(("member", "worth", "weight", "sd", "loss", "diversity", "cluster"), member_rows)
    if len(members) > MAX_MEMBER_ROWS:
        print_stdout(f"and {len(members) - MAX_MEMBER_ROWS} more; --json has them all")
    if len(sources):
        source_rows = [
            (*cells, f"{worth:+.3f}%") for *cells, worth in sources[:MAX_SOURCE_ROWS].itertuples(index=False)
        ]
        print_stdout()
        print_table(list(sources), source_rows, left=(0, 1))
    print_stdout("\nWorth: the increase in validation loss when it is removed and the weights are refitted.")
    print_stdout(
        f"For {split.of}: members' {split.loss} {format_score(split.members_loss)} "
        f"- diversity {format_score(split.diversity)} = {format_score(split.blend_loss)}"
    )
