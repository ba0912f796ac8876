"""Opens a stored cell, of any format and under any weights, as a row for the model being served."""

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from service.rach.cell import HEAD, Options, cell_type


class _Format1(msgspec.Struct, array_like=True):
    next_slot: int
    updated_at: float
    # As far as `resolution_slots`; then the coverage and the barring, or None for either.
    options: tuple[int, float, bool, int, int, int, float | None, tuple[float, float, float] | None]
    digest: int
    gap_slots: int
    overlap_slots: int
    recent_occupied: bytes
    recent_collided: bytes
    occupied_share: float
    advised: tuple[float, float] | None
    model: str
    seen_slots: int
    congestion_probability: float
    expected_shares: bytes
    memory: bytes


def _from_format_1(payload: bytes) -> bytes:
    old = msgspec.msgpack.decode(payload, type=_Format1)
    coverage, barring = old.options[6:]
    options = Options(*old.options[:6], coverage or 0, *(barring or (1, 0, 0)))
    advised_probability, barred_s = old.advised or (0, 0)
    fields = msgspec.structs.asdict(old) | options._asdict()
    fields |= {"advised_probability": advised_probability, "barred_s": barred_s, "recent": 0}
    fields |= {"model": model_hash(old.model), "recent_slots": len(old.recent_collided)}
    head = np.array(tuple(fields[name] for name in HEAD.names or ()), HEAD)
    occupied, collided = np.frombuffer(old.recent_occupied + old.recent_collided, "u1").reshape(
        2, -1
    )
    head["recent"][:, : len(collided)] = occupied - collided, collided
    return head.tobytes() + old.expected_shares + old.memory


def model_hash(fingerprint: str) -> int:
    return xxh3_64_intdigest(fingerprint.encode())


class Snapshots:
    def __init__(self, fingerprint: str, state_floats: int) -> None:
        self.model = np.uint64(model_hash(fingerprint))
        self.dtype = cell_type(state_floats)
        self._model_bytes = self.model.astype("<u8").tobytes()
        self._model_at = self.dtype.fields["model"][1]  # type: ignore[index]
        self._decoder = msgspec.msgpack.Decoder(bytes)

    def open(self, payload: bytes, format_version: int) -> bytes:
        """Raises ValueError if it cannot be read."""
        row = _from_format_1(payload) if format_version == 1 else self._decoder.decode(payload)
        if row.startswith(self._model_bytes, self._model_at):
            if len(row) != self.dtype.itemsize:
                raise ValueError("the memory is not the size that its model needs")
            return row
        # Other weights' memory is no use here, and must not pass for theirs if it is written back.
        head = np.frombuffer(row, HEAD, 1).copy()
        head["model"] = 0
        return head.tobytes().ljust(self.dtype.itemsize, b"\0")
