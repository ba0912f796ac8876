"""A few simulated cells, and a commentary on one that is about to be overwhelmed."""

from dataclasses import replace
from typing import Any

from loadgen.rach.sources import Replay, Tick
from loadgen.rach.workload import SLOT_S, CellLoad, Pace
from models.rach.data.congestion import congested
from models.rach.data.traces import Traces
from models.rach.layout import WARM_SLOTS
from models.rach.simulation.runs import UPDATE_SLOTS
from models.rach.simulation.scenarios import NAMED
from models.rach.simulation.simulator import Simulator
from models.rach.simulation.traffic import Group

_HORIZON_SLOTS = 400
_LONGEST_S = 120
_BAR_WIDTH = 27
_OTHERS = {"harbour": "reference", "old-town": "reference", "airport": "storm", "farms": "quiet"}
_ALARM = Group(30000, events_per_s=1 / 10, event_s=(14, 14), regular=True)


def demo_load(seconds: float) -> CellLoad:
    alarm = replace(_ALARM, first_event_s=WARM_SLOTS * SLOT_S + 0.5)
    stadium = replace(NAMED["reference"], groups=(Group(60000, period_s=60), alarm))
    simulator = Simulator([stadium, *(NAMED[name] for name in _OTHERS.values())], seed=1)
    counts = simulator.step(WARM_SLOTS + round(min(seconds + 3, _LONGEST_S)) * 2 * UPDATE_SLOTS)
    traces = Traces(counts.succeeded, counts.collided, simulator.preambles, simulator.slot_ms)
    ids = ["stadium", *_OTHERS]
    pace = Pace(seconds, bulk=len(ids), horizon_slots=_HORIZON_SLOTS)
    return CellLoad(Replay(traces, len(ids)), ids, pace, _Commentary(traces))


class _Commentary:
    """Prints a line an update. The service never sees the simulator's truth; this does."""

    def __init__(self, traces: Traces) -> None:
        self._preambles = int(traces.preambles[0])
        [self._congested] = congested(traces.succeeded[:1] + traces.collided[:1], [self._preambles])
        self._now = WARM_SLOTS
        self._flagged_at: int | None = None
        self._was_congested = False

    def __call__(self, tick: Tick, answers: dict[int, dict[str, Any]]) -> None:
        if self._now == WARM_SLOTS:
            print(f"\nCell 'stadium', simulated: {_ALARM.devices:,} devices are about to wake.\n")
            print(f"  time  {'preambles in use':{_BAR_WIDTH + 7}}  in 2 s  congestion within 2 s")
        latest = self._congested.take(range(self._now, self._now + UPDATE_SLOTS), mode="wrap")
        began_at = self._now + int(latest.argmax())
        self._now += UPDATE_SLOTS
        if 0 not in answers:
            return
        forecast, congestion = answers[0]["forecast"], answers[0]["congestion"]
        share = tick.counts[0].sum(axis=0).mean() / self._preambles
        coming = (forecast["succeeded"][-1] + forecast["collided"][-1]) / self._preambles

        note = ""
        if latest.any():
            note = "congested"
            if not self._was_congested and self._flagged_at is not None:
                note += f": flagged {(began_at - self._flagged_at) * SLOT_S:.1f} s before it began"
        elif congestion["flag"]:
            note = f"FLAG: expected in {congestion['starts_in_slots'] * SLOT_S:.1f} s"
        self._was_congested = bool(latest.any())
        self._flagged_at = (self._flagged_at or self._now) if congestion["flag"] else None

        elapsed_s = (self._now - WARM_SLOTS) * SLOT_S
        bar = "#" * round(share * _BAR_WIDTH)
        line = f"{elapsed_s:5.1f}s  [{bar:{_BAR_WIDTH}}] {share:4.0%}  {coming:6.0%}"
        print(f"{line}  {congestion['probability']:4.0%}  {note}".rstrip(), flush=True)
