"""Request bodies as `Updates`. Rows are turned into columns first, so each check is made once.

A body is emptied as it is read: its counts are far cheaper to free while the CPU has them cached.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticUndefined as Missing

from models.rach import layout
from service.errors import ApiError, invalid
from service.http.fields import STRICT, StreamId
from service.rach import counts
from service.rach.columns import OPTIONS, Received, Updates
from service.rach.schemas import MAX_UPDATES, SHARED_BY_COLUMNS, Backoff, Barring, Update
from service.state.batches import take

_COLUMNS = {name: at for at, name in enumerate((*OPTIONS, "start_slot", "reset"))}
# A nested field is named with its object's prefix, as in OPTIONS.
_OBJECTS: dict[str, type[BaseModel]] = {"": Update, "barring.": Barring, "backoff.": Backoff}
_DEFAULTS: dict[str, dict[str, Any]] = {prefix: {} for prefix in _OBJECTS}
_CHECKS = {"cell_id": TypeAdapter(list[StreamId]).validator}
for _prefix, _object in _OBJECTS.items():
    for _name, _field in _object.model_fields.items():
        _DEFAULTS[_prefix][_name], _kind = _field.default, _field.rebuild_annotation()
        if _prefix + _name in _COLUMNS:
            _CHECKS[_prefix + _name] = TypeAdapter(list[_kind], config=STRICT).validator  # type: ignore[valid-type]
_REQUIRED = {
    prefix: {name for name, default in defaults.items() if default is Missing}
    for prefix, defaults in _DEFAULTS.items()
}

# A row before anything is read into it. NaN stands for None, and 0 for what is required.
_ANY_CELL = _DEFAULTS[""] | dict.fromkeys(_REQUIRED[""], 0)
_BLANK = np.array([[*map(_ANY_CELL.get, _COLUMNS)]], float)
_BLANK[0, : layout.CONDITIONS] = layout.conditions(layout.MAX_PREAMBLES)
NOT_TOLD = _BLANK[:, : len(OPTIONS)]  # the options of an update that says as little as it may


def from_rows(items: list[Any], cell_ids: list[Any] | None = None) -> Received:
    """From a list of updates, which name their cells if `cell_ids` do not."""
    if cell_ids is None:
        cell_ids = [it.pop("cell_id", Missing) if type(it) is dict else None for it in items]
    intake = _Intake(len(items))
    intake.read_rows("", items, range(len(items)))
    intake.series.setdefault("succeeded", [None] * len(items))  # rows with no counts fail alone
    return intake.finish(cell_ids)


def from_columns(body: Any) -> Received:
    """From a columnar body. Raises ApiError for whatever is wrong with all of its rows."""
    cell_ids = body.pop("cell_id", None) if type(body) is dict else None
    if type(cell_ids) is not list or not cell_ids:
        no_ids = ApiError("invalid_value", "cell_id: should be a list of at least one id")
        raise _misshapen("", body) or no_ids
    if len(cell_ids) > MAX_UPDATES:
        raise ApiError("too_large", f"cell_id: at most {MAX_UPDATES} cells a request; send several")
    for name in SHARED_BY_COLUMNS:
        if type(body.get(name)) is list:
            raise ApiError("invalid_value", f"{name}: should be one value for all cells")
    intake = _Intake(len(cell_ids))
    intake.read_columns("", body, range(len(cell_ids)))
    return intake.finish(cell_ids)


def _misshapen(prefix: str, sent: Any) -> ApiError | None:
    """Why it is not an object with only the fields that belong under this prefix."""
    if type(sent) is not dict:
        return invalid({"type": "dict_type", "loc": [prefix[:-1]], "msg": ""})
    for name in sent:
        if name not in _DEFAULTS[prefix]:
            return invalid({"type": "extra_forbidden", "loc": [f"{prefix}{name}"], "msg": ""})
    return None


class _Intake:
    """Fills a table with the values that pass, and keeps each row's first error."""

    def __init__(self, count: int) -> None:
        self._table = _BLANK.repeat(count, axis=0)
        self._errors: dict[int, ApiError] = {}
        self.series: dict[str, Any] = {}

    def read_rows(self, prefix: str, items: list[Any], rows: Sequence[int]) -> None:
        """An object for each of `rows`."""
        defaults = _DEFAULTS[prefix]
        plain = {*map(type, items)} == {dict} and max(map(len, items)) <= len(defaults)
        if not (plain and (names := _REQUIRED[prefix].union(*items)) <= defaults.keys()):
            for row, item in zip(rows, items, strict=True):
                if problem := _misshapen(prefix, item):
                    self._errors.setdefault(row, problem)
            items, names = [item if type(item) is dict else {} for item in items], {*defaults}
        columns = {name: [it.pop(name, defaults[name]) for it in items] for name in names}
        self.read_columns(prefix, columns, rows)

    def read_columns(self, prefix: str, columns: Any, rows: Sequence[int]) -> None:
        """An object whose fields each hold one value for all of `rows`, or a list."""
        if problem := _misshapen(prefix, columns):
            raise problem
        for field, default in _DEFAULTS[prefix].items():
            if not (field in columns or prefix or default is Missing):
                continue
            name, sent = prefix + field, columns.get(field, default)
            if type(sent) is list and len(sent) != len(rows):
                lengths = f"{name}: has {len(sent)} values for {len(rows)} cells"
                shared = "one bin" if name in counts.SERIES else "one"
                raise ApiError(
                    "invalid_value", f"{lengths}; send {shared} for all, or one for each"
                )
            if name in _COLUMNS:
                at = slice(None) if type(rows) is range else rows
                self._table[at, _COLUMNS[name]] = self._checked(name, sent, rows)
            elif name in counts.SERIES:
                self.series[name] = sent
            elif type(sent) is list:
                told = [row for row, value in enumerate(sent) if value is not None]
                self.read_rows(f"{name}.", take(sent, told), told)
            elif sent is not None:
                self.read_columns(f"{name}.", sent, rows)

    def _checked(self, name: str, sent: Any, rows: Sequence[int]) -> list[Any]:
        """A value that is refused gives way to a harmless one."""
        values = sent if type(sent) is list else [sent]
        try:
            _CHECKS[name].validate_python(values)
        except ValidationError as error:
            values = values.copy()
            for problem in error.errors(include_input=False, include_url=False):
                at = int(problem["loc"][0])
                kind = "missing" if values[at] is Missing else problem["type"]
                refusal = invalid({**problem, "type": kind, "loc": [name]})
                if type(sent) is not list:
                    raise refusal from None
                self._errors.setdefault(rows[at], refusal)
                values[at] = _BLANK[0, _COLUMNS.get(name, 0)]
        return values

    def finish(self, cell_ids: list[Any]) -> Received:
        """Read the counts, whose form depends on the other fields."""
        self._checked("cell_id", cell_ids, range(len(cell_ids)))
        options, (start_slot, reset) = self._table[:, :-2].copy(), self._table[:, -2:].T
        packed = counts.pack(self.series, options, self._errors)
        updates = Updates(options, start_slot.astype(np.int64), reset > 0, *packed)
        return Received(cell_ids, updates, self._errors)
