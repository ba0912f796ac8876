"""What is kept of a cell. Stored as a MessagePack array, so fields are never reordered."""

from msgspec import Struct

FORMAT_VERSION = 1
RECENT_SLOTS = 100


class Options(Struct, array_like=True, frozen=True, gc=False, cache_hash=True):
    """The last update's settings, so that a read or a retry is answered as it was."""

    preambles: int
    slot_ms: float
    split_known: bool  # succeeded and collided were sent, not occupied
    bin_slots: int
    horizon_slots: int
    resolution_slots: int
    coverage: float | None
    barring: tuple[float, float, float] | None  # pass probability, time_s, delay_s


class Advised(Struct, array_like=True, gc=False):
    pass_probability: float
    barred_s: float  # see `barring.time_barred`


class Cell(Struct, array_like=True, gc=False):
    next_slot: int
    updated_at: float  # Unix seconds
    options: Options

    # The last update.
    digest: int
    gap_slots: int
    overlap_slots: int
    recent_occupied: bytes  # its last RECENT_SLOTS counts, a byte each
    recent_collided: bytes
    occupied_share: float
    advised: Advised | None  # if advice was asked for

    # These hold only under the weights named by `model`.
    model: str
    seen_slots: int
    congestion_probability: float
    expected_shares: bytes  # float32 knots of the occupied share, to score against what arrives
    memory: bytes  # the predictor's state, little-endian float32
