"""Request bodies as `Updates`. Rows are turned into columns first, so each check is made once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from models.rach import layout
from models.rach.layout import BIN_SLOTS, MAX_UPDATE_SLOTS, SLOT_MS, SPLIT_KNOWN
from service.errors import ApiError, invalid
from service.http.fields import STRICT
from service.rach import counts
from service.rach.columns import OPTIONS, Updates
from service.rach.schemas import MAX_UPDATES, SHARED_BY_COLUMNS, CellUpdate, Update
from service.state.rows import row_bytes

_COLUMNS = (*OPTIONS, "start_slot", "reset")
_SERIES = ("succeeded", "collided", "occupied")
_VALUES_PER_STEP = 500  # that take as long to read as a step takes to run
_MISSING = object()


class Received(NamedTuple):
    """A request's updates, in order. A row that is in `errors` means nothing."""

    cell_ids: list[Any]
    updates: Updates
    errors: dict[int, ApiError]


class _Field(NamedTuple):
    path: tuple[str, ...]
    default: Any
    column: int | None
    validate: Callable[[list[Any]], Any]
    inner: "_Schema | None"  # of a nested object


class _Schema:
    def __init__(self, model: type[BaseModel], path: tuple[str, ...] = ()) -> None:
        self.path, self.fields = path, dict[str, _Field]()
        for name, field in model.model_fields.items():
            own, kind = (*path, name), field.rebuild_annotation()
            inner = next((each for each in get_args(kind) if hasattr(each, "model_fields")), None)
            self.fields[name] = _Field(
                own,
                _MISSING if field.is_required() else field.default,
                _COLUMNS.index(".".join(own)) if ".".join(own) in _COLUMNS else None,
                TypeAdapter(list[kind], config=STRICT).validator.validate_python,  # type: ignore[valid-type]
                inner and _Schema(inner, own),
            )
        # What must be read even if it is not sent: a nested default holds only with its object.
        self.implied = {
            name: field.default
            for name, field in self.fields.items()
            if path or field.default is _MISSING
        }

    def problem(self, value: Any) -> ApiError | None:
        """Why it is not an object with only these fields."""
        if type(value) is not dict:
            return _refusal("dict_type", self.path)
        for name in value:
            if name not in self.fields:
                return _refusal("extra_forbidden", (*self.path, str(name)))
        return None


def _refusal(kind: str, path: tuple[str, ...]) -> ApiError:
    return invalid({"type": kind, "loc": path, "msg": ""})


_UPDATE, _CELL_UPDATE = _Schema(Update), _Schema(CellUpdate)
_ALWAYS_FITS = layout.most_update_slots(layout.MAX_SLOT_MS)
# A row before anything is read into it. NaN stands for None, and 0 for what is required.
_BLANK = np.full((1, len(_COLUMNS)), np.nan)
for _field in _UPDATE.fields.values():
    if _field.column is not None:
        _BLANK[0, _field.column] = 0 if _field.default is _MISSING else _field.default
_BLANK[0, : layout.CONDITIONS] = layout.conditions(layout.MAX_PREAMBLES)
NOT_TOLD = _BLANK[:, : len(OPTIONS)]  # the options of an update that says as little as it may


def from_rows(items: list[Any], cell_ids: list[str] | None = None) -> Received:
    """From a list of updates, which name their cells if `cell_ids` do not."""
    intake = _Intake(len(items))
    sent = intake.read_objects(_UPDATE if cell_ids else _CELL_UPDATE, items, range(len(items)))
    sent.setdefault("succeeded", [None] * len(items))  # so that rows with no counts fail alone
    return intake.finish(cell_ids or sent["cell_id"], sent)


def from_columns(body: Any) -> Received:
    """From a columnar body. Raises ApiError for whatever is wrong with all of its rows."""
    if problem := _CELL_UPDATE.problem(body):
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
    intake.read_columns(_CELL_UPDATE, body, range(len(cell_ids)))
    return intake.finish(cell_ids, body)


class _Intake:
    """Fills a table with the values that pass, and keeps each row's first error."""

    def __init__(self, count: int) -> None:
        self._table = _BLANK.repeat(count, axis=0)
        self._errors: dict[int, ApiError] = {}

    def read_objects(
        self, schema: _Schema, items: list[Any], rows: Sequence[int]
    ) -> dict[str, list[Any]]:
        """One object for each of `rows`. Returns the columns that they make."""
        fields = schema.fields
        plain = {*map(type, items)} == {dict} and max(map(len, items)) <= len(fields)
        if not (plain and (names := {*schema.implied}.union(*items)) <= fields.keys()):
            for row, item in zip(rows, items, strict=True):
                if problem := schema.problem(item):
                    self._errors.setdefault(row, problem)
            items, names = [item if type(item) is dict else {} for item in items], {*fields}
        sent = {}
        for name in filter(names.__contains__, fields):
            default = fields[name].default
            sent[name] = [item.get(name, default) for item in items]
        self.read_columns(schema, sent, rows)
        return sent

    def read_columns(self, schema: _Schema, sent: dict[str, Any], rows: Sequence[int]) -> None:
        """Each of `sent` is one value for all of `rows`, or a list with one for each."""
        for name, values in (schema.implied | sent).items():
            field, each = schema.fields[name], type(values) is list
            if each and len(values) != len(rows):
                raise ApiError(
                    "invalid_value",
                    f"{'.'.join(field.path)}: has {len(values)} values for {len(rows)} cells; "
                    "send one for all, or one for each",
                )
            if not field.inner:
                if name not in _SERIES:
                    self._read_values(field, values if each else [values], rows, each)
            elif each:
                told = [row for row, value in enumerate(values) if value is not None]
                self.read_objects(field.inner, [values[row] for row in told], told)
            elif values is not None:
                if problem := field.inner.problem(values):
                    raise problem
                self.read_columns(field.inner, values, rows)

    def _read_values(
        self, field: _Field, values: list[Any], rows: Sequence[int], each: bool
    ) -> None:
        try:
            field.validate(values)
        except ValidationError as error:
            values = values.copy()
            for problem in error.errors(include_input=False, include_url=False):
                at = int(problem["loc"][0])
                wrong = invalid({**problem, "loc": field.path})
                refusal = _refusal("missing", field.path) if values[at] is _MISSING else wrong
                if not each:
                    raise refusal from None
                self._errors.setdefault(rows[at], refusal)
                values[at] = _BLANK[0, field.column or 0]
        if field.column is not None:
            self._table[slice(None) if type(rows) is range else rows, field.column] = values

    def finish(self, cell_ids: list[Any], sent: dict[str, Any]) -> Received:
        """Read the counts, whose form depends on the other fields."""
        table, count = self._table, len(cell_ids)
        bin_slots, slot_ms = table[:, BIN_SLOTS], table[:, SLOT_MS]
        binned = bin_slots > 1
        series = succeeded, collided, occupied = [*map(sent.get, _SERIES)]
        if list in map(type, series):
            columns = (
                column if type(column) is list else _cut(column, name, count)
                for name, column in zip(_SERIES, series, strict=True)
            )
            first, second = self._pack_each(*columns, binned.tolist())
        else:
            name = "succeeded" if occupied is None else "occupied"
            width = counts.BIN_BYTES if binned[0] else 1
            first, second = (
                _cut(each, name, count, width)
                for each in counts.pack(succeeded, collided, occupied, binned[0])
            )
        if occupied is not None:
            table[:, SPLIT_KNOWN] = type(occupied) is list and [each is None for each in occupied]

        values = np.fromiter(map(len, first), float, count)
        values[binned] /= counts.BIN_BYTES
        slots = values * bin_slots
        if np.count_nonzero(slots > _ALWAYS_FITS):
            most = layout.most_update_slots(slot_ms)
            for row in np.flatnonzero((slots > most) | (values > MAX_UPDATE_SLOTS)).tolist():
                self._errors.setdefault(row, counts.too_long(int(most[row])))
                slots[row] = 0
        steps = np.minimum(slots * slot_ms / layout.STEP_MS, slots)
        work = np.maximum(steps, 1 + values / _VALUES_PER_STEP)
        start_slot, slots, work = np.array([table[:, -2], slots, work], np.int64)
        updates = Updates(table[:, :-2], start_slot, slots, work, table[:, -1] > 0, first, second)
        return Received(cell_ids, updates, self._errors)

    def _pack_each(self, *columns: list[Any]) -> tuple[list[bytes], list[bytes]]:
        firsts, seconds = list[bytes](), list[bytes]()
        for succeeded, collided, occupied, binned in zip(*columns, strict=True):
            try:
                first, second = counts.pack(succeeded, collided, occupied, binned)
            except ApiError as error:
                self._errors.setdefault(len(firsts), error.with_traceback(None))
                first = second = b""
            firsts.append(first)
            seconds.append(second)
        return firsts, seconds


def _cut(block: Any, name: str, count: int, width: int = 1) -> list[Any]:
    """One series for each of `count` cells, from all of them in one `bin`."""
    if block is None:
        return [None] * count
    if type(block) is not bytes or not block or len(block) % (count * width):
        raise ApiError(
            "invalid_value",
            f"{name}: should be a bin with as many counts for each of {count} cells",
        )
    return row_bytes(np.frombuffer(block, np.uint8).reshape(count, -1))
