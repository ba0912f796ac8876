"""Batches of requests and answers, which rounds cut and join without looking inside."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Generic, Protocol, Self, TypeVar

from msgspec import Struct

from service.errors import ApiError

Answers = TypeVar("Answers")
Rows = slice | list[int]


class Columns(Protocol):
    """A batch that is not a list."""

    def take(self, rows: Rows) -> Self: ...

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self: ...


def take(batch: Any, rows: Rows) -> Any:
    """Some rows of a list or of `Columns`. None stands for a batch with nothing in its rows."""
    if isinstance(batch, list | tuple):
        return batch[rows] if isinstance(rows, slice) else [batch[row] for row in rows]
    return None if batch is None else batch.take(rows)


def join(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if len(parts) == 1 or first is None:
        return first
    return list(chain(*parts)) if isinstance(first, list | tuple) else first.join(parts)


class Outcome(Struct, Generic[Answers]):
    """A batch's answers. A row that is in `errors` has one too, which means nothing."""

    answers: Answers
    errors: dict[int, ApiError]
    durable: list[bool]  # whether the store confirmed the row

    def check(self) -> Self:
        """Raises the first row's error, if there are any."""
        if self.errors:
            raise self.errors[min(self.errors)]
        return self

    def take(self, rows: Rows) -> "Outcome[Answers]":
        errors = self.errors
        if errors:
            taken = range(len(self.durable))[rows] if isinstance(rows, slice) else rows
            errors = {new: errors[old] for new, old in enumerate(taken) if old in errors}
        return Outcome(take(self.answers, rows), errors or {}, take(self.durable, rows))

    @classmethod
    def join(cls, parts: Sequence["Outcome[Answers]"]) -> "Outcome[Answers]":
        errors: dict[int, ApiError] = {}
        durable: list[bool] = []
        for part in parts:
            errors |= {len(durable) + row: error for row, error in part.errors.items()}
            durable += part.durable
        return Outcome(join([part.answers for part in parts]), errors, durable)
