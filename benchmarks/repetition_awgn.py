"""Checks the link model on a flat channel against simulated NB-IoT NPUSCH curves.

    python -m benchmarks.repetition_awgn npusch-bler.csv.gz

The file (columns snr, tbs, itbs, nr, bler) is by Lujan and others, CSC-CONICET, through
jjalcaraz-upct/nb-iot-environment. Nothing in the model is fitted to it.
"""

from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars

from models.repetition.link import PRB_BITS, Code
from models.reports.results import ResultTable
from slotcast.tables import show

# Resource units that carry 256 bits at each I_TBS: TS 36.213 Table 16.5.1.2-2.
RESOURCE_UNITS = {0: 10, 1: 8, 2: 6, 3: 5, 4: 4, 6: 3, 8: 2}
SNR_DB = np.arange(-40, 20, 0.02)


def crossing_db(snr_db, bler, level=0.1):
    """Where a falling curve first reaches the level; NaN if it starts below it."""
    after = np.argmax(bler <= level)
    if not after:
        return np.nan
    return np.interp(level, bler[[after, after - 1]], snr_db[[after, after - 1]])


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    curves = polars.read_csv(parser.parse_args().file).sort("itbs", "nr", "snr")
    rows = []
    for (tbs, itbs, count), curve in curves.group_by("tbs", "itbs", "nr", maintain_order=True):
        # On 12 tones a resource unit is one PRB for one subframe.
        code = Code.of([[tbs]], [count], RESOURCE_UNITS[itbs] * PRB_BITS)
        known_channel = replace(code, pilots=np.full((1, 1), 1e9))
        file_db = crossing_db(curve["snr"].to_numpy(), curve["bler"].to_numpy())
        model_db, ideal_db = (
            crossing_db(SNR_DB, each.bler(SNR_DB[:, None])[:, 0]) for each in (code, known_channel)
        )
        rows.append((itbs, count, file_db, ideal_db - file_db, model_db - file_db))
    results = polars.DataFrame(
        rows, ["itbs", "repetitions", "file", "ideal", "served"], orient="row"
    )
    summary = (
        results.drop_nans()
        .group_by("repetitions", maintain_order=True)
        .agg(
            curves=polars.len(),
            file_db=polars.mean("file"),
            ideal_mean=polars.mean("ideal"),
            ideal_least=polars.min("ideal"),
            ideal_most=polars.max("ideal"),
            served_mean=polars.mean("served"),
        )
    )
    title = "SNR for 10% BLER: the file's, and the dB more that the model needs"
    show([ResultTable("awgn", f"{title} (ideal: with the channel known)", summary.to_dicts())])


if __name__ == "__main__":
    main()
