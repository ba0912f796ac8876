"""Fits the profiles: k-means on scaled traits, each cluster put into words."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.metrics import davies_bouldin_score, silhouette_score

from models.devices import history
from models.devices.data.log import Log
from models.devices.gaps import enough, steps_of
from models.devices.profiles import (
    HIGH_LOSS,
    LOSS,
    TRAITS,
    coordinates,
    mean_of_known,
    traits_of,
)
from models.folders.folder import pack_arrays
from models.reports import plots
from models.reports.results import ResultTable

_MOST_CLUSTERS = 20
_ELBOW = 0.7  # share of the variance explained
_SILHOUETTE_DEVICES = 3000
# A spread below these is noise, and is not blown up to a whole unit.
_LEAST_SCALES = np.array([0.5, 2, 3, 2, 0.05, 0.2])
_UNITS = (("days", 86400), ("h", 3600), ("min", 60), ("s", 1))


def fleet_traits(log: Log) -> dict[str, NDArray[np.float64]]:
    """Over each device's whole log, for those with enough uplinks."""
    traits = {}
    for name, heard in log.devices.items():
        uplinks = history.as_believed(heard)[None]
        if enough(steps := steps_of(uplinks))[0]:
            traits[name] = traits_of(uplinks, steps)[0]
    return traits


def _duration(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / size:.0f} {unit}"


def _span(values: NDArray[np.float64], show: Callable[[float], str] = "{:.0f}".format) -> str:
    ends = np.quantile(values, [0.1, 0.9], method="nearest")
    return " to ".join(dict.fromkeys(map(show, ends)))


def describe(traits: NDArray[np.float64]) -> str:
    """A cluster's members [devices, TRAITS] in words; a range holds eight in ten of them."""
    sf, snr_db, rssi_dbm, size, loss, gap_s = (row[row == row] for row in traits.T)

    words = []
    if len(rssi_dbm):
        strength = ("weak", "fair", "strong")[np.searchsorted([-112, -95], rssi_dbm.mean())]
        words.append(f"{strength} signal ({rssi_dbm.mean():.0f} dBm)")
    if len(snr_db):
        words.append(f"SNR {round(snr_db.mean())} dB")
    if len(sf):
        words.append(f"SF {_span(sf)}")
    if len(size):
        words.append(f"{_span(size)} bytes")
    words.append(f"every {_span(gap_s, _duration)}")
    if len(loss):
        words.append(f"loses {loss.mean():.0%} of frames")
    return ", ".join(words)


@dataclass(frozen=True)
class Clusters:
    traits: NDArray[np.float64]  # [devices, TRAITS]
    labels: NDArray[np.intp]  # [devices]; 0 is the largest cluster
    scales: NDArray[np.float64]
    tried: list[dict[str, float]]

    @classmethod
    def fit(cls, traits: NDArray[np.float64], seed: int) -> Clusters:
        """k has the best sum of ranks by silhouette and by Davies-Bouldin; ties go to fewer.

        Both favour one coarse cut, so k must also be past the elbow, if any k is.
        """
        centred = coordinates(traits) - mean_of_known(coordinates(traits).T)
        scales = np.fmax(np.sqrt(mean_of_known(np.square(centred).T)), _LEAST_SCALES)
        points = np.nan_to_num(centred / scales)
        # Both indices are perfect when each device is alone, so clusters average two or more.
        most = min(_MOST_CLUSTERS, len(points) // 2, len(np.unique(points.round(3), axis=0)))
        sample = np.random.default_rng(seed).permutation(len(points))[:_SILHOUETTE_DEVICES]
        tried, fits = [], []
        for k in range(2, most + 1):
            means = KMeans(k, n_init=5, random_state=seed).fit(points)
            labels, explained = means.labels_, 1 - means.inertia_ / np.square(points).sum()
            # One member of every cluster, however small, is in the sample.
            rows = np.union1d(sample, np.unique(labels, return_index=True)[1])
            silhouette = silhouette_score(points[rows], labels[rows])
            index = davies_bouldin_score(points, labels)
            tried.append(
                {"k": k, "silhouette": silhouette, "davies_bouldin": index, "explained": explained}
            )
            fits.append(labels)
        if not fits:
            return cls(traits, np.zeros(len(points), np.intp), scales, [])
        indices = np.array([(-row["silhouette"], row["davies_bouldin"]) for row in tried])
        ranks = indices.argsort(axis=0).argsort(axis=0).sum(axis=1)
        coarse = np.array([row["explained"] < _ELBOW for row in tried])
        labels = fits[np.lexsort([ranks, coarse])[0]]
        return cls(traits, np.argsort(-np.bincount(labels)).argsort()[labels], scales, tried)

    @property
    def members(self) -> list[NDArray[np.float64]]:
        return [self.traits[self.labels == label] for label in range(self.labels.max() + 1)]

    @property
    def high_error(self) -> NDArray[np.bool_]:
        """For each cluster."""
        return np.array([mean_of_known(each[:, LOSS]) > HIGH_LOSS for each in self.members])

    def pack(self) -> bytes:
        return pack_arrays(
            {
                "centres": np.array([mean_of_known(coordinates(each).T) for each in self.members]),
                "scales": self.scales,
                "descriptions": np.array([describe(each) for each in self.members]),
                "high_error": self.high_error,
            }
        )

    def tables(self) -> list[ResultTable]:
        rows = [
            {
                "profile": label,
                "devices": len(each),
                "high_error": high,
                "description": describe(each),
            }
            for label, (each, high) in enumerate(zip(self.members, self.high_error, strict=True))
        ]
        return [
            ResultTable("k", "Numbers of clusters tried", self.tried),
            ResultTable("profiles", "Profiles", rows),
        ]

    def plot(self, path: Path) -> None:
        views = (("snr_db", "loss_rate"), ("rssi_dbm", "sf"), ("gap_s", "payload_bytes"))
        with plots.figure(path, "Device profiles", len(views)) as panels:
            for panel, names in zip(panels, views, strict=True):
                columns = [TRAITS.index(name) for name in names]
                for label, each in enumerate(self.members):
                    # A trait that the log lacks is drawn at 0.
                    x, y = np.nan_to_num(each[:, columns]).T
                    panel.scatter(x, y, s=14, alpha=0.7, marker="o^"[label // 10], label=str(label))
                panel.set(xlabel=names[0], ylabel=names[1])
            panels[-1].set_xscale("log")
            panels[-1].legend(
                title="profile",
                loc="upper left",
                bbox_to_anchor=(1, 1),
                ncols=1 + len(self.members) // 11,
            )
