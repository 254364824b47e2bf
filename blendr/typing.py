"""Type aliases shared by all packages. Docstrings state the shapes."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating[Any]]
IntArray: TypeAlias = NDArray[np.integer[Any]]
BoolArray: TypeAlias = NDArray[np.bool_]
# The dtype depends on the task: values and probabilities are floats, class codes are integers, labels are objects.
AnyArray: TypeAlias = NDArray[Any]
