"""The `blendr demo` command."""

import sys
from collections.abc import Callable
from contextlib import chdir, redirect_stdout
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from blendr import workspace
from blendr.cli import blend, init, run, submit
from blendr.cli.terminal import JsonOption, format_score, print_json, print_stdout, print_table
from blendr.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

SCRIPT_PATH = "pipelines/demo.py"
SCRIPT = '''"""A few diverse members, which train in under a minute."""

import blendr
from blendr.models import ExtraTrees, GaussianProcess, LightGBM, Linear, NeuralNet, XGBoost

ws = blendr.open()
ws.train("demo_lgbm", LightGBM(num_leaves=8, learning_rate=0.08))
ws.train("demo_xgb", XGBoost(max_depth=5, learning_rate=0.08))
ws.train("demo_net", NeuralNet(layers=[64, 64]))
ws.train("demo_gp", GaussianProcess())
ws.train("demo_trees", ExtraTrees(n_estimators=100))
ws.train("demo_linear", Linear())
'''


def run_demo(
    directory: Annotated[Path | None, Argument(help="A new directory for the demo. Default: blendr-demo.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run init, run, blend and submit on a synthetic table of rents, in a new directory.

    Example: blendr demo
    """
    from blendr.cli.demo_data import write_competition

    default_directories = (Path(f"blendr-demo-{number}" if number > 1 else "blendr-demo") for number in count(1))
    directory = (directory or next(path for path in default_directories if not path.exists())).resolve()
    if directory.is_file() or any(directory.glob("*")):
        raise InputError(f"{directory} is not an empty directory. Name a new one for the demo.")
    test_labels = write_competition(directory / "data")
    commands: dict[str, Callable[[], None]] = {
        "init data --metric rmse": _init_workspace,
        f"run {SCRIPT_PATH}": lambda: run.run_scripts([SCRIPT_PATH]),
        "blend": blend.blend_members,
        "submit": submit.write_submission,
    }
    with chdir(directory), redirect_stdout(sys.stderr if as_json else sys.stdout):
        print_stdout("The data is synthetic: made-up apartments and their rents.")
        for command, run_command in commands.items():
            print_stdout(f"\n$ blendr {command}", style="bold")
            run_command()
    scores = _compute_test_scores(directory, test_labels)
    if as_json:
        print_json({"folder": str(directory), "test_scores": scores})
        return
    print_stdout("\nThe demo withheld the test labels, as a leaderboard would:")
    print_table(("", "test rmse"), [(name, format_score(score)) for name, score in scores.items()])
    print_stdout(f"\nEverything is in {directory}. There, `blendr run` trains the other scripts in pipelines/ too.")


def _init_workspace() -> None:
    init.init_workspace(Path("data"), "rmse")
    Path(SCRIPT_PATH).write_text(SCRIPT)


def _compute_test_scores(directory: Path, test_labels: "pd.Series") -> dict[str, float]:
    import pandas as pd
    from sklearn.metrics import root_mean_squared_error

    ws = workspace.open(directory)
    best_name = next(info["name"] for info in ws.list() if info["kind"] != "blend")
    submission = pd.read_csv(next((directory / "submissions").glob("*.csv")), index_col="id")
    return {
        f"best single ({best_name})": root_mean_squared_error(test_labels, ws.load(best_name).test),
        "blend": root_mean_squared_error(test_labels, submission),
    }
