"""What a kind of stream (cells, UEs, devices) gives the state engine."""

from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from service.errors import ApiError

State = TypeVar("State")
Request_contra = TypeVar("Request_contra", contravariant=True)
Answer_co = TypeVar("Answer_co", covariant=True)


class StoredKind(Protocol[State, Request_contra, Answer_co]):
    name: str  # its space in the store, and its `kind` label in the metrics
    format_version: int  # raise it when State changes, and keep decoding the old ones
    expiry_s: float  # a state is forgotten this long after it last changed

    def decode(self, payload: bytes, format_version: int) -> State:
        """From the state's MessagePack. Raises ValueError for a payload that it cannot read."""

    def cost(self, request: Request_contra) -> int:
        """The work in this request, with an ordinary one as 1. It bounds a round's length."""

    def apply(
        self, states: Sequence[State | None], requests: Sequence[Request_contra]
    ) -> tuple[Sequence[State | None], Iterable[Answer_co | ApiError]]:
        """One request per stream, in a batch; None is a stream that does not exist.

        It must change nothing, metrics included: it runs again when the store holds a newer
        state. Return the very same state object to leave a stream as it is. The answers are read
        after the commit, so a generator can put off making them.
        """
