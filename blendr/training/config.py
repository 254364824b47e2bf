"""Everything that determines a member's predictions, apart from the competition."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from numpy.typing import ArrayLike

from blendr.errors import InputError
from blendr.features.columns import Columns
from blendr.features.parameterized import Parameterized, format_arguments, format_value
from blendr.models.estimator import as_model
from blendr.training.target_transform import TargetTransform


@dataclass(repr=False, eq=False)
class MemberConfig(Parameterized):
    """The arguments of `Workspace.train`, which describes them."""

    model: Any  # a `Model` once constructed
    features: object = None
    seeds: int | Iterable[int] = 1
    refit: bool = False
    sample_weight: ArrayLike | None = None
    transform: tuple[TargetTransform, TargetTransform] | None = None
    extra: object = None
    pseudo_labels: float = 0
    boost_from: "MemberConfig | None" = None
    folds: int | None = None
    inputs: object = None  # `MemberInputs` once the session has resolved the names and globs

    def __post_init__(self) -> None:
        """Validate the arguments, and wrap a scikit-learn estimator as a `Model`."""
        self.model = as_model(self.model)
        if self.extra is False:
            self.extra = None
        if isinstance(self.seeds, Iterable):
            self.seeds = list(self.seeds)
        seeds = self.seeds if isinstance(self.seeds, list) else [self.seeds]
        if not all(isinstance(seed, Integral) and int(seed) >= 0 for seed in seeds) or not self.seed_list:
            raise InputError(f"seeds must be a count of 1 or more, or a list of integers >= 0; got {self.seeds!r}.")
        if not 0 <= self.pseudo_labels <= 1:
            raise InputError(
                f"pseudo_labels must be a fraction of the test rows, from 0 to 1; got {self.pseudo_labels}."
            )
        if self.transform is not None and not _is_function_pair(self.transform):
            raise InputError("transform needs a function and its inverse, as in transform=(np.log1p, np.expm1).")
        if self.boost_from is not None and not self.model.boosts:
            raise InputError(f"{self.model.algorithm} cannot boost from a member. Use LightGBM, XGBoost or CatBoost.")
        if self.inputs is not None and self.extra is not None:
            raise InputError("inputs cannot be combined with extra, because members predict no extra rows. Remove one.")
        if self.boost_from is not None and self.boost_from.inputs is not None:
            raise InputError("boost_from cannot be a member that has inputs. Give that member in `inputs` instead.")

    @property
    def table_features(self) -> object:
        """The features to compute from the table. By default, a member with inputs has none."""
        return Columns([]) if self.features is None and self.inputs is not None else self.features

    @property
    def seed_list(self) -> list[int]:
        """The distinct seeds, in order."""
        seeds = self.seeds if isinstance(self.seeds, Iterable) else range(self.seeds)
        return list(dict.fromkeys(map(int, seeds)))

    @property
    def diversity_sources(self) -> dict[str, str]:
        """A label for each way in which members can differ."""
        features = self.features
        if not isinstance(features, str):
            features = format_value(features or []).strip("[]") or "raw"
        if self.inputs is not None:
            features = "inputs" if self.features is None else f"inputs, {features}"
        return {
            "algorithm": self.model.algorithm,
            "parameters": format_arguments(self.model.params) or "default",
            "features": features,
            "seed": ", ".join(map(str, self.seed_list)),
        }

    def __repr__(self) -> str:
        """Return the arguments as Python source."""
        options = format_arguments({name: value for name, value in self.params.items() if name != "model"})
        return f"{self.model!r}, {options}" if options else repr(self.model)


def _is_function_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2 and all(map(callable, value))


def format_tuned_names(name: str, keep_count: int) -> list[str]:
    """Return the names under which `Workspace.tune` stores its `keep_count` best trials."""
    return [f"{name}_{rank}" for rank in range(1, keep_count + 1)]
