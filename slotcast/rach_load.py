"""`slotcast load` for cells."""

from pathlib import Path
from typing import Annotated, Literal

from models.rach.simulation.scenarios import SCENARIOS
from slotcast.invocation import refuse
from slotcast.load_options import LoadOptions
from slotcast.options import USUAL_CELLS, about, between, one_of
from slotcast.rach_files import CounterFiles

_DISTINCT_CELLS = 100
_DISTINCT_SLOTS = 64000
_USUAL_BULK = 250


def load(
    *,
    options: LoadOptions = LoadOptions(),
    cells: Annotated[
        int | None, between(1, text=f"Default {USUAL_CELLS}, or those replayed.")
    ] = None,
    scenario: Annotated[str, one_of(SCENARIOS, metavar="NAME")] = "reference",
    bulk: Annotated[
        list[int] | None,
        between(
            1,
            2000,
            f"Send N updates a request ({_USUAL_BULK} if N is left out), not one.",
            metavar="N",
            consume_multiple=(0, 1),
        ),
    ] = None,
    msgpack: Annotated[bool, about("Bulk, with packed arrays.")] = False,
    horizon_slots: Annotated[Literal[100, 200, 300, 400], about("Of each forecast.")] = 200,
    replay: Annotated[
        list[Path] | None, about("Send these recordings, not a simulation.", consume_multiple=1)
    ] = None,
    counters: CounterFiles = CounterFiles(),
    control: Annotated[
        Literal["none", "reactive", "forecast"] | None,
        about("Close the loop, and report dropped devices and access delay."),
    ] = None,
    delay_s: Annotated[float, between(0, 120, "Until barring acts, with --control.")] = 1.5,
) -> int:
    if replay:
        refuse("cannot go with --replay, since a recording cannot react to barring", "control")
        refuse("describes a simulation, not a recording", "scenario", "seed")
    else:
        refuse("needs --replay", CounterFiles)
    if not control:
        refuse("needs --control", "delay_s")

    from loadgen.rach.sources import ClosedLoop, Replay, Source
    from loadgen.rach.workload import CellLoad, Pace
    from loadgen.run import run_prefix
    from models.rach.data.traces import Traces
    from models.rach.layout import WARM_SLOTS
    from models.rach.simulation import closed_loop, runs
    from models.rach.simulation.scenarios import draw_cells

    together = bulk[-1] if bulk else _USUAL_BULK * (msgpack or bulk is not None)
    pace = Pace(options.seconds, options.speed, together, msgpack, horizon_slots)
    count = cells or USUAL_CELLS
    source: Source
    if replay:
        traces = counters.read(replay)
        source = Replay(traces, cells or len(traces.preambles))
    elif control:
        rules: dict[str, closed_loop.Controller] = {
            "none": closed_loop.no_control,
            "reactive": closed_loop.TUNED_REACTIVE,
        }
        drawn = draw_cells(scenario, count, options.seed)
        controlled = closed_loop.ControlledCells(drawn, options.seed, delay_s)
        source = ClosedLoop(controlled, control, rules.get(control))
    else:
        slots = min(WARM_SLOTS + pace.ticks(runs.UPDATE_SLOTS) * runs.UPDATE_SLOTS, _DISTINCT_SLOTS)
        distinct = min(count, _DISTINCT_CELLS)
        source = Replay(Traces.of(runs.simulate(scenario, distinct, slots, options.seed)), count)
    prefix = run_prefix()
    cell_ids = [f"{prefix}-{index}" for index in range(len(source.preambles))]
    return options.drive(CellLoad(source, cell_ids, pace))
