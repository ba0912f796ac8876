"""The kinds of channel that can be simulated."""

from typing import NamedTuple

REPORT_ERROR_DB = 1.0  # the deviation of the error that a report's subcarriers share

# Tap delays in ns and powers in dB: TS 36.104 Annex B.2, as srsRAN and QuaDRiGa list them.
PROFILES = {
    "ETU": ((0, 50, 120, 200, 230, 500, 1600, 2300, 5000), (-1, -1, -1, 0, 0, 0, -3, -5, -7)),
    "EVA": (
        (0, 30, 150, 310, 370, 710, 1090, 1730, 2510),
        (0, -1.5, -1.4, -3.6, -0.6, -9.1, -7, -12, -16.9),
    ),
    "EPA": ((0, 30, 70, 90, 110, 190, 410), (0, -1, -2, -3, -8, -17.2, -20.8)),
}


class Scenario(NamedTuple):
    profile: str = "ETU"  # extended typical urban; training sees no other
    subcarriers: int = 72  # whole PRBs; or a divisor of 12, for means over parts of one
    antennas: int = 1  # at the receiver, combined by maximum ratio
    interfered_share: float = 0.5  # of PRBs


SCENARIOS = {
    "urban": Scenario(),
    "vehicular": Scenario("EVA"),
    "pedestrian": Scenario("EPA"),
    "no-interference": Scenario(interfered_share=0),
    "two-prbs": Scenario(subcarriers=24, antennas=2),
    "one-prb": Scenario(subcarriers=12, antennas=2),  # the paper's uplink allocation
    "one-value": Scenario(subcarriers=1, antennas=2),
    "wide": Scenario(subcarriers=288),
}
