"""Barring advice for the cells of a round that ask for it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from models.rach.barring import advise, time_barred
from models.rach.forecast import Forecast
from service.rach.cell import Advised, Cell, Options


def advice(
    forecast: Forecast,
    options: Sequence[Options],
    cells: Sequence[Cell | None],
    fresh_slots: Sequence[int],
) -> dict[int, Advised]:
    """By row of the forecast. With no fresh slots, a cell gets its last advice again."""
    by_delay = defaultdict(list)
    for row, asked in enumerate(options):
        if asked.barring:
            in_force, _, delay_s = asked.barring
            last = ((cell := cells[row]) and cell.advised) or Advised(in_force, 0)
            elapsed_s = fresh_slots[row] * asked.slot_ms / 1000
            by_delay[delay_s].append(
                (row, last.pass_probability, last.barred_s, in_force, elapsed_s)
            )
    advised: dict[int, Advised] = {}
    for delay_s, entries in by_delay.items():
        rows, held, *since_last = zip(*entries, strict=True)
        barred_s = time_barred(*map(np.array, since_last))
        factors = advise(forecast.log_demand[list(rows)], held, barred_s, delay_s)
        advised |= dict(zip(rows, map(Advised, factors.tolist(), barred_s.tolist()), strict=True))
    return advised
