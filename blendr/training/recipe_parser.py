"""Reading a member's `recipe` as data. A member file may be a teammate's, so nothing in it is evaluated."""

import ast
import re
from dataclasses import fields
from typing import Any

from blendr import features, models
from blendr.features.parameterized import Parameterized
from blendr.training.config import MemberConfig

MAX_RECIPE_LENGTH = 100_000
# Libraries' parameters that name files or other machines.
EXTERNAL_PARAMETER_PATTERN = re.compile(r"file|path|_dir|machine|mlist|workers|^nodes|_port|^port|snapshot|^fs$|^data$")
CONSTRUCTORS = {
    f"{module.__name__}.{name}": value
    for module in (models, features)
    for name, value in vars(module).items()
    if isinstance(value, type) and issubclass(value, Parameterized)
}


def parse_recipe(recipe: object) -> MemberConfig | None:
    """Return the configuration that `recipe` prints; None unless it has only literals and built-in models and steps."""
    if not isinstance(recipe, str) or len(recipe) > MAX_RECIPE_LENGTH:
        return None
    try:
        call = ast.parse(f"train({recipe})", mode="eval").body
        if not isinstance(call, ast.Call) or len(call.args) != 1:
            return None
        options = _parse_keywords(call)
        # Any other `extra` is a path, and the options after `boost_from` may belong to either member.
        if options.get("extra", True) is not True:
            return None
        if not options.keys() <= {option.name for option in fields(MemberConfig)} - {"boost_from"}:
            return None
        return MemberConfig(_parse_value(call.args[0]), **options)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _parse_value(node: ast.expr) -> Any:  # noqa: ANN401 - as `ast.literal_eval`
    if isinstance(node, ast.List):
        return [_parse_value(element) for element in node.elts]
    if isinstance(node, ast.Call) and not node.args and ast.unparse(node.func) in CONSTRUCTORS:
        return CONSTRUCTORS[ast.unparse(node.func)](**_parse_keywords(node))
    return ast.literal_eval(node)


def _parse_keywords(call: ast.Call) -> dict[str, Any]:
    arguments = {}
    for keyword in call.keywords:
        if keyword.arg is None or EXTERNAL_PARAMETER_PATTERN.search(keyword.arg):
            raise ValueError(f"A recipe must not set {keyword.arg}.")
        arguments[keyword.arg] = _parse_value(keyword.value)
    return arguments
