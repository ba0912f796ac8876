"""Spares cells that agree, and so every lone update, from working out their settings again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


def all_alike(table: NDArray[Any]) -> bool:
    """Whether it has rows, and all are the same. They are compared as bytes, so NaN equals NaN."""
    return len(table) > 0 and table.tobytes() == table[0].tobytes() * len(table)


def once_if_alike[T](
    work: Callable[[NDArray[np.float64]], T],
) -> Callable[[NDArray[np.floating]], T]:
    """Remembers what `work` makes of a table [cells, columns] whose rows are all the same.

    The result is shared, so nobody may change it.
    """

    @lru_cache(maxsize=128)
    def remembered(row: bytes, cells: int) -> T:
        return work(np.frombuffer(row * cells).reshape(cells, -1))

    def look_up(given: NDArray[np.floating]) -> T:
        table = np.ascontiguousarray(given, float)
        return remembered(table[0].tobytes(), len(table)) if all_alike(table) else work(table)

    return look_up
