"""Decides, on a table's first rows, which header a column is read from, or that it is unclear."""

from pathlib import Path

import polars as pl

from models.errors import InputError, option
from models.files.columns import DATE_HEADERS, Header, Source
from models.files.formats import Block
from models.files.times import TIME_OF_DAY
from models.files.values import Reader, has_value

_SAMPLE_ROWS = 5000


def values_of(block: Block, header: Header, source: Source) -> pl.Series:
    first, *others = (block.values[place] for place in source.places)
    for other in others:
        first, other = (each.cast(pl.String).fill_null("") for each in (first, other))
        filled = pl.Series(has_value(first))
        if source.joined:
            joined = first.str.replace(r"[ T]00:00:00(\.0+)?$", "") + " " + other
            first = joined.zip_with(filled, first).zip_with(pl.Series(has_value(other)), other)
        else:
            first = first.zip_with(filled, other)
    return first.alias(header.describe(source))


def choose(
    path: Path, header: Header, block: Block, reader: Reader, offered: list[Source], by_user: bool
) -> Source:
    """The first of `offered` that has values, unless they do not fit or another's would too."""
    column = reader.column
    stride = -(len(block.lines) // -_SAMPLE_ROWS)
    sample = Block(block.lines[::stride], [values.gather_every(stride) for values in block.values])

    def usable(source: Source) -> bool:
        dtypes = (sample.values[place].dtype for place in source.places)
        plain = not any(dtype.is_nested() or dtype in (pl.Binary, pl.Duration) for dtype in dtypes)
        if not plain and source in offered:
            raise InputError(f"{path}: {header.describe(source)} does not hold a {column.kind}")
        return plain and bool(has_value(values_of(sample, header, source)).any())

    def fits(source: Source) -> bool:
        return usable(source) and not reader.misfit(values_of(sample, header, source))

    filled = list(filter(usable, offered))
    if not filled:
        return offered[0]
    if column.kind == "time":
        filled = _with_dates(header, sample, filled)
    taken, *rivals = filled
    values = values_of(sample, header, taken)
    naming = f"{option('column')} {column.name}=HEADER"

    if (misfit := reader.misfit(values)) and not (by_user and column.kind == "time"):
        unreadable = misfit.startswith("its values are not")
        if column.kind == "time" or not unreadable:
            rivals = [Source((place,)) for place in range(len(header.names))]
        others = ", ".join(map(header.describe, filter(fits, rivals)))
        if others or not unreadable:  # else a line is named later
            instead = f"{others} could serve: choose with {naming}" if others else ""
            remedy = ". ".join(filter(None, (column.hint, instead))) or f"Choose with {naming}"
            raise InputError(
                f"{path}: took {values.name} for {column.name}, but {misfit}. {remedy}"
            )
    for rival in filter(fits, rivals):
        if not reader.agree(values, other := values_of(sample, header, rival)):
            raise InputError(
                f"{path}: {values.name} and {other.name} could both be {column.name}, and they "
                f"differ. Choose with {naming}, or by the column's number"
            )
    return taken


def _with_dates(header: Header, sample: Block, sources: list[Source]) -> list[Source]:
    """A time of day is joined to the file's date. Dates alone serve only if nothing else does."""

    def mostly(source: Source, pattern: str) -> bool:
        texts = values_of(sample, header, source).cast(pl.String)
        return bool(2 * texts.str.contains(pattern).sum() > has_value(texts).sum())

    dates = header.places(*DATE_HEADERS)
    times = [
        Source((dates[0], *source.places), True)
        if dates and mostly(source, TIME_OF_DAY)
        else source
        for source in sources
        if source.places[0] not in dates or mostly(source, r"\d[ T_]\d\d?:(0[1-9]|[1-5]\d)")
    ]
    return times or sources
