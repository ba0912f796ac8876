"""Subjects work out a round as an array, and keep or send it row by row."""

from typing import Any

from numpy.typing import NDArray


def row_bytes(rows: NDArray[Any]) -> list[bytes]:
    """Each row's bytes. Viewed as one opaque item, a row converts without a Python call."""
    items: list[bytes] = rows.view(f"V{rows.nbytes // len(rows)}").ravel().tolist()
    return items
