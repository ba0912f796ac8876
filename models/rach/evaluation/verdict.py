"""A backtest in words, and cell by cell."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from models.rach.data.traces import counted
from models.rach.evaluation.episodes import Incident
from models.rach.evaluation.scoring import Score, share
from models.rach.evaluation.truth import Truth, history_updates
from models.reports.results import ResultTable

_NAMED_CELLS = 5
_LOSING_RATIO, _LOSING_MSE = 1.02, 0.005  # a smaller loss is a tie
_LONGEST_USEFUL_BIN_S = 5

TERMS = {
    "slot": "One random-access (RACH) occasion. Devices choose a preamble in it to ask for access.",
    "congestion": "Fewer than a quarter of attempts get through, for 1.25 s or more.",
    "flag": "The service's warning: congestion is more likely than not within the horizon.",
    "horizon": "How far ahead a forecast looks, in slots.",
    "flsp": "The model as it is served. FLSP (Fast LiveStream Predictor) keeps its memory of a "
    "cell from one update to the next.",
    "persistence": "The plain rule to beat: the last half second's mean goes on, and a cell is "
    "flagged when over 55% of its preambles are in use.",
    "rolling N": "The same model with no memory, given the last update and N slots before it.",
    "MSE": "Mean squared error of the forecast preambles a slot, over the last 100 slots of the "
    "horizon. Lower is better.",
    "F1": "From 0 to 1: how well flags match congestion, with misses and false flags both "
    "counted. Onset F1 takes only the forecasts made before congestion began.",
    "false alarm": "A run of flags that no congestion followed.",
    "drop": "A device that gave up after its last attempt.",
}


def _loses(model: Score, persistence: Score) -> NDArray[np.bool_]:
    return model.cell_mse > _LOSING_RATIO * persistence.cell_mse + _LOSING_MSE


def cells_table(model: Score, persistence: Score, found: Sequence[Incident]) -> ResultTable:
    """The cells where the model loses come first, and then by its share of the error."""
    outcomes = Counter((incident.cell, incident.outcome) for incident in found)
    loses, scored_s = _loses(model, persistence), model.truth.scored_s()
    ratios = np.array([*map(share, model.cell_mse, persistence.cell_mse, strict=True)])
    rows = [
        {
            "cell": model.truth.traces[cell].name,
            "model": "not scored" if not scored_s[cell] else "loses" if loses[cell] else "holds",
            "mse": model.cell_mse[cell],
            "persistence_mse": persistence.cell_mse[cell],
            "ratio": ratios[cell],
            "scored_s": round(scored_s[cell]),
            "episodes": len(model.truth.episodes[cell]),
            "missed": outcomes[cell, "missed"],
            "false_alarms": outcomes[cell, "false alarm"],
        }
        for cell in np.lexsort([-ratios, ~loses]).tolist()
    ]
    note = (
        "The MSE is over all four horizons, and the ratio is the model's over persistence's. "
        "The model loses where its error is over 2% higher."
    )
    return ResultTable("cells", "Each cell, the worst first", rows, note, brief=True)


def verdict(model: Score, persistence: Score, found: Sequence[Incident]) -> ResultTable:
    """One sentence, and then what it rests on."""
    sentences = [
        f"{_on_warnings(found)}, and {_on_error(model, persistence)}.",
        *_on_losers(model, persistence),
        *_on_truth(model.truth),
        _on_unscored(model.truth, found),
    ]
    return ResultTable("verdict", "Verdict", [{"text": text} for text in sentences])


def _on_warnings(found: Sequence[Incident]) -> str:
    outcomes = Counter(incident.outcome for incident in found)
    early, late = outcomes["flagged early"], outcomes["flagged late"]
    alarms = counted(outcomes["false alarm"], "false alarm")
    if episodes := early + late + outcomes["missed"]:
        return (
            f"The model flagged {early + late:,} of {counted(episodes, 'episode')} of congestion "
            f"({early:,} by their start) with {alarms}"
        )
    return f"No congestion was scored, so the flag is untested; the model raised {alarms}"


def _on_error(model: Score, persistence: Score) -> str:
    ours, plain = model.mse.mean(), persistence.mse.mean()
    if abs(ours - plain) <= (_LOSING_RATIO - 1) * plain + _LOSING_MSE:
        return "its forecast error is about the same as persistence's"
    if ours > 2 * plain:
        return f"its forecast error is {ours:.3g}, where persistence's is {plain:.3g}"
    way = "lower" if ours < plain else "higher"
    return f"its forecast error is {abs(ours / plain - 1):.0%} {way} than persistence's"


def _on_losers(model: Score, persistence: Score) -> list[str]:
    traces, [losers] = model.truth.traces, _loses(model, persistence).nonzero()
    if len(traces) == 1 or not len(losers):
        return []
    losers = losers[np.argsort((persistence.cell_mse - model.cell_mse)[losers])]
    names = ", ".join(traces[cell].name for cell in losers[:_NAMED_CELLS].tolist())
    more = f" and {len(losers) - _NAMED_CELLS:,} more" * (len(losers) > _NAMED_CELLS)
    return [f"It loses to persistence in {len(losers):,} of {len(traces):,} cells: {names}{more}."]


def _on_truth(truth: Truth) -> list[str]:
    cells = [trace.settings for trace in truth.traces]
    sentences = {
        "attempts": ["Congestion is taken from the recorded attempts."],
        "dropped": ["Congestion is taken from the dropped devices and the counts."],
        "counts": [
            "Congestion is estimated from the counts, since there is no attempts or dropped column."
        ],
    }[truth.source]
    if truth.source == "counts" and any(cell.detectable < cell.preambles for cell in cells):
        sentences.append(
            "This receiver goes blind in a storm, which the counts cannot show, so what is "
            "listed as a false alarm may have been real."
        )
    bin_s = max(cell.bin_slots * cell.slot_ms / 1000 * (cell.bin_slots > 1) for cell in cells)
    if bin_s > _LONGEST_USEFUL_BIN_S:
        sentences.append(f"Totals over {bin_s:g} s cannot show a shorter burst.")
    return sentences


def _on_unscored(truth: Truth, found: Sequence[Incident]) -> str:
    recorded_s = sum(len(trace) * trace.settings.update_s for trace in truth.traces)
    longest = max(truth.traces, key=len)
    history_s = history_updates(longest) * longest.settings.update_s
    text = (
        f"{1 - truth.scored_s().sum() / recorded_s:.0%} of the time was left unscored: each cell's "
        f"warm-up ({history_s:.3g} s, again after a long gap), and 400 slots before a gap "
        "or the end."
    )
    if unscored := [incident for incident in found if incident.outcome == "not scored"]:
        trace = truth.traces[unscored[0].cell]
        slot, time = trace.locate(unscored[0].start_slot)
        text += (
            f" {counted(len(unscored), 'episode')} of congestion began in a warm-up and "
            f"{'was' if len(unscored) == 1 else 'were'} not scored, the first at {time} "
            f"(slot {slot:,}) in {trace.name}."
        )
    return text
