"""The interfaces of a camera driver and of the GPIO pins."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, Protocol

from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.types import Frame

# Returns nanoseconds on the monotonic clock, which also stamps the sensor's frames.
Clock = Callable[[], int]
NS_PER_MS = 1_000_000
NS_PER_S = 1_000 * NS_PER_MS

# The fixed-point value of 1.0 for gains and lens positions, which are in thousandths.
MILLI_ONE = 1000

OutputLevel = Literal["on", "off", "blink"]


class HardwareError(CorkError):
    """A camera or the pins failed. `message` tells the operator the cause and the fix."""

    def __init__(self, message: Message) -> None:
        super().__init__(str(message))
        self.message = message


@dataclass(frozen=True)
class CameraControls:
    """The fixed values that replace a camera's automatic controls. Gains are in thousandths.

    The field names are part of the calibration file format.
    """

    exposure_us: int = 5_000
    gain: int = MILLI_ONE
    red_gain: int = 2 * MILLI_ONE
    blue_gain: int = 2 * MILLI_ONE
    # The lens position in thousandths of a diopter. A lens without a motor ignores it.
    lens: int = 8 * MILLI_ONE


@dataclass(frozen=True)
class SensorInfo:
    # The sensor model, its mode and the frame size. A calibration is valid for one identity.
    identity: str
    # (min, max) in thousandths. The lens range is None for a lens without a motor.
    gain_range: tuple[int, int]
    lens_range: tuple[int, int] | None
    # The gains, in thousandths, that remove the lens shading which the camera's own correction
    # leaves: rows of equal cells that cover the whole sensor.
    shading: tuple[tuple[int, ...], ...] = field(default=((MILLI_ONE,),), repr=False)


class CameraDriver(Protocol):
    sensor: SensorInfo

    def capture(self, controls: CameraControls, after_ns: int) -> Frame:
        """Return a new RGB frame, exposed with `controls` and entirely after `after_ns`.

        Raises `HardwareError` on a timeout, after which the camera is unusable.
        """

    def set_full_resolution(self, enabled: bool) -> None:
        """Select the sensor's full resolution, for trays, or else the frame size in rig.toml.

        It updates `sensor`, and may raise `HardwareError`.
        """

    def close(self) -> None: ...


class Pins(Protocol):
    """The GPIO pins, addressed by their names in rig.toml. An unwired pin is ignored."""

    def set_light(self, on: bool) -> int:
        """Switch the ring light, and return the time in nanoseconds at which its pin changed."""

    def set_lamp(self, lamp: str, level: OutputLevel) -> None: ...

    def queue_pulse(self, output: str, length_ms: int, gap_ms: int) -> None:
        """Queue a pulse without blocking.

        Results and beeps have one queue each, and never overlap within it.
        """

    def read_presses(self) -> list[tuple[str, int]]:
        """Return (button, time in ns) for each press since the last call.

        Raises `HardwareError`.
        """

    def clear_outputs(self) -> None:
        """Drive every output low, and discard the queued pulses."""

    def close(self) -> None: ...
