"""Read and write `blendr.toml`."""

import tomllib
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

import tomli_w

from blendr.errors import InputError, StoreError, format_suggestion
from blendr.files import write_atomically

SETTINGS_FILE = "blendr.toml"
# The type of each setting that is not text, and an example value.
SETTING_TYPES: dict[str, tuple[type, str]] = {
    "train": (list, '["train.csv"]'),
    "targets": (list, '["price"]'),
    "metric_columns": (list, '["week"]'),
    "greater_is_better": (bool, "true"),
    "workers": (int, "4"),
    "public_fraction": (float, "0.2"),
    "model_cache_mb": (int, "4000"),
}


@dataclass
class Settings:
    """A workspace's settings. Paths are relative to the workspace unless they lie outside it."""

    metric: str  # a name, or `file.py:function`
    train: list[str]
    targets: list[str] = field(default_factory=list)
    test: str | None = None
    sample: str | None = None
    extra: str | None = None  # a table of labelled rows from elsewhere
    id: str | list[str] | None = None  # a list is a composite key
    positive: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    fold_column: str | None = None  # kept out of the features
    greater_is_better: bool | None = None  # of a user's metric
    takes: str | None = None  # the kind of predictions that a user's metric receives
    metric_columns: list[str] | None = None  # train columns that a user's metric reads
    metric_group: str | None = None  # the metric is averaged over the groups of this train column
    workers: int | None = None  # the number of concurrent fold fits; by default, one per core
    cluster: str | None = None  # the address of a Dask scheduler
    model_cache_mb: int | None = None  # the size limit of the cache of fitted models
    public_fraction: float | None = None  # of the test rows, on the public leaderboard
    workspace: str = ""  # a unique id that distinguishes this workspace's members from a teammate's

    @property
    def id_columns(self) -> list[str]:
        """The columns that identify a row: none, one, or those of a composite key."""
        return [self.id] if isinstance(self.id, str) else list(self.id or [])

    @property
    def metric_label(self) -> str:
        """The metric with its columns and group. Scores are comparable only if their labels are equal."""
        columns = f"({', '.join(self.metric_columns)})" if self.metric_columns else ""
        return self.metric + columns + (f" by {self.metric_group}" if self.metric_group else "")

    @classmethod
    def read(cls, root: Path) -> "Settings":
        """Read and validate the settings file in the directory `root`."""
        path = root / SETTINGS_FILE
        try:
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from error
        valid_keys = [entry.name for entry in fields(cls)]
        for key in values:
            if key not in valid_keys:
                raise InputError(f"{path} has an unknown setting {key!r}. {format_suggestion(key, valid_keys)}")
        for key in ("metric", "train", "targets"):
            if not values.get(key):
                raise InputError(f"{path} lacks the setting {key!r}. Add it, or run `blendr init --force`.")
        values |= {key: [values[key]] for key in ("train", "targets") if isinstance(values[key], str)}
        if "positive" in values:
            values["positive"] = str(values["positive"])
        for key, value in values.items():
            _validate_type(path, key, value)
        if not 0 < values.get("public_fraction", 0.5) < 1:
            raise InputError(
                f"{path} sets public_fraction to {values['public_fraction']}. Give a value between 0 and 1."
            )
        return cls(**values)

    def write(self, root: Path) -> None:
        """Write the settings file in the directory `root`."""
        with write_atomically(root / SETTINGS_FILE) as file:
            tomli_w.dump({key: value for key, value in asdict(self).items() if value is not None}, file)


def _validate_type(path: Path, key: str, value: object) -> None:
    expected_type, example = SETTING_TYPES.get(key, (str, '"text"'))
    if key == "id" and isinstance(value, list):
        expected_type, example = list, '["week", "shop"]'
    items = value if isinstance(value, list) else []
    if not isinstance(value, expected_type) or not all(isinstance(item, str) for item in items):
        raise InputError(f"{path} sets {key} to {value!r}. Write it as in {key} = {example}.")


def find_root(start: Path) -> Path:
    """Return the nearest directory, from `start` upwards, that has the settings file."""
    start = start.resolve()
    for directory in (start, *start.parents):
        if (directory / SETTINGS_FILE).is_file():
            return directory
    raise StoreError(f"There is no {SETTINGS_FILE} in {start} or above it. Run `blendr init DATA --metric M` first.")
