"""Reads one column's texts or numbers, a block of rows at a time."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.files.columns import Column

Floats = NDArray[np.float64]
Lines = NDArray[np.int32]
Refuse = Callable[[int, str], NoReturn]  # with a line of the file, and the problem there

_NO_VALUE = ("", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none")
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234: a fraction, or a thousand and more


def has_value(values: pl.Series) -> NDArray[np.bool_]:
    texts = values.cast(pl.String).fill_null("")
    return (~texts.str.to_lowercase().is_in(_NO_VALUE)).to_numpy()


def unread_rows(values: pl.Series, read: Floats) -> NDArray[np.intp]:
    rows = np.flatnonzero(~np.isfinite(read))
    return rows[has_value(values.gather(rows))]


def quoted(values: pl.Series, row: int) -> str:
    return f"{values.name} is {str(values[int(row)])[:60]!r}"


def extend(whole: NDArray[Any], part: NDArray[Any]) -> None:
    """In place: joining blocks at the end would need their memory twice, and keep much of it."""
    start = len(whole)
    whole.resize(start + len(part), refcheck=False)
    whole[start:] = part


def distinct_texts(texts: pl.Series) -> tuple[pl.Series, NDArray[Any]]:
    """Each text once, and which of them each row has."""
    distinct = texts.unique()
    return distinct, texts.cast(pl.Enum(distinct)).to_physical().to_numpy()


class Reader:
    """`add` each block, then `finish`. The other methods judge a sample, and change nothing."""

    def __init__(self, column: Column, refuse: Refuse) -> None:
        self.column, self._refuse = column, refuse
        self._read_so_far: NDArray[Any] = np.zeros(0, object if column.kind == "text" else float)

    def add(self, values: pl.Series, lines: Lines) -> None:
        raise NotImplementedError

    def finish(self, lines: Lines) -> NDArray[Any]:
        return self._read_so_far

    def misfit(self, values: pl.Series) -> str:
        """Why most of these cannot be the column's values, if so."""
        return ""

    def agree(self, first: pl.Series, second: pl.Series) -> bool:
        """Whether it makes no difference which of the two is read."""
        raise NotImplementedError


class TextReader(Reader):
    """Rows with the same text share one str, so a row costs only a reference."""

    def add(self, values: pl.Series, lines: Lines) -> None:
        distinct, which = distinct_texts(values.cast(pl.String).fill_null(""))
        spaced = distinct.str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)
        extend(self._read_so_far, spaced.to_numpy()[which])

    def agree(self, first: pl.Series, second: pl.Series) -> bool:
        """Two names for the same things, such as a device's id and its EUI."""
        pairs = pl.DataFrame({"first": first, "second": second}).n_unique()
        return pairs == first.n_unique() == second.n_unique()


class NumberReader(Reader):
    """Takes a point or a comma as the decimal mark; `check_decimal_marks` has the last word."""

    def __init__(self, column: Column, refuse: Refuse) -> None:
        super().__init__(column, refuse)
        # By mark, and whether it might group thousands instead: the first line and value.
        self.marks: dict[tuple[str, bool], tuple[int, str]] = {}

    def _read(self, values: pl.Series) -> Floats:
        if values.dtype.is_temporal():
            return np.full(len(values), np.nan)
        read = values.cast(pl.Float64, strict=False)
        if values.dtype == pl.String and read.has_nulls():
            if self.column.pattern:
                values = values.str.extract(self.column.pattern).fill_null(values)
            plain = values.str.replace_many({"\N{MINUS SIGN}": "-", ",": "."})
            read = plain.cast(pl.Float64, strict=False)
        return read.to_numpy()

    def add(self, values: pl.Series, lines: Lines) -> None:
        extend(self._read_so_far, read := self._read(values))
        if len(bad := unread_rows(values, read)):
            hint = "write a finite number, with no unit or digit grouping, or nothing"
            self._refuse(lines[bad[0]], f"{quoted(values, bad[0])}; {hint}")
        for mark in ".," if values.dtype == pl.String else "":
            rows = np.flatnonzero(values.str.contains(mark, literal=True).to_numpy())
            doubtful = values.gather(rows).str.contains(_GROUPED).to_numpy()
            for doubt in (False, True):
                for row in rows[doubtful == doubt][:1]:
                    self.marks.setdefault((mark, doubt), (lines[row], quoted(values, row)))

    def misfit(self, values: pl.Series) -> str:
        read = self._read(values)[has_value(values)]
        if np.isnan(read).mean() > 0.5:
            return "its values are not numbers"
        low, high = self.column.plausible or (-np.inf, np.inf)
        read = read[~np.isin(read, self.column.unavailable)]
        if 2 * np.count_nonzero((read < low) | (read > high)) > len(read):
            return f"its values are around {np.nanmedian(read):g}, not from {low:g} to {high:g}"
        return ""

    def agree(self, first: pl.Series, second: pl.Series) -> bool:
        return close(self._read(first), self._read(second), 0)


def close(first: Floats, second: Floats, tolerance: float) -> bool:
    """In every row where the second has a value."""
    return bool((abs(first - second) <= tolerance)[np.isfinite(second)].all())


def check_decimal_marks(readers: Sequence[NumberReader], separator: str, refuse: Refuse) -> None:
    """A file has one decimal mark: a point, unless its own values show that it is a comma."""

    def first(mark: str, *doubts: bool) -> tuple[int, str] | None:
        found = (each.marks.get((mark, doubt)) for each in readers for doubt in doubts)
        return min(filter(None, found), default=None)

    for mark, other in (".,", ",."):
        if first(mark, False):
            if odd := first(other, False, True):
                refuse(odd[0], f"{odd[1]}, but the file's decimal mark is {mark!r}")
            return
    # Semicolons come from the locales in which a point groups thousands.
    if unsure := first(",", True) or (first(".", True) if separator == ";" else None):
        refuse(
            unsure[0],
            f"{unsure[1]}, which may be a fraction or thousands; "
            "save the file with commas between values, decimal points and no digit grouping",
        )
