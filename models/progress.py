"""Progress through long work. Nothing is drawn unless the caller has asked for it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def drawn_on(bars: Progress) -> Iterator[None]:
    token = _bars.set(bars)
    try:
        yield
    finally:
        _bars.reset(token)
        bars.stop()


def track[Item](
    items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Item]:
    """The items, with a bar that lasts as long as the loop. Loops may nest."""
    bars = _bars.get()
    if bars is None:
        yield from items
        return
    bars.start()
    task = bars.add_task(description, total=total)
    try:
        yield from bars.track(items, total, task_id=task)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()
