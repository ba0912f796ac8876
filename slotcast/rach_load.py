"""`slotcast load` for cells."""

from pathlib import Path
from typing import Annotated, Any, Literal

from models.rach.simulation.scenarios import SCENARIOS
from slotcast.invocation import refuse
from slotcast.load_options import LoadOptions
from slotcast.options import USUAL_CELLS, about, between, one_of
from slotcast.rach_files import CounterFiles

_DISTINCT_CELLS = 100
_DISTINCT_SLOTS = 64_000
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
    columns: Annotated[bool, about("Bulk, as columns: the fastest.")] = False,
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
    max_backoff_ms: Annotated[
        float | None, between(0, 524_288, "Also set the backoff, up to this, with --control.")
    ] = None,
    no_barring: Annotated[bool, about("Leave barring out, with --control.")] = False,
) -> int:
    if replay:
        refuse("cannot go with --replay, since a recording cannot react to barring", "control")
        refuse("describes a simulation, not a recording", "scenario", "seed")
    else:
        refuse("needs --replay", CounterFiles)
    if not control:
        refuse("needs --control", "delay_s", "max_backoff_ms", "no_barring")
    if no_barring:
        refuse("cannot go with --no-barring", "delay_s")
        if max_backoff_ms is None:
            refuse("leaves nothing to control without --max-backoff-ms", "no_barring")
    if columns:
        refuse("cannot go with --columns, which are always packed", "msgpack")

    from loadgen.rach.sources import Replay, Source, closed_loop
    from loadgen.rach.workload import WARM_UP_STEPS, CellLoad, Pace
    from loadgen.run import run_prefix
    from models.rach.evaluation.simulated import traces_of
    from models.rach.layout import STEP_MS, step_slots
    from models.rach.simulation import runs
    from models.rach.simulation.closed_loop import Station
    from models.rach.simulation.scenarios import draw_cells

    together = bulk[-1] if bulk else _USUAL_BULK * (msgpack or columns or bulk is not None)
    form: Any = "columns" if columns else "msgpack" if msgpack else "json"
    pace = Pace(options.seconds, options.speed, together, form, horizon_slots)
    count = cells or USUAL_CELLS
    source: Source
    if replay:
        traces = counters.read(replay)
        source = Replay(traces, cells or len(traces))
    elif control:
        station = Station(None if no_barring else delay_s, max_backoff_ms)
        source = closed_loop(control, scenario, count, options.seed, station)
    else:
        drawn = draw_cells(scenario, min(count, _DISTINCT_CELLS), options.seed)
        step = int(step_slots(min(cell.slot_ms for cell in drawn)))
        slots = min((WARM_UP_STEPS + pace.ticks(STEP_MS / 1000)) * step, _DISTINCT_SLOTS)
        source = Replay(traces_of(runs.run(drawn, slots, options.seed)), count)
    prefix = run_prefix()
    cell_ids = [f"{prefix}-{index}" for index in range(len(source.settings))]
    return options.drive(CellLoad(source, cell_ids, pace))
