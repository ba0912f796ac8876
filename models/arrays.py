"""The type of an argument that numpy broadcasts. Its own `ArrayLike` admits text too."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

type Numbers = float | Sequence[float] | NDArray[Any]
