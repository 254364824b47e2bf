"""Status lines and progress bars of training, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

# In a notebook, rich would create one cell output per line, and require widgets.
_console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False)


def print_status(text: str, style: str | None = None) -> None:
    """Print one line, in a rich `style`."""
    _console.print(text, style=style, soft_wrap=True)


def print_member_status(name: str, metric_name: str, score: float | None, note: str) -> None:
    """Print a member's score and `note`, in columns that align across members."""
    print_status(f"{name:<32} {metric_name} {score:<#10.6g} {note}")


@contextmanager
def show_progress_bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Show a transient bar of `total` steps, and yield the function that advances it by one."""
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    is_terminal = _console.file.isatty()
    with Progress(
        *columns, console=_console, transient=True, redirect_stdout=False, disable=not is_terminal
    ) as progress:
        task = progress.add_task(label, total=total)
        yield lambda: progress.advance(task)
