"""Linear algebra, optimisation and hashing that know nothing of models or data."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
