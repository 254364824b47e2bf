"""Results go to standard output; progress and warnings to standard error. Users' text is never read as markup."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

PIPE_WIDTH = 200  # characters; output to a pipe should rarely wrap

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]


def create_console(stderr: bool = False) -> Console:
    """Return a console that prints text literally."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


def print_stdout(text: str = "", style: str | None = None) -> None:
    """Print a result."""
    create_console().print(text, style=style, soft_wrap=True)


def print_stderr(text: str, style: str | None = None) -> None:
    """Print a warning or an error."""
    create_console(stderr=True).print(text, style=style, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: Sequence[int] = (0,)) -> None:
    """Print a table. Columns are right-aligned unless their index is in `left`; `header` may be empty."""
    from rich.table import Table

    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold", show_header=bool(header))
    for index, name in enumerate(header or [""] * len(rows[0])):
        table.add_column(name, justify="left" if index in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    console = create_console()
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


@contextmanager
def show_spinner() -> Iterator[Callable[[str], None]]:
    """Show a spinner on a terminal, and yield a callback that sets its text."""
    with create_console(stderr=True).status("starting") as status:
        yield lambda step: status.update(Text(step))


def format_score(score: float | None) -> str:
    """Return `score` with six significant digits, or "-" if it is undefined."""
    return "-" if score is None or math.isnan(score) else f"{score:#.6g}".rstrip(".")


def print_json(value: object) -> None:
    """Print strict JSON, in which NaN and infinities are null."""
    json_with_nan = json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    print(json.dumps(json.loads(json_with_nan, parse_constant=lambda _: None), indent=2))
