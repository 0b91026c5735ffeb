"""The checks and timings of `cork-rig check`."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

from cork_device.acquisition.camera_source import NullPins, warm_up_capture_kernels
from cork_device.alerts import Alerts
from cork_device.calibration.file_format import GRID_COLUMNS
from cork_device.calibration.flat_field import UNITY_GAINS, FlatField, compute_cell_intensity
from cork_device.clock import Clock
from cork_device.config import Settings
from cork_device.hardware.camera import open_cameras
from cork_device.hardware.gpio import PiPins
from cork_device.hardware.interfaces import NS_PER_MS, CameraControls, CameraDriver, Pins
from cork_device.storage.active_product import TFLITE_RUNTIMES, VerifiedModel, verify_model
from cork_device.storage.blob_store import BlobStore
from cork_device.storage.database import WritableLog
from cork_device.storage.product_rules import create_default_product
from cork_device.storage.recorder import Recorder
from cork_shared import vision
from cork_shared.core.errors import CorkError, RigError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.events.from_result import SceneRecords
from cork_shared.events.schema import HeadRecord, Piece, format_event_id
from cork_shared.feature_registry import ROBUST
from cork_shared.pipeline import measure_piece
from cork_shared.protocol.connections import PortBusyError, open_connection
from cork_shared.protocol.inventory import find_product
from cork_shared.testcard import draw_test_card
from cork_shared.types import Frame
from cork_shared.warm_up import (
    PHOTO_FEATURE_SETS,
    make_head_pair,
    warm_up_normalization,
    warm_up_pieces,
    warm_up_trays,
)

ROUND_COUNT = 21
MIN_FREE_MB = 200
BUTTON_TIMEOUT_S = 15
# The exposure is long enough to detect the lamp on a matte black background.
_LIGHT_TEST_CONTROLS = CameraControls(exposure_us=20_000, gain=2_000)
_STOP_RIG_ADVICE = "stop the rig first, with 'sudo systemctl stop corkgrade'"


class StepTimer:
    """Times each step on the test card at the camera's `size`, (width, height) in pixels.

    If `state_directory` is None, the rig's own files are not opened.
    """

    def __init__(self, size: tuple[int, int], state_directory: Path | None) -> None:
        card = Image.fromarray(draw_test_card())
        width, height = size
        crop_box = 0, 0, card.width, card.width * height // width
        self._frame: Frame = np.array(card.resize(size, Image.Resampling.NEAREST, crop_box))
        self._size, self._state_directory = f"{width}x{height}", state_directory
        self._model = _load_active_model(state_directory) if state_directory else None
        self._feature_config = (
            self._model.model.feature_config if self._model else FeatureConfig(ROBUST.name)
        )

    def time_flat_field(self) -> str:
        field = FlatField(UNITY_GAINS)
        return f"{_time_step(lambda: field.apply(self._frame))} at {self._size}"

    def time_head(self) -> str:
        features = self._feature_config.feature_set
        return f"{_time_step(lambda: vision.measure(self._frame, features))}, {features} features"

    def time_piece(self) -> str:
        frames, model = make_head_pair(self._frame), self._model
        if model:
            return f"{_time_step(lambda: model.grader.grade(frames))}, model {model.facts.model_id}"
        timing = _time_step(lambda: measure_piece(frames, self._feature_config))
        return f"{timing}, short of a model's decision"

    def time_log_write(self) -> str:
        """Time writes to a temporary log on the same disk as the rig's."""
        heads = measure_piece(make_head_pair(self._frame), self._feature_config)
        head_records = tuple(HeadRecord(tuple(head.circle), head.values) for head in heads)
        with (
            tempfile.TemporaryDirectory(dir=self._state_directory) as directory,
            closing(WritableLog(Path(directory, "log.sqlite"), Clock())) as log,
        ):
            recorder = Recorder(log, create_default_product().definition)
            piece = Piece(format_event_id(log.session_id, 0), "graded", heads=head_records)
            records = SceneRecords(None, (piece,))
            timing = _time_step(lambda: recorder.add_scene(records, [()]))
            return f"{timing} in {Path(directory).parent}"


def check_kernels() -> str:
    """Compile or load every kernel that the rig uses."""
    warm_up_capture_kernels()
    warm_up_pieces(*PHOTO_FEATURE_SETS)
    for name in PHOTO_FEATURE_SETS:
        warm_up_normalization(name)
    warm_up_trays()
    return "compiled for the feature sets " + " and ".join(PHOTO_FEATURE_SETS)


def check_interpreter() -> str:
    """Return the name of the installed TFLite runtime, which a model's self-test exercises."""
    for name in TFLITE_RUNTIMES:
        try:
            import_module(f"{name}.interpreter")
        except ImportError:
            continue
        return name
    raise CorkError("no interpreter is installed; run the installer again")


def check_storage(directory: Path, settings: Settings) -> str:
    try:
        with tempfile.TemporaryFile(dir=directory):
            free_mb = shutil.disk_usage(directory).free // 1_000_000
    except OSError as error:
        raise CorkError(
            f"{directory}: {error.strerror}; check --state, and run this as the rig's own user: "
            "sudo -u corkgrade cork-rig check"
        ) from None
    if free_mb < MIN_FREE_MB:
        raise CorkError(f"only {free_mb} MB is free; run 'cork pull', or fit a larger card")
    return f"{free_mb} MB free in {directory}, of which the log may take {settings.storage.max_mb}"


def check_link(settings: Settings) -> str:
    port, baud = settings.link.port, settings.link.baud
    if port is None:
        raise CorkError('no port is set; add port = "/dev/ttyAMA0" under [link] in rig.toml')
    try:
        open_connection(port, baud).close()
    except PortBusyError:
        raise CorkError(f"{port} is busy; {_STOP_RIG_ADVICE}") from None
    except RigError as error:
        raise CorkError(f"{error} (the Pi's own port appears after a reboot)") from None
    return f"{port} at {baud} baud"


class HardwareCheck:
    """The checks that need hardware, which stays open until `exit_stack` closes."""

    def __init__(self, settings: Settings, exit_stack: ExitStack) -> None:
        self._settings, self._exit_stack = settings, exit_stack
        self.wiring = settings.pins
        self._pins: Pins = NullPins()
        self._cameras: list[CameraDriver] = []

    def open_pins(self) -> str:
        self._pins = PiPins(self._settings)
        self._exit_stack.callback(self._pins.close)
        return (
            f"{len(self.wiring.get_outputs())} outputs and {len(self.wiring.get_inputs())} inputs"
        )

    def open_cameras(self) -> str:
        self._cameras = open_cameras(self._settings.camera)
        for camera in self._cameras:
            self._exit_stack.callback(camera.close)
        self._measure_brightness(time.monotonic_ns())
        return "; ".join(camera.sensor.identity for camera in self._cameras)

    def check_light(self) -> str:
        lit = self._measure_brightness(self._pins.set_light(True) + 50 * NS_PER_MS)
        dark = self._measure_brightness(self._pins.set_light(False) + 50 * NS_PER_MS)
        if any(on <= 2 * off for on, off in zip(lit, dark, strict=True)):
            raise CorkError(
                "switching the lamp hardly changes the picture; seat a piece, close the shroud, "
                "and check the lamp's supply and its MOSFET"
            )
        return "the camera sees the lamp go on and off"

    def check_capture(self) -> str:
        """Time a capture, from the request to a frame that was wholly exposed after it."""
        return _time_step(lambda: self._capture_frames(time.monotonic_ns()))

    def pulse_output(self, output: str) -> None:
        signals = self._settings.signals
        self._pins.queue_pulse(output, signals.pulse_ms, signals.gap_ms)
        time.sleep(2 * (signals.pulse_ms + signals.gap_ms) / 1000)

    def check_button(self, name: str) -> str:
        deadline = time.monotonic() + BUTTON_TIMEOUT_S
        while time.monotonic() < deadline:
            if pressed := [button for button, _ in self._pins.read_presses()]:
                if name not in pressed:
                    raise CorkError(f"that was {pressed[0]}; swap the two buttons' wires")
                return "pressed"
            time.sleep(0.02)
        raise CorkError("no press was seen; wire a normally open button from this pin to ground")

    def _measure_brightness(self, after_ns: int) -> list[int]:
        return [
            int(compute_cell_intensity(frame, GRID_COLUMNS).sum())
            for frame in self._capture_frames(after_ns)
        ]

    def _capture_frames(self, after_ns: int) -> list[Frame]:
        return [camera.capture(_LIGHT_TEST_CONTROLS, after_ns) for camera in self._cameras]


def _time_step(step: Callable[[], object]) -> str:
    """Return the median and maximum duration of `step` as text, after one warm-up call."""
    step()
    durations_ms = []
    for _ in range(ROUND_COUNT):
        start_s = time.perf_counter()
        step()
        durations_ms.append(1000 * (time.perf_counter() - start_s))
    median_ms, max_ms = statistics.median(durations_ms), max(durations_ms)
    return f"{median_ms:.1f} ms (the slowest of {ROUND_COUNT}: {max_ms:.1f})"


def _load_active_model(state_directory: Path) -> VerifiedModel | None:
    store = BlobStore(state_directory, Alerts(state_directory))
    with suppress(CorkError):
        if inventory := store.load():
            model = find_product(inventory.products, inventory.current).model
            if model and (blob := store.get(model.file)):
                return verify_model(blob)
    return None
