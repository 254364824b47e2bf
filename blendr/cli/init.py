"""The `blendr init` command."""

from itertools import pairwise, starmap
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from blendr import workspace
from blendr.cli.terminal import JsonOption, print_json, print_stdout, print_table
from blendr.errors import format_truncated_list

FLAGS = ("--force", "--json", "--maximize", "--minimize")  # the options without a value


def init_workspace(
    data: Annotated[Path, Argument(help="The directory or zip file with train, test and sample_submission files.")],
    metric: Annotated[str, Option(help="The competition's metric (auc, logloss, rmse, ...), or file.py:function.")],
    id: Annotated[
        list[str] | None, Option(help="The id column; repeat for a composite key. Default: from the sample.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="A target column; repeat for several. Default: from the sample.")
    ] = None,
    positive: Annotated[str | None, Option(help="The positive class, where it is not evident.")] = None,
    group: Annotated[str | None, Option(help="A column whose groups must stay in one fold.")] = None,
    time: Annotated[str | None, Option(help="A column of dates or numbers: predict only from the past.")] = None,
    weight: Annotated[str | None, Option(help="A column of row weights.")] = None,
    folds: Annotated[
        str | None, Option(help="A count (default 5), a train column, or a file of ids and folds.")
    ] = None,
    repeats: Annotated[int, Option(help="The number of differently shuffled partitions into folds.")] = 1,
    gap: Annotated[int, Option(help="The number of distinct times left out before each fold. Needs --time.")] = 0,
    train: Annotated[list[Path] | None, Option(help="Train files: more rows, or features then labels.")] = None,
    test: Annotated[Path | None, Option(help="The test file, if named otherwise.")] = None,
    sample: Annotated[Path | None, Option(help="The sample submission, if named otherwise.")] = None,
    extra: Annotated[Path | None, Option(help="More labelled rows, such as the original data set.")] = None,
    maximize: Annotated[bool | None, Option("--maximize/--minimize", help="The direction of your own metric.")] = None,
    takes: Annotated[str | None, Option(help="What your own metric scores: values, probabilities or labels.")] = None,
    metric_column: Annotated[
        list[str] | None, Option(help="A train column that your own metric reads; repeat for several.")
    ] = None,
    metric_group: Annotated[str | None, Option(help="Average the metric over the groups of this column.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the settings and folds. Members and scripts stay.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make this directory a workspace for a competition.

    Example: blendr init data --metric auc --group customer
    """
    ws = workspace.init(
        data,
        metric,
        target=target or (),
        train=train or (),
        test=test,
        sample=sample,
        extra=extra,
        folds=folds,
        repeats=repeats,
        gap=gap,
        positive=positive,
        force=force,
        id=id,
        group=group,
        time=time,
        weight=weight,
        greater_is_better=maximize,
        takes=takes,
        metric_column=metric_column or (),
        metric_group=metric_group,
    )
    competition, settings = ws.competition, ws.settings
    task = competition.target.task
    classes = f"; classes {format_truncated_list(task.classes[0], 8)}" if task.classes else ""
    if task.kind == "binary" and task.is_positive_class_known:
        classes = f"; positive class {task.classes[0][1]!r}"
    split_columns = "".join(f" by {name}" for name in (settings.group, settings.time) if name)
    repeat_note = f" in {repeats} repeats" if repeats > 1 else ""
    gap_note = f", with a gap of {competition.folds.gap}" if competition.folds.gap else ""
    summary = {
        "train": f"{len(competition.ids):,} rows, {len(competition.feature_names):,} features",
        "test": "none" if competition.test_ids is None else f"{len(competition.test_ids):,} rows",
        "id": ", ".join(settings.id_columns) or "none: rows are matched by position",
        "target": f"{format_truncated_list(settings.targets)} ({task.kind}{classes})",
        "metric": f"{settings.metric_label}, {'higher' if competition.metric.greater_is_better else 'lower'} is better",
        "folds": f"{len(competition.folds)}{split_columns}{repeat_note}{gap_note}, stored in folds.csv",
    }
    if settings.extra:
        summary["extra"] = "no usable rows" if competition.extra is None else f"{len(competition.extra):,} rows"
    if constants := competition.submission_layout.constants:
        summary["copied"] = f"{format_truncated_list(constants)}, from the sample"
    if as_json:
        print_json(summary)
        return
    print_table(("workspace", str(ws.root)), summary.items(), left=(0, 1))
    print_stdout("\nNext: `blendr run` trains the scripts in pipelines/; `blendr import` imports other predictions.")


def expand_train_option(arguments: list[str]) -> list[str]:
    """Rewrite `init DATA --train a.csv b.csv` with a repeated `--train`, which is the only form that typer parses."""
    if arguments[:1] != ["init"]:
        return arguments
    expanded: list[str] = []
    zip_option_indices = []
    for argument in arguments:
        follows_train_file = expanded[-2:-1] == ["--train"]
        if follows_train_file and not argument.startswith("-") and not Path(argument).is_dir():
            if argument.lower().endswith(".zip"):
                zip_option_indices.append(len(expanded))
            expanded.append("--train")
        expanded.append(argument)
    if zip_option_indices and not any(starmap(_is_positional, pairwise(expanded))):
        del expanded[zip_option_indices[-1]]  # that file is DATA, which is missing otherwise
    return expanded


def _is_positional(previous_argument: str, argument: str) -> bool:
    takes_value = previous_argument.startswith("--") and "=" not in previous_argument and previous_argument not in FLAGS
    return not takes_value and not argument.startswith("-")
