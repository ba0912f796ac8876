"""Time on air of one uplink. LoRa has an explicit header, a CRC and an 8-symbol preamble."""

import math
from functools import lru_cache

FRAME_OVERHEAD_BYTES = 13  # MHDR, FHDR without options, FPort and MIC
_LOW_RATE_SYMBOL_S = 0.016  # longer symbols turn on the low data rate optimisation
_FSK_OVERHEAD_BYTES = 5 + 3 + 1 + 2  # preamble, sync word, length and CRC
_BANDWIDTHS_2G4_KHZ = (203, 406, 812, 1625)
_LR_FHSS_HEADER_S, _LR_FHSS_FRAGMENT_S = 0.233472, 0.1024


@lru_cache(maxsize=4096)
def lora_s(
    phy_bytes: int,
    sf: int,
    bandwidth_hz: int = 125_000,
    coded_bits: int = 5,
    long_interleaving: bool = False,
) -> float:
    """`coded_bits` is the code rate's denominator: 5 for 4/5, up to 8.

    The 2.4 GHz band is known by its bandwidths, and alone has long interleaving.
    """
    symbol_s: float = 2**sf / bandwidth_hz
    at_2g4 = bandwidth_hz // 1000 in _BANDWIDTHS_2G4_KHZ
    low_rate = sf > 10 if at_2g4 else symbol_s > _LOW_RATE_SYMBOL_S
    bits_per_block = 4 * (sf - 2 * low_rate)
    bits_beside_header = 4 * sf - (28 if sf >= 7 else 20)
    if long_interleaving:
        bits = 8 * phy_bytes + 16 - bits_beside_header // 8 * 8
        symbols = math.ceil(bits * coded_bits / bits_per_block)
    else:
        symbols = math.ceil((8 * phy_bytes + 16 - bits_beside_header) / bits_per_block) * coded_bits
    preamble_symbols = 12.25 if sf >= 7 else 14.25
    return symbol_s * (preamble_symbols + 8 + max(0, symbols))


def fsk_s(phy_bytes: int, bits_per_s: int) -> float:
    return 8 * (phy_bytes + _FSK_OVERHEAD_BYTES) / bits_per_s


def lr_fhss_s(phy_bytes: int, thirds: int) -> float:
    """At a code rate of 1/3, which sends three headers, or 2/3, which sends two."""
    fragments = math.ceil((phy_bytes + 3) / (2 * thirds))
    return (4 - thirds) * _LR_FHSS_HEADER_S + fragments * _LR_FHSS_FRAGMENT_S


def usual_s(payload_bytes: float, sf: float, bandwidth_khz: float = 125) -> float:
    """Of an application payload at rate 4/5; NaN if any input is."""
    if math.isnan(payload_bytes + sf + bandwidth_khz):
        return math.nan
    return lora_s(int(payload_bytes) + FRAME_OVERHEAD_BYTES, int(sf), round(1000 * bandwidth_khz))
