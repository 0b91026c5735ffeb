"""The picamera2 driver, with every scene-adaptive algorithm disabled, and its gamma curve."""

import json
import logging
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

import numpy as np

from cork_device.config import CameraSettings
from cork_device.hardware.interfaces import (
    MILLI_ONE,
    CameraControls,
    CameraDriver,
    HardwareError,
    SensorInfo,
)
from cork_shared.core.message import Message
from cork_shared.types import Frame

LINEAR_MAX = 65_535

# With a pure power law, unlike sRGB, a change of illumination is a gain on the pixels, to which
# the robust features are invariant. The 33 knots are those at which a Pi 4 samples a curve.
GAMMA = 2.2
_LINEAR_KNOTS = (
    *range(0, 16_384, 1024),
    *range(16_384, 32_768, 2048),
    *range(32_768, LINEAR_MAX, 4096),
    LINEAR_MAX,
)
_ENCODED_KNOTS = tuple(
    round(LINEAR_MAX * (knot / LINEAR_MAX) ** (1 / GAMMA)) for knot in _LINEAR_KNOTS
)
GAMMA_CURVE = [
    level for point in zip(_LINEAR_KNOTS, _ENCODED_KNOTS, strict=True) for level in point
]


def _invert_gamma_curve() -> np.ndarray:
    """Return the linear intensity of each of the 256 gray levels, by interpolation."""
    linear, encoded = np.array(_LINEAR_KNOTS, np.int64), np.array(_ENCODED_KNOTS, np.int64)
    levels_16bit = np.arange(256, dtype=np.int64) * 257
    segment = np.searchsorted(encoded[1:], levels_16bit)
    rise, run = np.diff(linear)[segment], np.diff(encoded)[segment]
    return np.array(
        linear[segment] + ((levels_16bit - encoded[segment]) * rise + run // 2) // run, np.int64
    )


# Lookup tables from a gray level to 16-bit linear intensity, and back to the nearest gray level.
GRAY_TO_LINEAR = _invert_gamma_curve()
LINEAR_TO_GRAY = np.searchsorted(
    (GRAY_TO_LINEAR[:-1] + GRAY_TO_LINEAR[1:]) // 2, np.arange(LINEAR_MAX + 1)
).astype(np.uint8)


FRAME_DURATION_US = 33_333
# The slowest of the official sensors sends ten full frames a second.
FULL_FRAME_DURATION_US = 100_000
# libcamera stamps a new lens position on about three frames that were exposed before it moved.
LENS_LAG_FRAMES = 4
DEFAULT_LENS_RANGE = (0.0, 15.0)
# The rows of libcamera's lens shading table, by its length: 16x12 on a Pi 4, 32x32 on a Pi 5.
_SHADING_ROW_COUNTS = {192: 12, 1024: 32}
LISTING_TIMEOUT_S = 30
LIST_CAMERAS_SCRIPT = (
    "import json, picamera2; print(json.dumps([[c['Model'], c['Id']] "
    "for c in picamera2.Picamera2.global_camera_info()]))"
)
# What picamera2 and libcamera raise for a camera that is missing, busy or of an unknown kind.
_OPEN_ERRORS = (ImportError, RuntimeError, OSError, LookupError, ValueError)
# The sensor rounds each control to its own steps, so a frame's metadata may differ by this much.
_EXPOSURE_TOLERANCE_US, _EXPOSURE_TOLERANCE_DIVISOR = 50, 200
_GAIN_TOLERANCE_FRACTION = 0.07
_COLOR_GAIN_TOLERANCE = 0.005
_LENS_TOLERANCE_DIOPTERS = 0.03

logger = logging.getLogger(__name__)


def open_cameras(settings: CameraSettings) -> list[CameraDriver]:
    """Return `settings.count` started cameras, or raise `HardwareError`.

    The call may be retried after an error. libcamera keeps the first tuning that it is given.
    """
    model = _detect_sensor_model(settings.count)
    with ExitStack() as cleanup:
        cameras: list[CameraDriver] = []
        try:
            tuning = _load_fixed_tuning(model)
            for index in range(settings.count):
                cameras.append(PiCamera(index, tuning, settings))
                cleanup.callback(cameras[-1].close)
        except _OPEN_ERRORS as error:
            raise _make_open_error(error) from error
        cleanup.pop_all()
    return cameras


def _detect_sensor_model(count: int) -> str:
    """Return the sensor model of the first `count` cameras.

    Listing cameras starts libcamera with its stock tuning, so a subprocess lists them.
    """
    command = [sys.executable, "-c", LIST_CAMERAS_SCRIPT]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=LISTING_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise HardwareError(_make_timeout_message()) from None
    if listing.returncode:
        raise HardwareError(
            Message(
                "the camera's software does not load ({cause}); run the installer again",
                cause=listing.stderr.strip().rpartition("\n")[2],
            )
        )
    # picamera2 numbers USB cameras last. They have no tuning, so they cannot be fixed.
    camera_info = json.loads(listing.stdout.splitlines()[-1])
    models: list[str] = [model for model, path in camera_info if "/usb" not in path][:count]
    if len(models) < count:
        raise HardwareError(
            Message(
                "Pi cameras found: {found} of {count}; switch off, seat the ribbon cable "
                "at both ends, and switch on again",
                found=len(models),
                count=count,
            )
        )
    if len(set(models)) > 1:
        raise HardwareError(Message("the two cameras differ; fit two of the same model"))
    return models[0]


def _load_fixed_tuning(model: str) -> dict[str, Any]:
    """Return the stock tuning of `model`, without its adaptive contrast and lens shading."""
    from picamera2 import Picamera2

    tuning: dict[str, Any] = Picamera2.load_tuning_file(f"{model}.json")
    for algorithm in tuning["algorithms"]:
        if "rpi.contrast" in algorithm:
            algorithm["rpi.contrast"].update(ce_enable=0, gamma_curve=GAMMA_CURVE)
        if "rpi.alsc" in algorithm:
            algorithm["rpi.alsc"].update(n_iter=0)
    return tuning


def _get_algorithm(tuning: dict[str, Any], name: str) -> dict[str, Any]:
    return next((algorithm[name] for algorithm in tuning["algorithms"] if name in algorithm), {})


def _compute_residual_shading(tuning: dict[str, Any]) -> tuple[tuple[int, ...], ...]:
    """Return `SensorInfo.shading`. libcamera applies only `luminance_strength` of its table.

    The strength itself stays as it is, because stored flat fields were measured through it.
    """
    shading = _get_algorithm(tuning, "rpi.alsc")
    table = np.array(shading.get("luminance_lut", [1.0]))
    applied = 1 + (table - 1) * shading.get("luminance_strength", 1.0)
    gains = np.rint(MILLI_ONE * table / applied).astype(int)
    return tuple(map(tuple, gains.reshape(_SHADING_ROW_COUNTS.get(len(gains), 1), -1).tolist()))


def _get_lens_range(tuning: dict[str, Any]) -> tuple[float, float]:
    """Return the lens range in diopters, from the tuning's map.

    Older versions of libcamera report up to 32 diopters, but stop the lens where the map ends.
    """
    diopters = _get_algorithm(tuning, "rpi.af").get("map", ())[::2] or DEFAULT_LENS_RANGE
    return diopters[0], diopters[-1]


def _make_open_error(error: Exception) -> HardwareError:
    return HardwareError(
        Message(
            "the camera cannot be opened ({cause}); stop any other program that uses it, "
            "then restart the rig",
            cause=str(error.__cause__ or error),
        )
    )


def _make_timeout_message() -> Message:
    return Message(
        "the camera sends no pictures; if this comes back, switch off and seat or replace "
        "its ribbon cable"
    )


class PiCamera:
    """The `CameraDriver` of a Raspberry Pi camera."""

    def __init__(self, index: int, tuning: dict[str, Any], settings: CameraSettings) -> None:
        from picamera2 import Picamera2
        from picamera2.allocators import PersistentAllocator

        self._timeout_s, self._default_size = settings.timeout_s, settings.pixels
        self._lens_range = _get_lens_range(tuning)
        self._shading = _compute_residual_shading(tuning)
        # Each mode keeps its buffers, because allocating them again fragments the CMA heap.
        self._camera = Picamera2(index, tuning=tuning, allocator=PersistentAllocator())
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            self._start(full=False)
            cleanup.pop_all()

    def set_full_resolution(self, enabled: bool) -> None:
        if enabled != self._is_full_resolution:
            try:
                self._camera.stop()
                self._start(enabled)
            except _OPEN_ERRORS as error:
                raise _make_open_error(error) from error

    def _start(self, full: bool) -> None:
        from libcamera import ColorSpace

        camera = self._camera
        width, height = camera.sensor_resolution
        size = (width, height) if full else self._default_size
        self._is_full_resolution, self._frame_duration_us = (
            full,
            FULL_FRAME_DURATION_US if full else FRAME_DURATION_US,
        )
        self._settled_lens_position: float | None = None
        fixed_controls = {
            "NoiseReductionMode": 0,
            "Sharpness": 0.0,
            "AwbEnable": False,
            "AfMode": 0,
        }
        configuration = camera.create_preview_configuration(
            # "BGR888" is red, green, blue in memory.
            main={"size": size, "format": "BGR888"},
            # The binned mode sees the whole sensor; smaller ones crop.
            sensor={"output_size": size if full else (width // 2, height // 2)},
            # A full frame takes 36 MB.
            buffer_count=2 if full else 4,
            colour_space=ColorSpace.Sycc(),
            controls=self._filter_supported(
                fixed_controls | {"FrameDurationLimits": (self._frame_duration_us,) * 2}
            )
            | self._to_libcamera_controls(CameraControls()),
            display=None,
            # The key of the allocator's buffers.
            use_case="trays" if full else "pieces",
        )
        camera.configure(configuration)
        mode = camera.camera_configuration()["sensor"]
        self.sensor = SensorInfo(
            "{} {}x{}, {} bits, to {}x{}".format(
                camera.camera_properties["Model"], *mode["output_size"], mode["bit_depth"], *size
            ),
            self._get_limits("AnalogueGain"),
            self._get_limits("LensPosition") if "LensPosition" in camera.camera_controls else None,
            self._shading,
        )
        camera.start()
        logger.debug("started camera: %s", self.sensor)

    def capture(self, controls: CameraControls, after_ns: int) -> Frame:
        requested = self._to_libcamera_controls(controls)
        lens = requested.get("LensPosition")
        stale_count = 0 if lens == self._settled_lens_position else LENS_LAG_FRAMES
        deadline = time.monotonic() + self._timeout_s * self._frame_duration_us / FRAME_DURATION_US
        while (remaining_s := deadline - time.monotonic()) > 0:
            # Repeated, because picamera2's own thread can drop controls while it sends them.
            self._camera.set_controls(requested)
            try:
                request = self._camera.capture_request(wait=remaining_s, flush=after_ns)
            except TimeoutError:
                break
            try:
                if (
                    _matches_controls(requested, request.get_metadata())
                    and (stale_count := stale_count - 1) < 0
                ):
                    self._settled_lens_position = lens
                    frame: Frame = request.make_array("main")
                    return frame
            finally:
                request.release()
        raise HardwareError(_make_timeout_message())

    def close(self) -> None:
        # A capture that timed out is still queued, and close() would block on it forever.
        self._camera.cancel_all_and_flush()
        self._camera.close()

    def _to_libcamera_controls(self, controls: CameraControls) -> dict[str, Any]:
        values = {
            "ExposureTime": controls.exposure_us,
            "AnalogueGain": self._clamp_control("AnalogueGain", controls.gain),
            "ColourGains": (controls.red_gain / MILLI_ONE, controls.blue_gain / MILLI_ONE),
        }
        if "LensPosition" in self._camera.camera_controls:
            values["LensPosition"] = self._clamp_control("LensPosition", controls.lens)
        return self._filter_supported(values)

    def _filter_supported(self, values: dict[str, Any]) -> dict[str, Any]:
        supported = self._camera.camera_controls
        return {name: value for name, value in values.items() if name in supported}

    def _get_limits(self, control: str) -> tuple[int, int]:
        minimum, maximum, _ = self._camera.camera_controls[control]
        if control == "LensPosition":
            minimum, maximum = max(minimum, self._lens_range[0]), min(maximum, self._lens_range[1])
        return round(minimum * MILLI_ONE), round(maximum * MILLI_ONE)

    def _clamp_control(self, control: str, value: int) -> float:
        minimum, maximum = self._get_limits(control)
        return min(max(value, minimum), maximum) / MILLI_ONE


def _matches_controls(requested: dict[str, Any], metadata: dict[str, Any]) -> bool:
    """Return whether `metadata` shows the `requested` controls, which apply some frames late."""
    exposure_us, gain = requested["ExposureTime"], requested["AnalogueGain"]
    color_gains = zip(
        requested.get("ColourGains", ()), metadata.get("ColourGains", ()), strict=False
    )
    lens = requested.get("LensPosition", 0)
    return bool(
        abs(metadata["ExposureTime"] - exposure_us)
        <= max(_EXPOSURE_TOLERANCE_US, exposure_us // _EXPOSURE_TOLERANCE_DIVISOR)
        and abs(metadata["AnalogueGain"] - gain) <= _GAIN_TOLERANCE_FRACTION * gain
        and all(abs(expected - actual) <= _COLOR_GAIN_TOLERANCE for expected, actual in color_gains)
        and abs(metadata.get("LensPosition", lens) - lens) <= _LENS_TOLERANCE_DIOPTERS
    )
