"""A model of the eMTC data channel: the BLER of a repeated QPSK block, from its subcarriers' SINR.

No eMTC BLER table is public, so this is built from information theory and three assumed
constants. Simplified: the channel holds still during a block, redundancy versions cover the
turbo code's buffer evenly, and there is no frequency hopping.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.arrays import Numbers

Floats = NDArray[np.float64]

PRB_SUBCARRIERS = 12
PRB_BITS = 2 * 12 * PRB_SUBCARRIERS  # QPSK on a subframe's 12 data symbols
CRC_BITS = 24
MAX_CODE_RATE = 0.93  # a receiver may skip anything higher

TURBO_GAP_DB = 1.0  # from capacity
PILOTS = 12  # a subframe, in one estimate: two reference symbols on six subcarriers
ESTIMATE_SUBFRAMES = 8  # the most that one estimate averages over


def from_db(db: Numbers) -> Floats:
    exponent = np.multiply(db, math.log(10) / 10)
    return np.asarray(np.exp(exponent))


def to_db(ratio: Floats) -> Floats:
    return 10 * np.log10(ratio)


def normal_quadrature(count: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite values and probabilities that stand in for a standard normal variable."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def _qpsk_information(sinr: Floats) -> tuple[Floats, Floats]:
    """Mean and variance of the information in one coded bit."""
    nodes, weights = normal_quadrature(40)
    llr = 2 * sinr[:, None] + 2 * np.sqrt(sinr)[:, None] * nodes
    bits = 1 - np.logaddexp(0, -llr) / math.log(2)
    mean = bits @ weights
    return mean, bits**2 @ weights - mean**2


_SINR_DB = np.linspace(-40, 14, 541)
_INFORMATION, _DISPERSION = _qpsk_information(from_db(_SINR_DB))
_DEVIATION_DB = np.sqrt(_DISPERSION) / np.gradient(_INFORMATION, _SINR_DB)
_Z = np.linspace(-8, 8, 801)
_LOG_TAIL = np.log([math.erfc(z / math.sqrt(2)) / 2 for z in _Z])


def gaussian_tail(z: Floats) -> Floats:
    return np.exp(np.interp(z, _Z, _LOG_TAIL))


def prbs(subcarriers: int) -> int:
    return math.ceil(subcarriers / PRB_SUBCARRIERS)


@dataclass(frozen=True)
class Code:
    """How a block is sent at each repetition count. All fields are [blocks, counts]."""

    decodable: NDArray[np.bool_]
    copies: Floats  # of each coded bit
    pilots: Floats  # in a channel estimate
    threshold_db: Floats  # the combined SINR at which half the blocks fail
    waterfall_db: Floats  # BLER is a Gaussian tail of this width around the threshold

    @classmethod
    def of(cls, tbs_bits: Numbers, repetitions: Numbers, bits_a_repetition: int) -> Self:
        """Repetitions first lower the code rate to 1/3, and after that add copies."""
        block_bits = np.add(tbs_bits, CRC_BITS)
        sent_bits = np.multiply(repetitions, bits_a_repetition)
        coded_bits = np.minimum(sent_bits, 3 * block_bits)
        rate = block_bits / coded_bits
        capacity_db = np.interp(np.minimum(rate, MAX_CODE_RATE), _INFORMATION, _SINR_DB)
        return cls(
            rate <= MAX_CODE_RATE,
            sent_bits / coded_bits,
            PILOTS * np.minimum(repetitions, np.full(rate.shape, ESTIMATE_SUBFRAMES, float)),
            capacity_db + TURBO_GAP_DB,
            np.interp(capacity_db, _SINR_DB, _DEVIATION_DB) / np.sqrt(coded_bits),
        )

    def combine(self, sinr: Floats) -> Floats:
        """[..., blocks, subcarriers] to [..., blocks, counts, subcarriers]: the copies, summed.

        An MMSE channel estimate leaves the share p s / (1 + s + p s) of an SINR s, with p pilots.
        """
        sinr, pilots = sinr[..., None, :], self.pilots[..., None]
        return (self.copies[..., None] * pilots) * (sinr * sinr) / (1 + (1 + pilots) * sinr)

    def flat_db(self, combined: Floats) -> Floats:
        """The inverse of `combine`: the flat channel's SINR that would add up to this."""
        scaled = combined / (self.copies * self.pilots)
        half = scaled * (1 + self.pilots) / 2
        return to_db(half + np.sqrt(half * half + scaled))

    @property
    def flat_threshold_db(self) -> Floats:
        return self.flat_db(from_db(self.threshold_db))

    def effective_db(self, sinr_db: Floats) -> Floats:
        """The combined SINR of a flat channel that carries the same mutual information."""
        information = np.interp(to_db(self.combine(from_db(sinr_db))), _SINR_DB, _INFORMATION)
        return np.interp(information.mean(axis=-1), _INFORMATION, _SINR_DB)

    def bler(self, sinr_db: Floats) -> Floats:
        """[blocks, subcarriers] to [blocks, counts]."""
        z = (self.effective_db(sinr_db) - self.threshold_db) / self.waterfall_db
        return np.where(self.decodable, gaussian_tail(z), 1.0)


def emtc_code(tbs_bits: Numbers, repetitions: Numbers, subcarriers: int) -> Code:
    """For blocks of `tbs_bits` [blocks] on the whole PRBs that hold these subcarriers."""
    return Code.of(np.reshape(tbs_bits, (-1, 1)), repetitions, PRB_BITS * prbs(subcarriers))
