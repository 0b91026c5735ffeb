"""The real `cork-rig run`, fed with frames from memory, with a stopwatch on each piece.

python -m tools.benchmarks.rig_timed {frames,bench} PHOTOS RUN-OPTIONS...

It takes pieces from when it has read a number on stdin, and prints that many timings.
"""

import json
import random
import sqlite3
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from itertools import chain, cycle
from typing import Any

from cork_device.acquisition import camera_source
from cork_device.acquisition.camera_source import CameraSource, NullPins, warm_up_capture_kernels
from cork_device.acquisition.replay_source import ReplaySource
from cork_device.acquisition.source import Capture
from cork_device.calibration import file_format
from cork_device.calibration.flat_field import UNITY_GAINS, measure_face_gray
from cork_device.calibration.illumination import measure_background
from cork_device.cli.commands import cork_rig, tune_process
from cork_device.config import Settings, SignalSettings, SizeSettings
from cork_device.hardware.interfaces import MILLI_ONE, CameraControls, SensorInfo
from cork_shared import vision
from cork_shared.events.schema import Status
from cork_shared.photos.discovery import find_pieces, read_frames
from cork_shared.types import Frame

PRELOADED_PIECE_COUNT = 14
# Between two heads. It varies, so that no request of the panel keeps in step with the pieces.
PAUSE_RANGE_S = 0.02, 0.06


class Stopwatch:
    """From the last frame's arrival to the result's signal, less the commits in between."""

    def __init__(self) -> None:
        self.target_count = 0
        self._timings: list[tuple[float, float]] = []
        self._next_head_s = self._start_s = self._sync_s = 0.0
        self._rng = random.Random(1)

    def is_head_due(self) -> bool:
        if len(self._timings) >= self.target_count or time.perf_counter() < self._next_head_s:
            return False
        self._next_head_s = time.perf_counter() + self._rng.uniform(*PAUSE_RANGE_S)
        return True

    def start(self) -> None:
        self._start_s, self._sync_s = time.perf_counter(), 0.0

    def exclude_time(self, seconds: float) -> None:
        self._sync_s += seconds

    def stop(self, outcome: Status) -> None:
        seconds = time.perf_counter() - self._start_s
        if outcome != "refused":
            self._timings.append((seconds - self._sync_s, self._sync_s))
            if len(self._timings) == self.target_count:
                print(json.dumps(self._timings), flush=True)


STOPWATCH = Stopwatch()


class TimedCommits(sqlite3.Connection):
    def __exit__(self, *outcome: Any) -> Any:
        start_s = time.perf_counter()
        try:
            return super().__exit__(*outcome)
        finally:
            STOPWATCH.exclude_time(time.perf_counter() - start_s)


class PreloadedSource(ReplaySource):
    """Hands the rig both heads at once."""

    def __init__(self, photos: str) -> None:
        super().__init__(photos)
        self._held, self._second = cycle(_preload_pieces(photos)), cycle((False, True))

    def poll(self) -> Capture | None:
        if not (STOPWATCH.is_head_due() and next(self._second)):
            return None
        frames = tuple(frame.copy() for frame in next(self._held))
        self._last_frame = frames[-1]
        STOPWATCH.start()
        return Capture(frames)

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        STOPWATCH.stop(outcome)


class FakeCameraAndPins(NullPins):
    """Camera and pins: shows one head after another, and presses the button for each."""

    sensor = SensorInfo("frames in memory", (MILLI_ONE, MILLI_ONE), None)

    def __init__(self, pieces: Sequence[Sequence[Frame]]) -> None:
        self._heads = cycle(chain.from_iterable(pieces))
        self._shown = pieces[0][0]

    def read_presses(self) -> list[tuple[str, int]]:
        if not STOPWATCH.is_head_due():
            return []
        self._shown = next(self._heads)
        return [("trigger", time.monotonic_ns())]

    def capture(self, controls: CameraControls, after_ns: int) -> Frame:
        frame = self._shown.copy()
        STOPWATCH.start()
        return frame

    def set_full_resolution(self, enabled: bool) -> None:
        """Its frames have one size."""


class TimedCameraSource(CameraSource):
    """The whole bench, with a calibration of its own. Its limits let any staged piece through."""

    def __init__(self, photos: str) -> None:
        pieces = _preload_pieces(photos)
        operator, self._calibration = FakeCameraAndPins(pieces), _make_calibration(pieces[0][0])
        settings = Settings(signals=SignalSettings(10, 10), size=SizeSettings(10, 10))
        warm_up_capture_kernels()
        super().__init__([operator], operator, settings, time.monotonic_ns)

    def select_product(self, diameter_um: int, _: bytes | None, trays: bool = False) -> None:
        super().select_product(diameter_um, self._calibration)

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        super().signal_result(outcome, bin_number)
        STOPWATCH.stop(outcome)


def _preload_pieces(photos: str) -> list[Sequence[Frame]]:
    pieces = find_pieces([photos])
    return [read_frames(piece) for piece in pieces[:: max(len(pieces) // PRELOADED_PIECE_COUNT, 1)]]


def _make_calibration(frame: Frame) -> bytes:
    (head,) = vision.find_heads(frame)
    appearance = vision.rim_sharpness(frame, head), measure_face_gray(frame, head)
    camera = file_format.CameraCalibration(
        FakeCameraAndPins.sensor.identity,
        CameraControls(),
        UNITY_GAINS,
        file_format.ScaleReference(24_000, head.x, head.y, 2 * head.radius, *appearance),
        tuple(measure_background(frame, head).reshape(-1).tolist()),
    )
    return file_format.encode_calibration(file_format.Calibration((camera,)))


def main() -> None:
    kind, photos, *options = sys.argv[1:]
    tune_process()
    sqlite3.connect = partial(sqlite3.connect, factory=TimedCommits)
    camera_source.open_camera_source = lambda _: {
        "frames": PreloadedSource,
        "bench": TimedCameraSource,
    }[kind](photos)
    threading.Thread(
        target=lambda: setattr(STOPWATCH, "target_count", int(input())), daemon=True
    ).start()
    cork_rig.main(["run", *options])


if __name__ == "__main__":
    main()
