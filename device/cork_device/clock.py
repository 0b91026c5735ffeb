"""Wall-clock time on a machine without a real-time clock, untrusted until a laptop sets it."""

import time
from collections.abc import Callable


class Clock:
    """Monotonic time plus an offset, so one shift corrects every timestamp since the start."""

    def __init__(
        self,
        monotonic: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> None:
        self.monotonic = monotonic
        self._offset_ms = round((wall_clock() - monotonic()) * 1000)
        self.is_trusted = False

    def get_time_ms(self) -> int:
        return self._offset_ms + round(self.monotonic() * 1000)

    def set_time(self, time_ms: int) -> int:
        """Set the clock to `time_ms` since the Unix epoch, and return the shift in milliseconds."""
        shift_ms = time_ms - self.get_time_ms()
        self._offset_ms += shift_ms
        self.is_trusted = True
        return shift_ms
