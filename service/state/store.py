"""What the engine and the event log ask of a store."""

from typing import NamedTuple, Protocol

from msgspec import Struct

SWEEP_KEYS = 1024
CLAIM_S = 3


class StoreAwayError(Exception):
    """The store did not confirm. A write may still have landed, or may land later."""


class StoreSetupError(StoreAwayError):
    """The store cannot work as it is configured. At the start, this stops the service."""


class Space(NamedTuple):
    """One kind of stream's keys."""

    name: str
    ttl_s: float
    marks: tuple[str, ...] = ()


class Counts(NamedTuple):
    streams: int
    marked: dict[str, int]


class StoredEvent(NamedTuple):
    """Two that are equal are the same event, and are logged once."""

    type: str
    subject: str
    time: float
    data: bytes  # JSON


class Writes(Struct):
    """Rows to commit. All that a row asks for happens at once, if its key holds its token."""

    keys: list[str]
    tokens: list[bytes]
    records: list[bytes]  # b"" leaves the record as it is
    live: dict[int, bool] = {}  # the rows that may begin or cease to hold a state
    due_at: dict[int, float] = {}  # inf for no deadline
    marks: dict[int, str] = {}  # "" for no mark
    events: list[tuple[int, StoredEvent]] = []


class EventQuery(NamedTuple):
    """Events with ids in (after, until], of one subject or else of one type if either is given."""

    after: int
    until: int
    limit: int
    newest_first: bool = False
    subject: str = ""
    type: str = ""


class EventStore(Protocol):
    """An event's id is when it was logged, in microseconds, or else one more than the last."""

    async def last_id(self) -> int:
        """The end of the log, which then holds all that has been committed. 0 if it is empty."""

    async def find(self, query: EventQuery) -> list[tuple[int, StoredEvent]]: ...

    async def forget(self, until: int) -> None:
        """Clear away some of the events up to this id."""


class Store(Protocol):
    """Records by space and key. Any call may raise StoreAwayError."""

    location: str  # safe to log

    @property
    def repairs(self) -> int:
        """Times that it was rebuilt after damage."""

    @property
    def events(self) -> EventStore: ...

    async def commit(self, space: Space, writes: Writes) -> dict[int, bytes]:
        """Apply each row whose token matches. For the others: row -> current record, or b""."""

    async def page(
        self, space: Space, after: str, limit: int, mark: str = ""
    ) -> list[tuple[str, bytes]]:
        """The first `limit` keys past `after` that hold a state, or that bear `mark`, in order.

        A key that has just expired may come with an empty record.
        """

    async def count(self, space: Space) -> Counts: ...

    async def claim_due(self, space: Space, now: float, limit: int) -> list[str]:
        """Up to about `limit` keys whose deadlines have passed. Each falls due again in CLAIM_S."""

    async def expire(self, space: Space, now: float) -> None:
        """Look at the next SWEEP_KEYS keys, and clear away those that have expired."""

    async def deleted_at(self, space: Space, keys: list[str]) -> list[float]:
        """When each was last deleted, even if it has been written since; or 0."""

    async def limit_tombstones(self, space: Space, most: int) -> None:
        """Forget the oldest deletes, if there are more than this."""

    async def probe(self) -> None:
        """Connect if need be, and prove that a write succeeds."""

    async def close(self) -> None: ...
