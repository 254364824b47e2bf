"""The keys of a member's `info.json`. docs/store.md describes them."""

from typing import Any, TypedDict

REQUIRED_KEYS = ("kind", "hash", "created", "metric", "greater_is_better", "score", "has_test", "fingerprint")


class CommonMetadata(TypedDict, total=False):
    """Keys that any kind of member may have. A readable file has at least `REQUIRED_KEYS`."""

    name: str  # not stored: the store derives it from the file name
    format: int
    kind: str  # "trained", "added", "imported" or "blend"
    hash: str
    created: str
    metric: str
    greater_is_better: bool
    score: float
    fold_scores: list[float]
    targets: list[str]
    classes: list[list[str]]
    has_test: bool
    fingerprint: dict[str, str]
    columns: dict[str, Any]
    split: dict[str, str | int | None]
    versions: dict[str, str]
    params: dict[str, Any]
    seconds: float
    notes: list[str] | dict[str, str | float]  # a list for an imported member, a dict for a blend


class TrainedMetadata(TypedDict, total=False):
    """Keys of a member of kind "trained"."""

    key: str
    recipe: str  # the arguments of `Workspace.train`, as source code
    source: dict[str, str]  # sources of diversity: algorithm, parameters, features and seed
    verified: bool
    feature_importances: dict[str, float]  # largest first; this and the next two only where the model has them
    fold_rounds: list[int | None]
    refit_rounds: int
    level: int  # only for a stacked member, which also has `pins`
    fold_count: int  # only if `train` was given `folds`
    searched: bool  # set by `grow`: False for a portfolio entry, True for a sampled candidate


class ImportedMetadata(TypedDict, total=False):
    """Keys of a member of kind "imported"."""

    files: list[str]


class BlendMetadata(TypedDict, total=False):
    """Keys of a member of kind "blend". Those up to `curve` come from `Blend.to_dict`."""

    method: str
    fit_score: float
    baseline: float
    gain: float
    oof_gain: float | None
    low: float
    high: float
    size: int
    enough: int
    rule: str
    left_out: dict[str, str]
    best_single: dict[str, Any]
    findings: list[dict[str, Any]]
    weights: dict[str, float]
    curve: list[dict[str, Any]]
    fold_weights: dict[str, list[float]]
    signed: bool  # weights may be negative
    is_average: bool
    lacks_test: list[str]  # used members without test predictions
    requested: list[str]  # members given by name
    pool: dict[str, str]  # content hash of each candidate member
    pins: dict[str, str]  # content hash of each used member, or of each input of a stacked member


class MemberMetadata(CommonMetadata, TrainedMetadata, ImportedMetadata, BlendMetadata, total=False):
    """The metadata of a member or blend; `kind` determines which keys are present."""
