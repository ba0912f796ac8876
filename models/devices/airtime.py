"""Time on air of one uplink, with an explicit header, a CRC and an 8-symbol preamble."""

import math
from functools import lru_cache

FRAME_OVERHEAD_BYTES = 13  # MHDR, FHDR without options, FPort and MIC
_LOW_RATE_SYMBOL_S = 0.016  # longer symbols turn on the low data rate optimisation
_FSK_OVERHEAD_BYTES = 5 + 3 + 1 + 2  # preamble, sync word, length and CRC


@lru_cache(maxsize=4096)
def lora_s(phy_bytes: int, sf: int, bandwidth_hz: int = 125_000, coded_bits: int = 5) -> float:
    """`coded_bits` is the code rate's denominator: 5 for 4/5, up to 8."""
    symbol_s: float = 2**sf / bandwidth_hz
    bits = 8 * phy_bytes + 16 - 4 * sf + (28 if sf >= 7 else 20)
    bits_per_block = 4 * (sf - 2 * (symbol_s > _LOW_RATE_SYMBOL_S))
    preamble_symbols = 12.25 if sf >= 7 else 14.25
    return symbol_s * (preamble_symbols + 8 + max(0, math.ceil(bits / bits_per_block)) * coded_bits)


def fsk_s(phy_bytes: int, bits_per_s: int) -> float:
    return 8 * (phy_bytes + _FSK_OVERHEAD_BYTES) / bits_per_s


def usual_s(payload_bytes: float, sf: float) -> float:
    """Of an application payload at 125 kHz and rate 4/5; NaN if either input is."""
    if math.isnan(payload_bytes + sf):
        return math.nan
    return lora_s(int(payload_bytes) + FRAME_OVERHEAD_BYTES, int(sf))
