"""Training one member for each point of a parameter grid."""

from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from blendr.errors import InputError
from blendr.store import Member
from blendr.training.config import MemberConfig
from blendr.training.session import TrainingSession


def sweep_parameters(
    session: TrainingSession, name: str, base_config: MemberConfig, arguments: Mapping[str, object]
) -> list[Member]:
    """Train a member for each combination of parameter values.

    Parameters
    ----------
    session : TrainingSession
    name : str
        The prefix of the members' names.
    base_config : MemberConfig
    arguments : mapping
        A list of values for each model parameter, or for "seed".

    Returns
    -------
    list of Member
    """
    grid = {key: _list_values(values) for key, values in arguments.items()}
    if not grid or not all(grid.values()):
        raise InputError(f"The sweep {name!r} needs a list of values for each parameter, as in alpha=[1, 10].")
    if "seed" in grid and base_config.seeds != 1:
        raise InputError(f"The sweep {name!r} has both seed and seeds. Give only one of them.")
    configs = {}
    for values in product(*grid.values()):
        params = dict(zip(grid, values, strict=True))
        member_name = "_".join([name, *(f"{key}={_format_label(value)}" for key, value in params.items())])
        seeds = [params.pop("seed")] if "seed" in params else base_config.seeds
        configs[member_name] = base_config.with_params(model=base_config.model.with_params(**params), seeds=seeds)
    return session.train(configs)


def _list_values(values: object) -> list[Any]:
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []


def _format_label(value: object) -> str:
    if isinstance(value, list | tuple):
        return "-".join(map(str, value))
    return f"{value:g}" if isinstance(value, float) else str(value)
