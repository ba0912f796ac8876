"""Backtests of the forecast, through the predictor that the service uses."""

from collections.abc import Iterable

from tqdm import tqdm

from models.folder import ModelFolder
from models.rach.methods import Feed, Flsp, Method, Persistence, Rolling
from models.rach.predictor import Predictor
from models.rach.scenarios import NAMED, RANDOM
from models.rach.scoring import Score, Truth, mse_columns, score
from models.rach.streams import simulate
from models.rach.traces import Traces
from models.report import Table

ROLLING_BUFFERS = (0, 100, 200, 300, 400)


def against_baselines(
    predictor: Predictor, traces: Traces, buffers: Iterable[int] = ROLLING_BUFFERS
) -> list[Table]:
    feed = Feed(traces)
    truth = Truth(feed)
    methods: dict[str, Method] = {"flsp": Flsp(feed, predictor), "persistence": Persistence(feed)}
    methods |= {f"rolling {slots}": Rolling(feed, predictor, slots) for slots in buffers}
    progress = tqdm(methods.items(), "scoring", leave=False, disable=None)
    scores = {name: score(method, truth) for name, method in progress}
    raw = [
        {"method": name, **mse_columns(s.mse), **s.f1_columns(), "us_per_update": s.update_us}
        for name, s in scores.items()
    ]
    filtered = [{"method": name, **mse_columns(s.filtered_mse)} for name, s in scores.items()]
    return [
        Table("raw", "Against raw counts, by horizon in slots (200 is 1 s at 5 ms)", raw),
        Table("filtered", "Against targets smoothed as in the paper; inputs stay raw", filtered),
    ]


def for_card(folder: ModelFolder, cells: int) -> list[Table]:
    """A new model's scores on simulated cells that training never saw."""
    tables = []
    for scenario in ("reference", "random"):
        traces = Traces.of(simulate(scenario, cells, slots=32000, seed=0))
        raw, _ = against_baselines(Predictor(folder), traces, buffers=())
        rows = [{k: v for k, v in row.items() if k != "us_per_update"} for row in raw.rows]
        tables.append(Table(f"simulated_{scenario}", f"{cells} simulated {scenario} cells", rows))
    return tables


def _pair(predictor: Predictor, feed: Feed) -> tuple[Score, Score]:
    truth = Truth(feed)
    return score(Flsp(feed, predictor), truth), score(Persistence(feed), truth)


def across_scenarios(predictor: Predictor, cells: int, slots: int, seed: int) -> list[Table]:
    """Every named scenario and random kind: unbarred, and barred with the model told or not."""
    rows = []
    for scenario in tqdm([*NAMED, *RANDOM], "scenarios", leave=False, disable=None):
        free, barred = (Traces.of(simulate(scenario, cells, slots, seed, b)) for b in (False, True))
        feeds = {
            "none": Feed(free),
            "untold": Feed(barred),
            "told": Feed(barred, barring_told=True),
        }
        for barring, feed in feeds.items():
            model, persistence = _pair(predictor, feed)
            rows.append(
                {
                    "scenario": scenario,
                    "barring": barring,
                    **mse_columns(model.mse),
                    **mse_columns(persistence.mse, "persistence"),
                    "flagged_share": model.flagged.mean(),
                    "congested_share": model.truth.congestion_ahead.mean(),
                }
            )
    return [Table("scenarios", "MSE beside persistence, on simulated cells", rows)]


def with_coarse_counters(predictor: Predictor, traces: Traces) -> list[Table]:
    """What is lost with the counters that real base stations have."""
    rows = []
    for occupied_only in (False, True):
        for bin_slots in (1, 100, 200):
            model, persistence = _pair(predictor, Feed(traces, occupied_only, bin_slots))
            rows.append(
                {
                    "input": "occupied" if occupied_only else "both series",
                    "bin_slots": bin_slots,
                    **mse_columns(model.mse),
                    **mse_columns(model.occupied_mse, "occupied"),
                    **mse_columns(persistence.occupied_mse, "persistence"),
                }
            )
    title = "MSE by input: of both series, of occupied, and of persistence on occupied"
    return [Table("counters", title, rows)]
