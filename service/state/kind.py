"""What a kind of stream (cells, UEs, devices) gives the state engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from service.errors import ApiError


class Event(Struct, frozen=True):
    """Something that happened to a stream, which is its subject in the log."""

    type: str
    data: dict[str, Any]
    time: float = 0  # Unix seconds; the engine turns 0 into now


class Applied[State, Answers](Struct):
    """What a batch does. Every sequence has an item for each row, refused or not."""

    states: Sequence[State | None]  # the very same object leaves a stream as it is
    answers: Answers
    errors: dict[int, ApiError] = {}
    # Logged with the row's new state, which must differ so that it cannot emit them again.
    events: list[tuple[int, Event]] = []
    due_at: Sequence[float] = ()  # when `wake` is needed if nothing arrives; inf for never
    marks: Sequence[str] = ()  # one of the kind's marks, or ""


class Kind[State, Requests, Answers](ABC):
    """A State is anything that msgspec encodes. Requests and Answers are lists, or `Table`s.

    No method may change anything, metrics included: each can run again on a newer state.
    """

    name: str  # its space in the store, and its `kind` label in the metrics
    format_version: int  # raise it when State changes, and keep decoding the old ones
    expiry_s: float  # a state is forgotten this long after its last update
    round_cost = 256  # ordinary requests in a round, at most 2,048
    marks: tuple[str, ...] = ()  # the store lists and counts the streams that bear each
    # For a kind with deadlines or marks: all that they depend on besides the state. When it
    # changes, every stored stream is woken once.
    deadline_rule = ""

    @abstractmethod
    def decode(self, payload: bytes, format_version: int) -> State:
        """From the state's MessagePack. Raises ValueError for a payload that it cannot read."""

    @abstractmethod
    def apply(
        self, states: list[State | None], requests: Requests, now: float
    ) -> Applied[State, Answers]:
        """One request for each of these streams; None is a stream that does not exist."""

    def wake(self, states: list[State], now: float) -> Applied[State, None]:
        """Act on the deadlines that have passed, and give every deadline and mark.

        It may be called early, and it does not put off a state's expiry.
        """
        raise NotImplementedError

    def merge(self, stored: State, ours: State) -> State:
        """`ours` holds what was accepted during an outage, and the store came back with another.

        It may have grown from an older copy, or from nothing. Return `stored` to give it up.
        """
        return stored

    def events_after_merge(self, stored: State, merged: State, events: list[Event]) -> list[Event]:
        """What to log, given our unlogged events that are later than `stored`'s last update."""
        return events
