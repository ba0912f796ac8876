"""How many new devices came during a recording, worked out afterwards from what was in force.

Barring and backoff spread a burst out, and the network's running estimate is spread with it.
Afterwards the books can be balanced: a device that was let in has been served, has been dropped
or is backing off, and one that was barred has come back a known time later.
"""

import numpy as np
from numpy.typing import NDArray

from models.rach import layout
from models.rach.bursts import BACKED_OFF, COLLIDED, LOAD, PASSED, SUCCEEDED, backoff_s
from models.rach.inputs import Floats

_TRANSMISSIONS = 10  # the usual preambleTransMax; it matters only while devices are dropped


def new_devices(samples: NDArray[np.void], conditions: Floats) -> Floats:
    """The load [samples], as a share of capacity. `conditions` are the cell's."""
    values, times_s = samples["values"].astype(float).T, samples["at_s"]
    passed = np.maximum(values[PASSED], 0.05)
    if len(times_s) < 3 or (passed.min() == 1 and np.ptp(values[BACKED_OFF]) == 0):
        return np.asarray(values[LOAD])
    preambles, grants = conditions[layout.PREAMBLES], conditions[layout.GRANTS]
    capacity = layout.capacity(preambles, grants, conditions[layout.DETECTABLE])
    lengths_s = np.diff(times_s, prepend=2 * times_s[0] - times_s[1])
    ago_s = times_s[:, None] - (times_s - lengths_s / 2)  # [now, the middle of a sample]

    # Shares are of the moment at which a sample ends, and the levers are means over it.
    idle = np.clip(1 - values[SUCCEEDED] - values[COLLIDED], 0.003, 0.999)
    attempts = _means(-np.log(idle)) * preambles / capacity
    served = np.fmin(_means(values[SUCCEEDED]) * preambles, grants) / capacity
    failing = np.clip(1 - served / attempts, 0, 0.999)
    dropped = attempts * (1 - failing) * failing**_TRANSMISSIONS / (1 - failing**_TRANSMISSIONS)
    still = np.maximum(1 - ago_s / backoff_s(values[BACKED_OFF]), 0) * (ago_s > 0)
    backing_off = still @ ((attempts * failing - dropped) * lengths_s)
    let_in = served + dropped + np.diff(backing_off, prepend=backing_off[0]) / lengths_s

    barred = let_in * (1 / passed - 1)
    back = np.clip((ago_s / conditions[layout.BARRING_TIME_S] - 0.7) / 0.6, 0, 1)
    returned = back @ ((barred - barred[0]) * lengths_s)  # before the first sample, as in it
    came = ((let_in + barred - barred[0]) * lengths_s).cumsum() - returned
    # A receiver that is saturated or blind shows too few attempts; then the network knows more.
    came = np.maximum(came, (values[LOAD] * lengths_s).cumsum())
    return np.asarray(np.clip(np.diff(came, prepend=0) / lengths_s, 0, 100))


def _means(ends: Floats) -> Floats:
    return np.append(ends[0], (ends[1:] + ends[:-1]) / 2)
