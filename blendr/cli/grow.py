"""The `blendr grow` command."""

from typing import Annotated

from typer import Option

from blendr import workspace
from blendr.cli.blend_output import print_blend
from blendr.cli.terminal import JsonOption, format_score, print_stderr


def grow_blend(
    seconds: Annotated[float, Option(help="The time budget, including the final blend.")],
    seed: Annotated[int, Option(help="The search's random seed.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train the members that improve the blend most, then store the blend. Run it again to resume.

    Example: blendr grow --seconds 300 && blendr submit
    """
    try:
        result = workspace.open().grow(seconds, seed=seed)
    except KeyboardInterrupt:
        print_stderr("Stopped. Finished members are kept: `blendr blend` blends them, and `blendr grow` resumes.")
        raise
    extra_fields: dict[str, object]
    if as_json:
        extra_fields = {
            "score": result.score,
            "cross_fitted_score": result.blend.score,
            "added": result.added,
            "tried": result.tried,
        }
    else:
        extra_fields = {
            "search": f"kept {len(result.added)} of {result.tried} candidates",
            "expect": f"{format_score(result.score)}, corrected for the search's selection bias",
        }
    print_blend(result.blend, as_json, extra_fields)
