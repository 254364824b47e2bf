"""Create a workspace. Invalid input leaves no file behind."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from blendr.competition.settings import SETTINGS_FILE, Settings
from blendr.errors import InputError, StoreError
from blendr.files import write_atomically
from blendr.training.starters import STARTER_PIPELINES_DIRECTORY
from blendr.workspace.workspace import Workspace

if TYPE_CHECKING:
    from blendr.data.splitting import FoldsLike


def init(
    data: str | Path,
    metric: str,
    *,
    root: str | Path = ".",
    target: str | Sequence[str] = (),
    train: str | Path | Sequence[str | Path] = (),
    test: str | Path | None = None,
    sample: str | Path | None = None,
    extra: str | Path | None = None,
    folds: "FoldsLike | Path" = None,
    repeats: int = 1,
    gap: int = 0,
    id: str | Sequence[str] | None = None,
    positive: object = None,
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    greater_is_better: bool | None = None,
    takes: str | None = None,
    metric_column: str | Sequence[str] = (),
    metric_group: str | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    force: bool = False,
) -> Workspace:
    """Create a workspace for a competition. A repeated call with the same settings and folds only opens it.

    Parameters
    ----------
    data : path
        The directory or zip file with the train, test and sample submission files.
    metric : str
        A metric's name, or "file.py:function".
    root : path, default "."
        The workspace directory.
    target : str or sequence of str, optional
        The target columns. By default, inferred from the sample submission.
    train : path or sequence of paths, optional
        The train files: further rows, or features and then labels. By default, found by name.
    test, sample : path, optional
        The test file and the sample submission. By default, found by name.
    extra : path, optional
        A table of labelled rows from elsewhere, such as the original data set; see `Workspace.extra`.
    folds : int, str, path, splitter or iterable of splits, optional
        A fold count (default 5), a train column, a file of ids and folds, a scikit-learn splitter, or
        (train indices, validation indices) pairs.
    repeats : int, default 1
        The number of differently shuffled partitions into `folds` folds. A member's OOF is the mean over them.
    gap : int, default 0
        The number of distinct values of `time` left out between the training rows and each fold.
    id : str or sequence of str, optional
        The id column, or the columns of a composite key. By default, inferred from the sample submission.
    positive : label, optional
        The positive class, unless the labels are 0/1, -1/1, no/yes or false/true.
    group : str, optional
        A column whose groups must each stay in one fold.
    time : str, optional
        A column of dates or numbers. Each fold is predicted from earlier rows only.
    weight : str, optional
        A column of row weights.
    greater_is_better : bool, optional
        The direction of your own metric.
    takes : {"values", "probabilities", "labels"}, optional
        What your own metric scores.
    metric_column : str or sequence of str, optional
        Train columns that your own metric receives as a DataFrame, its third argument.
    metric_group : str, optional
        A train column. The metric is computed in each of its groups, and averaged over them.
    workers : int, optional
        The maximum number of concurrent fold fits. By default, the number of cores.
    cluster : str, optional
        The address of a Dask scheduler to train on.
    force : bool, default False
        Replace the settings and folds of an existing workspace. Its members and scripts stay.
    """
    from blendr.competition.data_files import find_files, format_path, open_data_directory, resolve_path
    from blendr.competition.discovery import complete_settings, describe_unused_columns
    from blendr.competition.fold_options import create_workspace_folds, has_folds, save_folds
    from blendr.data.metric_groups import warn_about_divided_groups

    if not isinstance(metric, str):
        raise InputError(
            "A workspace keeps its metric by name. Put your function in a file (in a notebook, with %%writefile), "
            'and pass "file.py:function" with greater_is_better=True or False.'
        )
    if not isinstance(extra, str | Path | None):
        raise InputError(f"extra must be the path of a table; got {type(extra).__name__}. Save the rows to a file.")
    root = Path(root).resolve()
    is_workspace = (root / SETTINGS_FILE).exists()
    train_names = [train] if isinstance(train, str | Path) else train
    targets = [target] if isinstance(target, str) else list(target)
    positive_label = None if positive is None else str(positive)
    with open_data_directory(Path(data), root) as directory:
        train_paths, test_path, sample_path = find_files(root, directory, train_names, test, sample)
        new_settings = Settings(
            metric=metric,
            train=train_paths,
            targets=targets,
            test=test_path,
            sample=sample_path,
            extra=None if extra is None else format_path(root, resolve_path(directory, extra)),
            id=id if id is None or isinstance(id, str) else list(id),
            positive=positive_label,
            group=group,
            time=time,
            weight=weight,
            greater_is_better=greater_is_better,
            takes=takes,
            metric_columns=[metric_column] if isinstance(metric_column, str) else list(metric_column) or None,
            metric_group=metric_group,
            workers=workers,
            cluster=cluster,
        )
        if is_workspace:
            _inherit_settings(root, new_settings)
        competition = complete_settings(root, new_settings, folds)
        new_folds = create_workspace_folds(competition, folds, gap, repeats)
        extra_rows = competition.extra_rows
        if ":" not in metric:
            new_settings.metric = competition.metric.name
        if is_workspace and not force:
            if new_settings != Settings.read(root) or not has_folds(competition, new_folds):
                raise StoreError(
                    f"{root} is already a workspace. Edit {SETTINGS_FILE}, or use --force for new settings and folds."
                )
            return Workspace(root)
        if message := describe_unused_columns(competition):
            warnings.warn(message, stacklevel=2)
        if extra_rows and extra_rows.notes:
            warnings.warn(f"{new_settings.extra}: {' '.join(extra_rows.notes)}", stacklevel=2)
        warn_about_divided_groups(competition.target, new_folds)
        save_folds(competition, new_folds, replace=is_workspace)
    for name in ("oof", "submissions"):
        (root / name).mkdir(exist_ok=True)
    if not is_workspace:
        _copy_pipelines(root / "pipelines")
    new_settings.write(root)  # last, because this is what makes the directory a workspace
    return Workspace(root)


def _inherit_settings(root: Path, new_settings: Settings) -> None:
    """Keep the workspace's identity, so that its members are still checked against the data."""
    with suppress(InputError):  # --force also repairs invalid settings
        old_settings = Settings.read(root)
        new_settings.workspace = old_settings.workspace
        new_settings.workers = new_settings.workers or old_settings.workers
        new_settings.cluster = new_settings.cluster or old_settings.cluster
        new_settings.public_fraction = old_settings.public_fraction
        new_settings.model_cache_mb = old_settings.model_cache_mb


def _copy_pipelines(directory: Path) -> None:
    for script in STARTER_PIPELINES_DIRECTORY.rglob("*.py"):
        copy = directory / script.relative_to(STARTER_PIPELINES_DIRECTORY)
        if not copy.exists():
            with write_atomically(copy) as file:
                file.write(script.read_bytes())
