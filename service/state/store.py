"""What the engine asks of a store."""

from collections.abc import Sequence
from typing import Protocol

SWEEP_KEYS = 1024

# A key, the token it should hold (b"" if absent), and the new record (b"" only to check).
Write = tuple[str, bytes, bytes]


class StoreAwayError(Exception):
    """The store did not confirm. A write may still have landed, or may land later."""


class StoreSetupError(Exception):
    """The store can never work as configured."""


class Store(Protocol):
    """Records by space (one per kind of stream) and key. Any call may raise StoreAwayError."""

    location: str  # safe to log

    async def commit(self, space: str, writes: Sequence[Write], ttl_s: float) -> dict[int, bytes]:
        """Apply each write whose token matches. For the others: position -> current record.

        There is at least one write.
        """

    async def page(self, space: str, after: str, limit: int) -> list[tuple[str, bytes]]:
        """The first `limit` keys past `after`, in order, without tombstones.

        A key that has just expired may come with an empty record.
        """

    async def sweep(self, space: str) -> int:
        """Clear away some expired keys, and count those that hold a state."""

    async def probe(self) -> None:
        """Connect if need be, and prove that a write succeeds."""

    async def close(self) -> None: ...
