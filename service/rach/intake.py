"""Request bodies as `Updates`. Rows are turned into columns first, so each check is made once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from models.rach import layout
from service.errors import ApiError, invalid
from service.http.fields import STRICT
from service.rach import counts
from service.rach.columns import OPTIONS, Updates
from service.rach.schemas import MAX_UPDATES, SHARED_BY_COLUMNS, CellUpdate, Update

_COLUMNS = (*OPTIONS, "series_bytes", "start_slot", "reset")
_SERIES_BYTES, _START_SLOT, _RESET = range(len(OPTIONS), len(_COLUMNS))
_MISSING = object()


class Received(NamedTuple):
    """A request's updates, in order. A row that is in `errors` means nothing."""

    cell_ids: list[Any]
    updates: Updates
    errors: dict[int, ApiError]


class _Field(NamedTuple):
    name: str  # with dots, as in _COLUMNS
    column: int | None
    default: Any
    implied: bool  # is read even if it is not sent: a nested default holds only with its object
    validate: Callable[[list[Any]], Any]
    inner: dict[str, "_Field"]  # an object's fields


def _fields(model: type[BaseModel], prefix: str = "") -> dict[str, _Field]:
    fields = {}
    for name, field in model.model_fields.items():
        kind, required = field.rebuild_annotation(), field.is_required()
        nested = [each for each in get_args(kind) if hasattr(each, "model_fields")]
        fields[name] = _Field(
            prefix + name,
            _COLUMNS.index(prefix + name) if prefix + name in _COLUMNS else None,
            _MISSING if required else field.default,
            required or bool(prefix),
            TypeAdapter(list[kind], config=STRICT).validator.validate_python,  # type: ignore[valid-type]
            _fields(nested[0], f"{name}.") if nested else {},
        )
    return fields


_UPDATE = _Field("", None, None, True, list, _fields(Update))
_CELL_UPDATE = _UPDATE._replace(inner=_fields(CellUpdate))
# A row before anything is read into it. NaN stands for None, and 0 for what is required.
_BLANK = np.full((1, len(_COLUMNS)), np.nan)
for _field in _UPDATE.inner.values():
    if _field.column is not None:
        _BLANK[0, _field.column] = 0 if _field.default is _MISSING else _field.default
_BLANK[0, : layout.CONDITIONS] = layout.conditions(layout.MAX_PREAMBLES)
NOT_TOLD = _BLANK[:, : len(OPTIONS)]  # the options of an update that says as little as it may


def from_rows(items: list[Any], cell_ids: list[str] | None = None) -> Received:
    """From a list of updates, which name their cells if `cell_ids` do not."""
    intake = _Intake(len(items))
    intake.read_objects(_UPDATE if cell_ids else _CELL_UPDATE, items, range(len(items)))
    intake.sent.setdefault("succeeded", [None] * len(items))  # rows with no counts fail alone
    return intake.finish(cell_ids or intake.sent["cell_id"])


def from_columns(body: Any) -> Received:
    """From a columnar body. Raises ApiError for whatever is wrong with all of its rows."""
    if problem := _misshapen(_CELL_UPDATE, body):
        raise problem
    cell_ids = body.get("cell_id")
    if type(cell_ids) is not list or not cell_ids:
        raise ApiError("invalid_value", "cell_id: should be a list of at least one id")
    if len(cell_ids) > MAX_UPDATES:
        raise ApiError("too_large", f"cell_id: at most {MAX_UPDATES} cells a request; send several")
    for name in SHARED_BY_COLUMNS:
        if type(body.get(name)) is list:
            raise ApiError("invalid_value", f"{name}: should be one value for all cells")
    intake = _Intake(len(cell_ids))
    intake.read(_CELL_UPDATE, body, range(len(cell_ids)))
    return intake.finish(cell_ids)


def _misshapen(field: _Field, value: Any) -> ApiError | None:
    """Why it is not an object with only this field's fields."""
    if type(value) is not dict:
        return invalid({"type": "dict_type", "loc": [field.name], "msg": ""})
    for name in value:
        if name not in field.inner:
            return invalid({"type": "extra_forbidden", "loc": [field.name, str(name)], "msg": ""})
    return None


class _Intake:
    """Fills a table with the values that pass, and keeps each row's first error."""

    def __init__(self, count: int) -> None:
        self._table = _BLANK.repeat(count, axis=0)
        self._errors: dict[int, ApiError] = {}
        self.sent: dict[str, Any] = {}  # the fields that are no columns: ids and counts

    def read(self, field: _Field, sent: Any, rows: Sequence[int]) -> None:
        """`sent` is one value for all of `rows`, or a list with one for each."""
        if (each := type(sent) is list) and len(sent) != len(rows):
            raise ApiError(
                "invalid_value",
                f"{field.name}: has {len(sent)} values for {len(rows)} cells; "
                "send one for all, or one for each",
            )
        if not field.inner:
            self._read_values(field, sent, rows, each)
        elif each:
            told = [row for row, value in enumerate(sent) if value is not None]
            self.read_objects(field, [sent[row] for row in told], told)
        elif sent is not None:
            if problem := _misshapen(field, sent):
                raise problem
            for name, inner in field.inner.items():
                if inner.implied or name in sent:
                    self.read(inner, sent.get(name, inner.default), rows)

    def read_objects(self, field: _Field, items: list[Any], rows: Sequence[int]) -> None:
        """One object for each of `rows`."""
        plain = {*map(type, items)} == {dict} and max(map(len, items)) <= len(field.inner)
        if not (plain and (names := set().union(*items)) <= field.inner.keys()):
            for row, item in zip(rows, items, strict=True):
                if problem := _misshapen(field, item):
                    self._errors.setdefault(row, problem)
            items, names = [item if type(item) is dict else {} for item in items], {*field.inner}
        for name, inner in field.inner.items():
            if inner.implied or name in names:
                self.read(inner, [item.get(name, inner.default) for item in items], rows)

    def _read_values(self, field: _Field, sent: Any, rows: Sequence[int], each: bool) -> None:
        values = sent if each else [sent]
        try:
            field.validate(values)
        except ValidationError as error:
            values = values.copy()
            for problem in error.errors(include_input=False, include_url=False):
                at = int(problem["loc"][0])
                kind = "missing" if values[at] is _MISSING else problem["type"]
                refusal = invalid({**problem, "type": kind, "loc": [field.name]})
                if not each:
                    raise refusal from None
                self._errors.setdefault(rows[at], refusal)
                values[at] = _BLANK[0, field.column or 0]
        if field.column is None:
            self.sent[field.name] = sent
        else:
            self._table[slice(None) if type(rows) is range else rows, field.column] = values

    def finish(self, cell_ids: list[Any]) -> Received:
        """Read the counts, whose form depends on the other fields."""
        table, series = self._table, [*map(self.sent.get, counts.SERIES)]
        first, second = counts.pack_all(series, table[:, layout.BIN_SLOTS].tolist(), self._errors)
        if (occupied := series[-1]) is not None:
            each = occupied if type(occupied) is list else [occupied]
            table[:, layout.SPLIT_KNOWN] = [it is None for it in each]
        table[:, _SERIES_BYTES] = [*map(len, first)]
        slots, work, too_long = counts.sizes(table[:, :_START_SLOT])
        for row, most_slots in too_long.items():
            self._errors.setdefault(row, counts.too_long(most_slots))
        start_slot, reset = table[:, _START_SLOT].astype(np.int64), table[:, _RESET].astype(bool)
        updates = Updates(table[:, : len(OPTIONS)], start_slot, slots, work, reset, first, second)
        return Received(cell_ids, updates, self._errors)
