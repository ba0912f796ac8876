"""What a caller wants from a table, and which of the file's headers could give it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

DATE_HEADERS = ("date", "date_utc", "day")
_TIME_HEADERS = ("time", "timestamp", "datetime", "time_utc", "timestamp_utc", "datetime_utc")


@dataclass(frozen=True)
class Column:
    """A wanted column. Headers match `name` or an alias, whatever the case or spacing."""

    name: str
    kind: Literal["number", "text", "time"]
    aliases: tuple[str, ...] = ()
    required: bool = True  # the file must have it, and rows with no value there are left out
    plausible: tuple[float, float] | None = None  # reading stops if most numbers lie outside
    unavailable: tuple[float, ...] = ()  # a device's marks for no value, which do not count there
    hint: str = ""  # what to do when it stops
    pattern: str | None = None  # its first group is the number in a text such as SF7BW125
    relative: bool = False  # a time may also be seconds from any start, or a time of day alone

    @property
    def headers(self) -> tuple[str, ...]:
        usual = (*_TIME_HEADERS, *DATE_HEADERS) if self.kind == "time" else ()
        return tuple(dict.fromkeys((self.name, *self.aliases, *usual)))


@dataclass(frozen=True)
class Layout:
    """An application's export, known by having every header in `marks`.

    `headers` says where it keeps a column: each row takes the first of them that has a value.
    """

    name: str
    marks: tuple[str, ...]
    headers: Mapping[str, tuple[str, ...]]


class Source(NamedTuple):
    """The file's columns, from 0, that one wanted column is read from."""

    places: tuple[int, ...]
    joined: bool = False  # a date and a time of day; otherwise the first with a value


def _key(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.casefold())


class Header:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names]
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            if key := _key(name):
                self._places.setdefault(key, []).append(place)

    def places(self, *names: str) -> list[int]:
        found = (place for name in names for place in self._places.get(_key(name), ()))
        return list(dict.fromkeys(found))

    def layout(self, layouts: Sequence[Layout]) -> Layout | None:
        return next((each for each in layouts if all(map(self.places, each.marks))), None)

    def sources(self, column: Column, chosen: str | None, layout: Layout | None) -> list[Source]:
        """Those that could serve, likeliest first. `chosen` is the user's header or number."""
        if chosen is None and layout and column.name in layout.headers:
            places = self.places(*layout.headers[column.name])
            return [Source(tuple(places))] if places else []
        if chosen is None:
            return [Source((place,)) for place in self.places(*column.headers)]
        parts = [self._chosen(part) for part in chosen.split("+")]
        if column.kind == "time" and len(parts) == 2 and all(parts):
            return [Source((parts[0][0], parts[1][0]), joined=True)]
        return [Source((place,)) for place in self._chosen(chosen)]

    def _chosen(self, text: str) -> list[int]:
        if text.strip().isdecimal():
            return [int(text) - 1] if 1 <= int(text) <= len(self.names) else []
        return self.places(text)

    def describe(self, source: Source) -> str:
        def one(place: int) -> str:
            name = self.names[place]
            if len(self.places(name)) == 1:
                return name
            return f"{name} (column {place + 1})" if name else f"column {place + 1}"

        return (" + " if source.joined else " or ").join(map(one, source.places))
