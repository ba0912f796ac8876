"""The flag in simulated storms, from `occupied` alone, with the cell's limits told and not.

python -m benchmarks.storms
"""

from dataclasses import replace

from models.folders.folder import ModelFolder
from models.rach.evaluation.backtest import compare
from models.rach.evaluation.simulated import traces_of
from models.rach.predictor import Predictor
from models.rach.simulation.runs import simulate
from models.reports.results import ResultTable
from slotcast.tables import show

SLOTS = {"4-grants": 32_000, "blind-receiver": 16_000, "160-ms": 2400, "nb-iot": 1600}
LIMITED = ("4-grants", "blind-receiver")


def main() -> None:
    predictor, rows = Predictor(ModelFolder.find("rach")), []
    for scenario, slots in SLOTS.items():
        run = simulate(scenario, 40, slots, seed=0)
        for told in (True, False) if scenario in LIMITED else (True,):
            traces = [replace(each, collided=None) for each in traces_of(run, limits_told=told)]
            ours, plain = compare(predictor, traces).values()
            rows.append(
                {"scenario": scenario, "limits": "told" if told else "not told"}
                | ours.flag_columns()
                | {"plain_drops_flagged": plain.flag_columns()["drops_flagged"]}
                | {"worst_mse_over_persistence": (ours.mse / plain.mse).max()}
            )
    show([ResultTable("storms", "Shares of drops, congested time and calm updates flagged", rows)])


if __name__ == "__main__":
    main()
