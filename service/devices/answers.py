"""Outlooks as response bodies."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.devices.activity import send_probability
from models.devices.forecast import EARLIEST, LATEST
from models.devices.predictor import Outlooks, Predictor
from service.devices.record import Device


def _moment(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds == seconds else None


def statuses(outlooks: Outlooks, now: float) -> NDArray[np.str_]:
    known = np.where(outlooks["profile"] >= 0, "active", "warming")
    by_silence = np.where(outlooks["overdue_at"] < now, "overdue", known)
    return np.where(outlooks["joining"], "joining", by_silence)


def describe(
    device_ids: list[str],
    devices: list[Device],
    outlooks: Outlooks,
    predictor: Predictor,
    now: float,
    within_s: float | None,
) -> list[dict[str, Any]]:
    """A NaN is encoded as null."""
    gaps_s = np.column_stack([outlooks["next_s"], outlooks["quantiles_s"][:, [EARLIEST, LATEST]]])
    next_times = (outlooks["last_at"][:, None] + gaps_s).round(3).tolist()
    rows = outlooks[["last_at", "overdue_at", "airtime_s", "sf", "profile"]].tolist()
    answers = []
    columns = rows, next_times, outlooks["traits"].tolist(), statuses(outlooks, now).tolist()
    for device_id, device, row, times, traits, status in zip(
        device_ids, devices, *columns, strict=True
    ):
        last_at, overdue_at, airtime_s, sf, profile = row
        _, snr_db, rssi_dbm, payload_bytes, loss_rate, gap_s = traits
        next_uplink = dict(zip(("time", "earliest", "latest"), map(_moment, times), strict=True))
        answers.append(
            {
                "device_id": device_id,
                "name": device.name or None,
                "application": device.application or None,
                "status": status,
                "profile": predictor.profiles.described[profile] if profile >= 0 else None,
                "loss_rate": round(loss_rate, 4),
                "overdue": overdue_at < now,
                "overdue_at": _moment(round(overdue_at, 3)),
                "next_uplink": next_uplink if next_uplink["time"] else None,
                "last_uplink_at": _moment(last_at),
                "last_join_at": _moment(device.joined_at) if device.joined_at else None,
                "mean_gap_s": round(gap_s, 3),
                "sf": sf or None,
                "airtime_s": round(airtime_s, 6),
                "rssi_dbm": round(rssi_dbm, 1),
                "snr_db": round(snr_db, 1),
                "payload_bytes": round(payload_bytes, 1),
                "model": predictor.fingerprint,
            }
        )
    if within_s is not None:
        chances = send_probability(outlooks, now, within_s).round(3).tolist()
        for answer, chance in zip(answers, chances, strict=True):
            answer["send_probability"] = chance
    return answers


def _traffic(load: NDArray[np.float64]) -> dict[str, float]:
    return {"uplinks": round(float(load[0].sum()), 3), "airtime_s": round(float(load[1].sum()), 6)}


def describe_load(load: NDArray[np.float64], now: float) -> dict[str, Any]:
    """From `activity.hourly_load`. Every hour lists the same spreading factors."""
    in_use = np.flatnonzero(load[0].any(axis=1)).tolist()
    hours = [
        {
            "start": _moment(now + 3600 * hour),
            **_traffic(load[..., hour]),
            "by_sf": [{"sf": sf or None, **_traffic(load[:, sf, hour])} for sf in in_use],
        }
        for hour in range(load.shape[2])
    ]
    return {**_traffic(load), "hours": hours}


class Census:
    """Counts devices as a scan visits them."""

    def __init__(self, predictor: Predictor, now: float) -> None:
        self._now = now
        self.by_profile = np.zeros(len(predictor.profiles.described), np.int64)
        self.by_status = {"active": 0, "overdue": 0, "warming": 0}

    def count(self, outlooks: Outlooks) -> Outlooks:
        """Returns the active ones."""
        known, overdue = outlooks["profile"] >= 0, outlooks["overdue_at"] < self._now
        self.by_profile += np.bincount(outlooks["profile"][known], minlength=len(self.by_profile))
        self.by_status["active"] += int((known & ~overdue).sum())
        self.by_status["overdue"] += int(overdue.sum())
        self.by_status["warming"] += int((~known & ~overdue).sum())
        return outlooks[known & ~overdue]
