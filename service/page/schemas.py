"""The bodies that the live page reads."""

from typing import Literal

from pydantic import BaseModel, Field

from service.devices.schemas import DeviceAnswer, Load
from service.events.routes import Event
from service.rach.schemas import Recurring

_NOW = Field(description="The service's clock, in Unix seconds.")


class RankedCell(BaseModel):
    cell_id: str
    status: str
    probability: float | None = Field(
        description="The risk: of congestion within 2 s, or 8 slots if longer. Null if stale."
    )
    flag: bool
    silent_s: float = Field(description="Since the last update.")


class ComingBurst(BaseModel):
    cell_id: str
    starts_in_s: float
    probability: float


class Ranking(BaseModel):
    cells: list[RankedCell] = Field(description="Flagged ones, then by risk, then stale ones.")
    matching: int = Field(description="Cells that pass the filters, listed or not.")
    total: int
    flagged: int
    silent: int
    worst: list[str] = Field(description="A few of the flagged cells, whatever the filters.")
    expecting: int = Field(description="Cells that expect a burst.")
    bursts: list[ComingBurst] = Field(description="The soonest of those bursts.")
    store: Literal["up", "away"] = Field(description="If away, only this replica's cells.")


class Point(BaseModel):
    at_s: float = Field(description="From the end of the last update.")
    occupied: float | None = Field(description="Mean preambles a slot; null in a gap.")


class ForecastPoint(Point):
    lower: float
    upper: float = Field(description="With `lower`, a 90% band.")


class CellView(RankedCell):
    durable: bool
    preambles: int
    horizon_s: float = Field(description="Of the risk.")
    lead_up: list[Point]
    starts_in_s: float | None = Field(None, description="0 during congestion; null with no flag.")
    forecast: list[ForecastPoint] | None = None
    advice: dict[str, float] | None = Field(None, description="As in the last answer.")
    recurring: Recurring | None = None


class DeviceFleet(BaseModel):
    devices: list[DeviceAnswer]
    more: bool = Field(description="More devices pass the filters than are listed.")
    load: Load
    now: float = _NOW


class DeviceView(BaseModel):
    device: DeviceAnswer
    uplink_times: list[float] = Field(description="Unix seconds, oldest first.")
    now: float = _NOW


class TaTally(BaseModel):
    predictions: int = 0
    held_valid: int = Field(0, description="Verdicts that the held TA is valid.")
    held_invalid: int = 0
    observations: int = 0
    checked: int = Field(0, description="Predictions that an observation of the UE followed.")
    missed: int = Field(0, description="Of those checked, the ones outside the tolerance.")
    checked_valid: int = Field(0, description="Of those checked, the verdicts of valid.")
    wrongly_valid: int = 0


class LatestEvents(BaseModel):
    events: list[Event]
