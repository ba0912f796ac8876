"""Barring advice for the cells of a round that ask for it."""

import numpy as np
from numpy.typing import NDArray

from models.rach.barring import advise, time_barred
from models.rach.forecast import Forecast
from service.rach.cell import Table


def advice(
    forecast: Forecast, cells: Table, reports: Table, fresh_slots: NDArray[np.int64]
) -> NDArray[np.float64]:
    """[2, cells]: the pass probability, 0 where none was asked for, and the time spent barred.

    With no fresh slots, a cell gets its last advice again.
    """
    advised = np.zeros((2, len(cells)))
    [rows] = reports["barring_time_s"].nonzero()
    if len(rows):
        in_force, last = reports["pass_probability"][rows], cells["advised_probability"][rows]
        elapsed_s = fresh_slots[rows] * reports["slot_ms"][rows] / 1000
        barred_s = time_barred(cells["barred_s"][rows], in_force, elapsed_s)
        held = np.where(last > 0, last, in_force)
        factors = advise(forecast.log_demand[rows], held, barred_s, reports["delay_s"][rows])
        advised[:, rows] = factors, barred_s
    return advised
