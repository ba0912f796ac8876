"""What the chaos run sends to each subject, and what it holds the answers to."""

import time
from collections import Counter, defaultdict
from itertools import count
from uuid import uuid4

from harness.cells import post_bulk, update

GROUPS = 3  # bulk requests at once, so that a replica's rounds overlap
PATTERNS = 2  # of counts; cells that share one and have met the same fate are checked once
FIRST_TICK, LAST_TICK = 54, 90  # of 100 slots; a burst begins at the 60th
_SHAPE = {"horizon_slots": 200, "resolution_slots": 50}
_TOLERANCE = 0.005
_SENDERS = 8  # devices, and as many UEs
_KEPT = 14  # a sender is deleted and replaced before its history is full


class LoneService:
    """What a service that met no fault answers after a history: a tuple of (first, last) ticks."""

    def __init__(self, service):
        self._service, self._names = service, (f"lone-{uuid4()}" for _ in count())
        self._answers, self._cell_at = {}, {}

    def answer(self, pattern, history):
        if (pattern, history) not in self._answers:
            cell_id, parts = self._cell_at.pop((pattern, history[:-1]), None), history[-1:]
            if cell_id is None:
                cell_id, parts = next(self._names), history
            bodies = [_update(pattern, *part, cell_id=cell_id) for part in parts]
            self._answers[pattern, history] = post_bulk(self._service, bodies)[-1]
            self._cell_at[pattern, history] = cell_id
        return self._answers[pattern, history]


def _update(pattern, first, last, **fields):
    return update(first * 100, last * 100 + 100, pattern, **_SHAPE, **fields)


def _figures(answer):
    series = (each for each in answer["forecast"].values() if type(each) is list)
    return [answer["congestion"]["probability"], *(value for each in series for value in each)]


def _same(answer, expected):
    fields = ("next_slot", "status", "gap_slots", "overlap_slots")
    pairs = zip(_figures(answer), _figures(expected), strict=True)
    return all(answer[name] == expected[name] for name in fields) and all(
        abs(got - wanted) <= _TOLERANCE for got, wanted in pairs
    )


class Cells:
    """Every answer must be the lone service's for a history that the cell may have."""

    def __init__(self, lone, cells):
        self._lone = LoneService(lone)
        self.ids = [f"cell-{number}" for number in range(cells)]
        self.groups = [range(group, cells, GROUPS) for group in range(GROUPS)]
        self.counts = Counter()
        self.begin()

    def begin(self):
        """For cells that do not exist."""
        self._span, self._resets = (FIRST_TICK - 20, FIRST_TICK), set()
        self._latest = [()] * len(self.ids)
        self._known = [{()} for _ in self.ids]  # every history that an answer was found to have

    @property
    def finished(self):
        return self._span[1] > LAST_TICK

    def alike(self, rng):
        """Cells that have had the same traffic."""
        return range(rng.randrange(GROUPS * PATTERNS), len(self.ids), GROUPS * PATTERNS)

    def reset_next(self, cells):
        self._resets = set(cells)

    def were_deleted(self, cells):
        for cell in cells:
            self._latest[cell], self._known[cell] = (), {()}

    def bodies(self, group):
        updates = [_update(pattern, *self._span) for pattern in range(PATTERNS)]
        return [
            updates[cell % PATTERNS] | {"cell_id": self.ids[cell], "reset": cell in self._resets}
            for cell in group
        ]

    def check(self, answers_by_group, nothing_lost):
        for group, answers in zip(self.groups, answers_by_group, strict=True):
            for cell, answer in zip(group, answers, strict=True):
                self._check(cell, answer, nothing_lost)
        self._span, self._resets = (self._span[1] + 1,) * 2, set()

    def _check(self, cell, answer, nothing_lost):
        assert "error" not in answer, answer
        pasts = [()] if cell in self._resets else [self._latest[cell]]
        if not (nothing_lost or cell in self._resets):
            ended_at = self._span[0] - 1 - answer["gap_slots"] // 100
            pasts += [past for past in self._known[cell] if not past or past[-1][1] == ended_at]
        histories = ((*past, self._span) for past in pasts)
        explains = (it for it in histories if _same(answer, self._lone.answer(cell % PATTERNS, it)))
        history = next(explains, None)
        assert history, f"no history of cell {cell} explains its answer at {self._span}: {answer}"
        self.counts.update(
            answers=1,
            held_to_nothing_lost=nothing_lost,
            not_durable=not answer["durable"],
            with_gap=answer["gap_slots"] > 0,
            begun_again=len(history) == 1 and pasts[0] != (),
        )
        self._latest[cell] = history
        self._known[cell].add(history)


class Senders:
    """Devices and UEs. Their histories are sets, so an outage alone may lose nothing of them."""

    def __init__(self):
        self._began_at, self._numbers = round(time.time()) - 86400, count()
        self._deleted = []
        self.checked = 0
        self.begin()

    def begin(self):
        self.name, self.sent = f"sender-{next(self._numbers)}", 0
        self._owed = {}  # by path and number: the replica whose memory alone may hold it, or None

    def were_deleted(self):
        self._deleted = [*self._deleted[-1:], self.name]
        self.begin()

    @property
    def finished(self):
        return self.sent >= _KEPT

    def delete_paths(self):
        return [f"/cells/{self.name}", *(f"/devices/{self.name}-{n}" for n in range(_SENDERS))]

    def bodies(self, number):
        at, senders = self._began_at + 600 * number, [f"{self.name}-{n}" for n in range(_SENDERS)]
        seen = {"cell_id": self.name, "ta_index": 12, "rsrp_dbm": -90, "time": at}
        return {
            "/devices/uplinks": {
                "uplinks": [{"device_id": it, "time": at, "fcnt": number} for it in senders]
            },
            "/ta/observe/bulk": {"requests": [seen | {"ue_id": it} for it in senders]},
        }

    def accepted(self, path, replica, answer):
        durable = all(each["durable"] for each in answer.get("results", [answer]))
        self._owed[path, self.sent] = None if durable else replica

    def forgive(self, replica=None):
        """What a killed replica alone held; or with none, whatever a store may have lost."""
        self._owed = {item: at for item, at in self._owed.items() if replica and at is not replica}

    def check(self, replica):
        """Once all is saved: what is owed is known when sent again, and the deleted stay so."""
        for path, number in self._owed:
            answer = replica.post(path, json=self.bodies(number)[path]).raise_for_status().json()
            known = answer.get("duplicates") or sum(
                it["repeated"] for it in answer.get("results", [])
            )
            assert known == _SENDERS, f"{path} lost some of {self.name}'s number {number}: {answer}"
            assert all(it["history_kept"] <= self.sent for it in answer.get("results", []))
            self.checked += _SENDERS
        self._owed = dict.fromkeys(self._owed)
        for name in self._deleted:
            assert replica.get(f"/devices/{name}-0").status_code == 404
            question = {"cell_id": name, "ue_id": f"{name}-0", "rsrp_dbm": -90}
            answer = replica.post("/ta/predict", json=question).json()
            assert (answer["cell_observations"], answer["history_used"]) == (0, 0)


class Episodes:
    """In the log, a cell's episodes start and end by turns, and so do its silences."""

    _STEPS = (("congestion.started", "congestion.ended"), ("cell.silent", "cell.back"))

    def __init__(self):
        self._cursor, self.checked = "", 0
        self._last = defaultdict(dict)

    def forget(self, cell_ids):
        for cell_id in cell_ids:
            self._last.pop(cell_id, None)

    def check(self, replica, nothing_lost=True):
        while True:
            response = replica.get("/events", params={"cursor": self._cursor})
            if response.status_code == 503:  # a cluster client may still ask a former master
                replica.wait_for_store()
                continue
            if not (page := response.raise_for_status().json())["events"]:
                break
            self._cursor = page["cursor"]
            for event in page["events"]:
                last = self._last[event["subject"]]
                for steps in self._STEPS:
                    if nothing_lost and event["type"] in steps:
                        assert last.get(steps) != event["type"], f"logged twice: {event}"
                        last[steps] = event["type"]
                        self.checked += 1
        if not nothing_lost:
            self._last.clear()
