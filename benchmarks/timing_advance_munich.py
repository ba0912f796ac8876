"""The paper's Munich test: ray-traced UEs around the Frauenkirche, for `slotcast ta backtest`.

    pip install sionna-rt==2.2.0        in an environment of its own; on a CPU it needs LLVM
    python -m benchmarks.timing_advance_munich munich.npz
    slotcast ta backtest munich.npz

As in the paper: a 12 m mast on the tower, five interactions a ray, places with at most 140 dB
of loss, hops of 200 to 400 m between them, and 60 kHz. The paper does not say how it picks the
next place; here any within that range is as likely, so a UE has no heading to follow.
"""

from argparse import ArgumentParser
from pathlib import Path

import numpy as np
from sionna import rt

from models.timing_advance import units
from models.timing_advance.data.tracks import Tracks
from models.timing_advance.simulation import simulator

RADIUS_M, MAX_LOSS_DB, SCS_KHZ, STEPS = 1500, 140, 60, 10
MAST_M, GRID_M, READING_ERROR_DB = 12, 10, 1.5


def coverage(rays):
    """Covered places as complex metres from the mast, their path loss, and the mast's height."""
    scene = rt.load_scene(rt.scene.munich, merge_shapes=False)
    scene.frequency = 1e9  # the nearest to the paper's 0.9 GHz that the ITU materials allow
    church = [part for name, part in scene.objects.items() if "frauenkirche" in name.lower()]
    corners = np.concatenate([part.mi_mesh.vertex_positions_buffer().numpy() for part in church])
    x, y, top = max(corners.reshape(-1, 3).tolist(), key=lambda corner: corner[2])
    scene.tx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
    scene.add(rt.Transmitter("mast", position=[x, y, top + MAST_M]))
    solved = rt.RadioMapSolver()(
        scene, cell_size=[GRID_M, GRID_M], samples_per_tx=rays, max_depth=5
    )
    gain, centres = solved.path_gain.numpy().ravel(), solved.cell_centers.numpy().reshape(-1, 3)
    places = centres[:, 0] - x + 1j * (centres[:, 1] - y)
    covered = (gain >= 10 ** (-MAX_LOSS_DB / 10)) & (abs(places) <= RADIUS_M)
    return places[covered], -10 * np.log10(gain[covered]), top + MAST_M


def walk(places, rng):
    path = [rng.integers(len(places))]
    while len(path) < STEPS:
        hops_m = abs(places - places[path[-1]])
        path.append(rng.choice(np.flatnonzero((hops_m >= 200) & (hops_m <= 400))))
    return path


def main():
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="npz to write")
    parser.add_argument("--ues", type=int, default=5000)
    parser.add_argument("--rays", type=int, default=5_000_000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    places, loss_db, height_m = coverage(options.rays)
    paths = np.array([walk(places, rng) for _ in range(options.ues)])
    distance_m = np.hypot(abs(places[paths]), height_m - 1.5)
    rsrp_dbm = rng.normal(simulator.REFERENCE_DBM - loss_db[paths], READING_ERROR_DB)
    ta_index = units.to_index(distance_m, units.step_m(SCS_KHZ))
    Tracks(ta_index, rsrp_dbm, distance_m, None, RADIUS_M, SCS_KHZ).save(options.out)
    print(
        f"Wrote {options.ues} UEs to {options.out}: {len(places)} places, up to "
        f"{abs(places).max():.0f} m from a mast {height_m:.0f} m high"
    )


if __name__ == "__main__":
    main()
