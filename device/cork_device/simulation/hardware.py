"""A simulated camera and pins, and a bench that runs the real `CameraSource` on them."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cork_device.acquisition.camera_source import CameraSource
from cork_device.acquisition.source import Capture
from cork_device.config import Settings
from cork_device.hardware.camera import GAMMA_CURVE
from cork_device.hardware.interfaces import (
    MILLI_ONE,
    NS_PER_MS,
    CameraControls,
    Clock,
    HardwareError,
    OutputLevel,
    SensorInfo,
)
from cork_device.simulation.optics import (
    BACKGROUND_GRAY,
    PAPER_GRAY,
    STAND_OPTICS,
    Optics,
    compute_lens_shading,
    make_blank_scene,
    overlay_paper,
)
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.protocol.status import get_calibration_steps
from cork_shared.types import Frame

_MAX_RECORDED_PULSES = 100
DIAMETER_UM = 24_000
_FRAME_NS, _POLL_NS = 33 * NS_PER_MS, 5 * NS_PER_MS


class SimulatedPins:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.lamps: dict[str, OutputLevel] = {}
        self.pulses: deque[tuple[str, int]] = deque(maxlen=_MAX_RECORDED_PULSES)
        self._presses: list[tuple[str, int]] = []

    def press(self, button: str = "trigger") -> None:
        self._presses.append((button, self._clock()))

    def set_light(self, on: bool) -> int:
        self.set_lamp("light", "on" if on else "off")
        return self._clock()

    def set_lamp(self, lamp: str, level: OutputLevel) -> None:
        self.lamps[lamp] = level

    def queue_pulse(self, output: str, length_ms: int, gap_ms: int) -> None:
        self.pulses.append((output, length_ms))

    def read_presses(self) -> list[tuple[str, int]]:
        presses, self._presses = self._presses, []
        return presses

    def clear_outputs(self) -> None:
        self.lamps.clear()
        self.pulses.clear()

    def close(self) -> None:
        self.clear_outputs()


class SimulatedCamera:
    def __init__(
        self, pins: SimulatedPins, has_lens_motor: bool, wait_for_frame: Callable[[int], None]
    ) -> None:
        self._pins, self._wait_for_frame = pins, wait_for_frame
        self.sensor = SensorInfo(
            "simulated",
            (MILLI_ONE, 16 * MILLI_ONE),
            (0, 15 * MILLI_ONE) if has_lens_motor else None,
        )
        self.scene, self.optics = make_blank_scene(BACKGROUND_GRAY), Optics()
        self.stalled = self.closed = False
        self._cached_frame: tuple[Frame, object, Frame] | None = None

    def capture(self, controls: CameraControls, after_ns: int) -> Frame:
        if self.stalled:
            raise HardwareError(Message("the simulated camera sends no pictures"))
        self._wait_for_frame(after_ns)
        is_lit = self._pins.lamps.get("light") == "on"
        cache_key = controls, is_lit, self.optics
        if (
            not self._cached_frame
            or self._cached_frame[0] is not self.scene
            or self._cached_frame[1] != cache_key
        ):
            self._cached_frame = None
            frame = self.optics.render_frame(
                self.scene,
                is_lit,
                controls.exposure_us,
                controls.gain / MILLI_ONE,
                (controls.red_gain / MILLI_ONE, controls.blue_gain / MILLI_ONE),
                controls.lens / MILLI_ONE if self.sensor.lens_range else None,
                GAMMA_CURVE,
            )
            self._cached_frame = self.scene, cache_key, frame
        return self._cached_frame[2].copy()

    def set_full_resolution(self, enabled: bool) -> None:
        """Move the camera to the tray stand, or back. A frame always has the size of its scene."""
        identity = "simulated, full" if enabled else "simulated"
        if identity != self.sensor.identity:
            self.optics = STAND_OPTICS if enabled else Optics()
            shading = compute_lens_shading(self.optics.vignetting)
            self.sensor = replace(self.sensor, identity=identity, shading=shading)

    def close(self) -> None:
        self.closed = True


def make_calibration_scene(step: str, cork: Frame, in_trays: bool = False) -> Frame:
    """Return the scene that `step` needs: white paper, or `cork`, which is a piece or a tray."""
    if step not in ("exposure", "flat_field"):
        return cork
    return overlay_paper(cork) if in_trays else make_blank_scene(PAPER_GRAY, cork.shape[1::-1])


class SimulatedBench:
    """The real `CameraSource` on simulated hardware, with a virtual clock."""

    def __init__(
        self,
        calibration: bytes | None = None,
        settings: Settings | None = None,
        camera_count: int = 1,
        has_lens_motor: bool = False,
        in_trays: bool = False,
    ) -> None:
        self.now_ns, self._in_trays = 0, in_trays
        self.pins = SimulatedPins(self._get_time_ns)
        self.cameras = [
            SimulatedCamera(self.pins, has_lens_motor, self._wait_for_frame)
            for _ in range(camera_count)
        ]
        self.source = CameraSource(
            self.cameras, self.pins, settings or Settings(), self._get_time_ns
        )
        self.source.select_product(DIAMETER_UM, calibration, in_trays)
        self.source.set_ready(True)

    def set_scenes(self, *scenes: Frame) -> None:
        """Set one scene for each camera, or one scene for all."""
        for camera, scene in zip(self.cameras, scenes * 2, strict=False):
            camera.scene = scene

    def set_optics(self, **optics: Any) -> None:
        for camera in self.cameras:
            camera.optics = replace(camera.optics, **optics)

    def run_for(self, duration_ms: int) -> list[Capture]:
        """Poll for `duration_ms` of virtual time, and return the captures."""
        deadline_ns = self.now_ns + duration_ms * NS_PER_MS
        captures: list[Capture] = []
        while self.now_ns < deadline_ns:
            captures += filter(None, [self.source.poll()])
            self.now_ns += _POLL_NS
        return captures

    def press(self, *scenes: Frame, button: str = "trigger") -> Capture | None:
        """Set `scenes`, press `button`, and return the result of one poll."""
        self.set_scenes(*scenes)
        self.pins.press(button)
        return self.source.poll()

    def feed_piece(self, first: Frame, second: Frame) -> Capture | None:
        """Press once for each head, and return the capture."""
        self.press(first)
        capture = self.press(second)
        # Mark detection is deferred to the next poll.
        self.source.poll()
        return capture

    def calibrate(self, *corks: Frame, diameter_um: int = DIAMETER_UM) -> bytes | None:
        """Run every calibration step, select the result, and return its encoded file."""
        for step in get_calibration_steps(self._in_trays):
            self.set_scenes(
                *(make_calibration_scene(step.name, cork, self._in_trays) for cork in corks)
            )
            reply = self.source.calibrate(step.name, diameter_um if step.asks_diameter else None)
            if not reply.done:
                raise InputRejectedError(reply.advice)
        self.source.select_product(DIAMETER_UM, reply.calibration, self._in_trays)
        return reply.calibration

    def get_lit_lamps(self) -> set[str]:
        return {lamp for lamp, level in self.pins.lamps.items() if level != "off"} - {"light"}

    def format_warnings(self) -> str:
        return " ".join(map(str, self.source.get_state().warnings))

    def _get_time_ns(self) -> int:
        return self.now_ns

    def _wait_for_frame(self, until_ns: int) -> None:
        self.now_ns = max(self.now_ns, until_ns) + _FRAME_NS
