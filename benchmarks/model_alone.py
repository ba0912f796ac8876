"""Prints the predictor's CPU time for an update, in µs, in batches of 250 cells.

It runs on whichever `models` package is on the path: this tree's, or that of release 0.2.0.
"""

import sys
import time

import numpy as np

from models.rach import layout
from models.rach.predictor import FreshSlots, Predictor

CELLS, BATCHES = 250, 200

counts = np.random.default_rng(0).poisson([[[12]], [[2]]], (2, CELLS, 100)).astype(np.float32)
preambles = np.full(CELLS, 54)
if sys.argv[1:] == ["0.2.0"]:
    from models.folder import ModelFolder

    fresh = FreshSlots.of_equal_length(*counts, preambles, layout.describe(preambles))
else:
    from models.folders.folder import ModelFolder

    fresh = FreshSlots.of_equal_length(*counts, layout.conditions(preambles))

predictor = Predictor(ModelFolder.find("rach"))
states, times_s = predictor.blank(CELLS), []
for _ in range(BATCHES):
    started = time.process_time()
    states, _ = predictor.update(states, fresh)
    times_s.append(time.process_time() - started)
print(np.median(times_s) / CELLS * 1e6)
