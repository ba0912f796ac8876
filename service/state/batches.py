"""Batches of requests and answers, which rounds cut and join without looking inside."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from service.errors import ApiError

Rows = slice | list[int]

_FEW_ROWS = 64


def take(batch: Any, rows: Rows) -> Any:
    """Some rows of a list, an array, or anything with a `Table`'s methods.

    None stands for a batch with nothing in its rows.
    """
    if isinstance(batch, list | tuple):
        return batch[rows] if isinstance(rows, slice) else [batch[row] for row in rows]
    if isinstance(batch, np.ndarray):
        return batch[rows]
    return None if batch is None else batch.take(rows)


def join(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if len(parts) == 1 or first is None:
        return first
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    return list(chain(*parts)) if isinstance(first, list | tuple) else first.join(parts)


class Table(Struct):
    """A batch whose fields are its columns. The last must be a list or an array."""

    def take(self, rows: Rows) -> Self:
        columns = astuple(self)
        if isinstance(rows, slice):
            taken = range(len(columns[-1]))[rows]
            if len(taken) == len(columns[-1]):
                return self
            if len(taken) < _FEW_ROWS:  # are copied, or they would keep all the others in memory
                rows = list(taken)
        return type(self)(*[take(column, rows) for column in columns])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(join, zip(*map(astuple, parts), strict=True)))


class Outcome[Answers](Struct):
    """A batch's answers. A row that is in `errors` has one too, which means nothing."""

    answers: Answers
    errors: dict[int, ApiError]
    durable: list[bool]  # whether the store confirmed the row

    def check(self) -> Self:
        """Raises the first row's error, if there are any."""
        if self.errors:
            raise self.errors[min(self.errors)]
        return self

    def take(self, rows: Rows) -> Outcome[Answers]:
        errors = self.errors
        if errors:
            taken = range(len(self.durable))[rows] if isinstance(rows, slice) else rows
            errors = {new: errors[old] for new, old in enumerate(taken) if old in errors}
        return Outcome(take(self.answers, rows), errors or {}, take(self.durable, rows))

    @classmethod
    def join(cls, parts: Sequence[Outcome[Answers]]) -> Outcome[Answers]:
        errors: dict[int, ApiError] = {}
        durable: list[bool] = []
        for part in parts:
            errors |= {len(durable) + row: error for row, error in part.errors.items()}
            durable += part.durable
        return Outcome(join([part.answers for part in parts]), errors, durable)
