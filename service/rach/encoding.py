"""`Answers` on the wire: as columns, or turned into an object for each cell."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Raw
from numpy.typing import NDArray

from models.rach.alike import all_alike, once_if_alike
from models.rach.barring import BARRING_TIME_S
from models.rach.forecast import FLAG_PROBABILITY, SERIES, Forecast
from models.rach.layout import MAX_PREAMBLES, SPLIT_KNOWN
from service.rach.columns import COVERAGE, HORIZON_SLOTS, RESOLUTION_SLOTS, Answers, Received, Reply
from service.rach.events import as_object
from service.state.rows import row_bytes

# How a series goes out: as JSON text, or in MessagePack as numbers or as float32 bytes.
Form = Literal["json", "numbers", "packed"]
Columns = dict[str, Any]  # a list for each field, nested as in an answer

_VALUE_BYTES: dict[Form, int] = {"json": 8, "numbers": 5, "packed": 4}
_OTHER_BYTES = 1000  # of an answer, at most, with the longest id
_SHAPE = np.array([HORIZON_SLOTS, RESOLUTION_SLOTS, COVERAGE, SPLIT_KNOWN])
_ENDS = ("", "_lower", "_upper")
_NAMES = [name + end for end in _ENDS for name in SERIES]
# "  7.299," at 7299. Looking a forecast's values up takes a tenth of the time of printing them.
_THOUSANDTHS_AS_JSON = np.strings.add(
    [[b"%3d." % whole] for whole in range(MAX_PREAMBLES + 1)],
    [b"%03d," % part for part in range(1000)],
).ravel()


def most_bytes(options: NDArray[np.float64], form: Form) -> int:
    """The size that the answers to updates with these options can reach."""
    return _values(options) * _VALUE_BYTES[form] + len(options) * _OTHER_BYTES


@once_if_alike
def _values(options: NDArray[np.float64]) -> int:
    values = np.ceil(options[:, HORIZON_SLOTS] / options[:, RESOLUTION_SLOTS])
    return int(values @ ((3 - options[:, SPLIT_KNOWN]) * (1 + 2 * (options[:, COVERAGE] > 0))))


def as_columns(received: Received, reply: Reply) -> Columns:
    """For msgspec's MessagePack encoder. The request's rows agree on the forecast's shape."""
    options, failed = received.updates.options, failures(received)
    shape = options[options[:, SPLIT_KNOWN].argmin()].take(_SHAPE)
    names, counts = _thousandths(reply.answers.forecast, shape)
    counts /= 1000
    columns = _columns(reply, None)
    if failed:
        columns = filled(columns, dict.fromkeys(failed))
        columns["cell_id"] = filled(reply.cell_ids, {at: failed[at]["cell_id"] for at in failed})
        counts = np.insert(counts, np.subtract([*failed], range(len(failed))), np.nan, axis=1)
    columns["forecast"] |= {name: each.data for name, each in zip(names, counts, strict=True)}
    return columns | {"errors": [{"index": row, **failed[row]} for row in failed]}


def failures(received: Received) -> dict[int, Columns]:
    """What stands for each row that failed, in order. An id that is not text is not sent back."""
    ids, errors = received.cell_ids, received.errors
    return {
        row: {"cell_id": ids[row] if type(ids[row]) is str else None, "error": errors[row].body}
        for row in sorted(errors)
    }


def filled(column: Any, failed: dict[int, Any]) -> Any:
    """A column of the answered rows, or nested ones, with the failed rows put in their places."""
    if type(column) is dict:
        return {name: filled(inner, failed) for name, inner in column.items()}
    column = column.copy()
    for row in sorted(failed):
        column.insert(row, failed[row])
    return column


def as_rows(reply: Reply, forms: Sequence[Form] | None, **more: Sequence[Any]) -> list[Any]:
    """An object for each answer, for msgspec's encoders. With no `forms`, it has no forecast."""
    columns: Columns = {**_columns(reply, UNSET), **more}
    if forms is None:
        del columns["forecast"]
    else:
        columns["forecast"] |= _series_by_row(reply.answers, forms)
    if advice := columns.get("advice"):
        asked = np.fmax(reply.answers.pass_probability, reply.answers.backoff_ms) >= 0
        rows = zip(_transposed(advice), asked.tolist(), strict=True)
        columns["advice"] = [each if wanted else UNSET for each, wanted in rows]
    return _transposed(columns)


def _transposed(columns: Columns) -> list[Any]:
    lists = [_transposed(each) if type(each) is dict else each for each in columns.values()]
    return list(map(_object_with(tuple(columns)), *lists, strict=True))


@cache
def _object_with(fields: tuple[str, ...]) -> type:
    """A struct is made and encoded in a third of a dict's time, and leaves out what is UNSET."""
    return msgspec.defstruct("Object", fields, gc=False)


def _columns(reply: Reply, absent: Any) -> Columns:
    """Every field but the series. `absent` is for advice that was not asked for."""
    answers, next_slot = reply.answers, reply.answers.next_slot.tolist()
    flag = answers.probability >= FLAG_PROBABILITY
    starts_in_slots: list[int | None] = [None] * len(flag)
    if flagged := flag.nonzero()[0].tolist():
        for row, slots in zip(flagged, answers.forecast.starts_in_slots(flagged), strict=True):
            starts_in_slots[row] = slots
    recurring: list[Any] = [None] * len(flag)
    for row in answers.recurring["seen"].nonzero()[0].tolist():
        recurring[row] = as_object(answers.recurring[row])
    columns = {
        "cell_id": reply.cell_ids,
        "next_slot": next_slot,
        "status": answers.status,
        "replayed": answers.replayed,
        "gap_slots": answers.gap_slots.tolist(),
        "overlap_slots": answers.overlap_slots.tolist(),
        "durable": reply.durable,
        "model": reply.model,
        "forecast": {"start_slot": next_slot},
        "congestion": {
            "flag": flag.tolist(),
            "probability": answers.probability.tolist(),
            "horizon_slots": answers.warned_slots.tolist(),
            "starts_in_slots": starts_in_slots,
        },
        "recurring": recurring,
    }
    advice = {}
    if np.count_nonzero(asked := answers.pass_probability >= 0):
        advice["pass_probability"] = np.where(asked, answers.pass_probability, absent).tolist()
        advice["time_s"] = np.where(asked, BARRING_TIME_S, absent).tolist()
    if np.count_nonzero(asked := answers.backoff_ms >= 0):
        advice["backoff_ms"] = np.where(asked, answers.backoff_ms, absent).tolist()
    return columns | {"advice": advice} if advice else columns


def _thousandths(
    forecast: Forecast, asked: NDArray[np.float64]
) -> tuple[list[str], NDArray[np.float32]]:
    """The series that the options at _SHAPE ask for: their names, and [series, cells, values]."""
    horizon, resolution, coverage, split_known = asked.tolist()
    series = SERIES[: 2 if split_known else 3]
    names = [name + end for end in _ENDS[: 3 if coverage > 0 else 1] for name in series]
    return names, forecast.thousandths(int(horizon), int(resolution), len(series), coverage)


def _series_by_row(answers: Answers, forms: Sequence[Form]) -> Columns:
    """Answers of one shape are worked out together, however their horizons differ."""
    shapes, count = answers.options.take(_SHAPE, axis=1), len(forms)
    if all_alike(shapes) and forms.count(forms[0]) == count:
        return _encoded(*_thousandths(answers.forecast, shapes[0]), forms[0])

    groups, columns = defaultdict(list), defaultdict[str, list[Any]](lambda: [UNSET] * count)
    for row, (horizon, resolution, *rest) in enumerate(np.nan_to_num(shapes).tolist()):
        # A shorter horizon only cuts values off the end, unless its last value covers fewer slots.
        groups[forms[row], horizon % resolution and horizon, resolution, *rest].append(row)
    for rows in groups.values():
        names, values = _thousandths(answers.forecast.take(rows), shapes[rows].max(axis=0))
        lengths = np.tile(np.ceil(np.divide(*shapes[rows, :2].T)).astype(np.intp), len(names))
        for name, column in _encoded(names, values, forms[rows[0]], lengths).items():
            for row, encoded in zip(rows, column, strict=True):
                columns[name][row] = encoded
    return {name: columns[name] for name in _NAMES if name in columns}


def _encoded(
    names: list[str],
    thousandths: NDArray[np.float32],
    form: Form,
    lengths: NDArray[np.intp] | None = None,
) -> Columns:
    """Each cell's series in that form, each cut to its length if there are `lengths`."""
    width, cells = _VALUE_BYTES[form], thousandths.shape[1]
    values = thousandths.reshape(-1, thousandths.shape[2])
    items: Any
    if form == "json":
        items = _THOUSANDTHS_AS_JSON.take(values.astype(np.int32), mode="clip").view(np.uint8)
        items[:, 0] = ord("[")
        items[np.s_[:, -1] if lengths is None else (range(len(items)), lengths * 8 - 1)] = ord("]")
    elif form == "numbers":
        items = np.empty(values.shape, "u1,>f4")
        items["f0"], items["f1"] = 0xCA, values / np.float32(1000)  # MessagePack's float 32
    else:
        items = np.divide(values, 1000, out=values)
    rows: list[Any] = row_bytes(items)
    if lengths is not None:
        rows = [row[: width * length] for row, length in zip(rows, lengths.tolist(), strict=True)]
    if form == "numbers":
        rows = [b"\xdc" + (len(row) // width).to_bytes(2) + row for row in rows]  # its array 16
    if form != "packed":
        rows = list(map(Raw, rows))
    return {name: rows[at * cells : (at + 1) * cells] for at, name in enumerate(names)}
