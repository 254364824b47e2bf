"""Every blending method, by name."""

from sklearn.base import BaseEstimator, clone

from blendr.blenders.auto import Auto
from blendr.blenders.averages import Best, Mean, Median, Rank, Vote
from blendr.blenders.base import Blender
from blendr.blenders.boost import Boost
from blendr.blenders.exponential import Exponential
from blendr.blenders.fixed import Fixed
from blendr.blenders.hill import HillClimb
from blendr.blenders.linear import Linear
from blendr.blenders.optuna_search import Optuna
from blendr.blenders.simplex import Simplex
from blendr.blenders.stacker import Stacker
from blendr.errors import InputError, format_suggestion

METHODS: dict[str, type[Blender]] = {
    method.name: method
    for method in (Best, Mean, Median, Rank, Vote, Exponential, HillClimb, Simplex, Linear, Boost, Optuna, Auto)
}


def get_blender(method: str | Blender | BaseEstimator | None, **options: object) -> Blender:
    """Create an unfitted blender.

    Parameters
    ----------
    method : str, Blender, estimator or None
        A key of `METHODS`, a blender to clone, or a scikit-learn estimator to stack with. None is "auto", or the
        fixed blend if `options` has `weights`.
    **options
        The blender's parameters. None keeps a parameter's default.

    Returns
    -------
    Blender
    """
    options = {key: value for key, value in options.items() if value is not None}
    if "weights" in options and method is None:
        blender: Blender = Fixed()
    elif isinstance(method, Blender):
        blender = clone(method)
    elif hasattr(method, "fit"):
        blender = Stacker(estimator=method)
    elif (name := str(method or "auto").lower()) in METHODS:
        blender = METHODS[name]()
    else:
        raise InputError(f"Unknown method {method!r}. {format_suggestion(name, METHODS)}")
    for option in options.keys() - blender.get_params(deep=False):
        supporting_methods = [name for name, blender_class in METHODS.items() if option in blender_class().get_params()]
        advice = (
            f"It belongs to {', '.join(supporting_methods)}."
            if supporting_methods
            else "Leave it out, or leave the method out."
        )
        raise InputError(f"The method {blender.name} has no option {option!r}. {advice}")
    blender.set_params(**options).check_options()
    return blender
