"""What a user says about their files, and the settings that a cell may have."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from models.errors import InputError, option
from models.rach import layout

_USELESS_BIN_S = 300
MOST_VALUES = 20_000_000  # of a log, or of one cell in an npz file; tables have the same limit

SETTING_LIMITS: dict[str, tuple[float, float]] = {
    "preambles": (layout.MIN_PREAMBLES, layout.MAX_PREAMBLES),
    "slot_ms": (layout.MIN_SLOT_MS, layout.MAX_SLOT_MS),
    "bin_slots": (1, layout.MAX_UPDATE_SLOTS),
    "grants": (0.001, 1000),
    "detectable": (1, 1000),
}


@dataclass(frozen=True)
class FileOptions:
    """A setting applies where a file has no column of that name."""

    preambles: int | None = None
    slot_ms: float | None = None
    bin_slots: int | None = None
    grants: float | None = None
    detectable: float | None = None
    cumulative: bool | None = None  # None refuses counts that look it
    format: str | None = None  # None recognises it
    columns: Mapping[str, str] = field(default_factory=dict)
    timezone: str | None = None

    def refuse(self, what: str, *names: str) -> None:
        """Stop if any of these was given."""
        for name in names:
            if getattr(self, name) not in (None, {}):
                spelled = option("column" if name == "columns" else name)
                raise InputError(f"{spelled} does not apply to {what}; leave it out")


def refuse_slow_counters(source: object, bin_s: float) -> None:
    if bin_s >= _USELESS_BIN_S:
        raise InputError(
            f"{source}: {bin_s / 60:,.0f}-minute counters cannot show a burst, which is over in "
            "seconds; use a total for each second or so, or the base station's own log"
        )
