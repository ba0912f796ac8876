"""Unix time that a brief step of the wall clock does not move."""

import time

_STEP_S = 1  # anything less is drift, and is followed at once
_SETTLES_S = 300
_TICKS = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # these go on while a laptop sleeps


class SteadyClock:
    def __init__(self) -> None:
        self._agreed_at = time.clock_gettime(_TICKS)
        self._offset_s = time.time() - self._agreed_at

    def now(self) -> float:
        """Runs on through a step, and takes the new time only once that has lasted."""
        ticks = time.clock_gettime(_TICKS)
        offset_s = time.time() - ticks
        if abs(offset_s - self._offset_s) < _STEP_S or ticks - self._agreed_at > _SETTLES_S:
            self._offset_s, self._agreed_at = offset_s, ticks
        return ticks + self._offset_s


_clock = SteadyClock()


def now() -> float:
    return _clock.now()


def surely_past() -> float:
    """What has expired by this time has expired whichever clock is right."""
    return min(_clock.now(), time.time())
