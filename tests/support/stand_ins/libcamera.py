"""A fake libcamera, under the real picamera2.

It has the quirks that mislead a driver: the tuning is read only when the first manager starts,
controls act late and come back rounded, a frame arrives well after it was exposed, rows are
padded, the lens stops short of its advertised limit and moves later than the metadata says, and a
stalled sensor raises nothing. Whatever is not turned off adapts the picture to the scene.
"""

import enum
import json
import os
import sys
import threading
import time
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import MagicMock

import numpy as np
from fake_pi import LIGHT_PIN, STOCK_TUNING, FakePi

from cork_device.simulation.optics import Optics

FRAME_NS = 10_000_000
LINE_US = 13
CONTROL_DELAY = 2
LENS_DELAY = 3
MODES = {
    "imx708": [(1536, 864), (2304, 1296), (4608, 2592)],
    "imx477": [(1332, 990), (2028, 1080), (2028, 1520), (4056, 3040)],
}
LIMITS = {
    "ExposureTime": (26, 200_000),
    "AnalogueGain": (1.1228, 16.0),
    "ColourGains": (0.0, 32.0),
    "AwbEnable": (False, True),
    "Sharpness": (0.0, 16.0),
    "NoiseReductionMode": (0, 4),
    "FrameDurationLimits": (17_000, 200_000),
}
MOTOR_LIMITS = {"AfMode": (0, 2), "LensPosition": (0.0, 32.0)}


class Id(NamedTuple):
    name: str
    type: str = "plain"


@dataclass
class Size:
    width: int
    height: int


class Rectangle:
    pass


class Described:
    def __str__(self):
        return str(vars(self))


class Transform(Described):
    def __init__(self, other=None, hflip=0, vflip=0, transpose=0):
        flips = {"hflip": hflip, "vflip": vflip, "transpose": transpose}
        vars(self).update(vars(other) if other else flips)


class ColorSpace(Described):
    YcbcrEncoding = SimpleNamespace(Null="none")
    Range = SimpleNamespace(Full="full")

    def __init__(self, like):
        if isinstance(like, str):
            self.primaries = self.transferFunction = self.ycbcrEncoding = self.range = like
        else:
            vars(self).update(vars(like))


for _space in "Sycc", "Smpte170m", "Rec709", "Raw":
    setattr(ColorSpace, _space, staticmethod(lambda name=_space: ColorSpace(name)))

PixelFormat = str
SensorConfiguration = SimpleNamespace
StreamRole = enum.Enum("StreamRole", "Raw StillCapture VideoRecording Viewfinder")
Orientation = enum.Enum(
    "Orientation", [f"Rotate{turn}{flip}" for flip in ("", "Mirror") for turn in (0, 90, 180, 270)]
)
ControlType = enum.Enum("ControlType", "Rectangle Size")
FrameMetadata = SimpleNamespace(Status=SimpleNamespace(Success="success"))
CameraConfiguration = SimpleNamespace(Status=enum.Enum("Status", "Valid Adjusted Invalid"))
controls = SimpleNamespace(
    **{name: Id(name) for name in [*LIMITS, "ExposureTimeMode", "AnalogueGainMode"]},
    draft=SimpleNamespace(
        NoiseReductionModeEnum=enum.IntEnum("Denoise", "Off Fast HighQuality Minimal", start=0)
    ),
)


class Request:
    Status = SimpleNamespace(Complete="complete")
    status = Status.Complete

    def __init__(self, cookie):
        self.cookie, self.buffers, self.controls = cookie, {}, {}
        self.add_buffer = self.buffers.__setitem__
        self.set_control = self.controls.__setitem__
        self.reuse = self.controls.clear


class Streams(list):
    sensor_config = None
    at = list.__getitem__

    def validate(self):
        for stream in self:
            stream.stride = stream.size.width * 3 + 64
            stream.frame_size = stream.stride * stream.size.height
        return CameraConfiguration.Status.Valid


class Camera:
    def __init__(self, manager, index, model):
        self._manager, self._number, self._model = manager, index, model
        # picamera2 numbers cameras by falling id.
        self.id = f"/base/i2c@{9 - index}/{model}"
        self.properties = {Id("Model"): model, Id("ColorFilterArrangement"): 0}
        limits = LIMITS | (MOTOR_LIMITS if model == "imx708" else {})
        self.controls = {
            Id(name): SimpleNamespace(min=minimum, max=maximum, default=minimum)
            for name, (minimum, maximum) in limits.items()
        }
        self.create_request = Request
        self._fake_pi = FakePi()
        self._last = None, None

    def acquire(self):
        if "camera" in self._fake_pi.read_state()["busy"]:
            raise RuntimeError("Failed to acquire camera: Device or resource busy")

    def release(self):
        pass

    def generate_configuration(self, roles):
        sizes = [Size(*mode) for mode in MODES[self._model]]
        formats = SimpleNamespace(pixel_formats=["SRGGB10_CSI2P"], sizes=lambda _: sizes)
        return Streams(SimpleNamespace(stream=role, formats=formats) for role in roles)

    def configure(self, streams):
        self._main = streams[0]
        self._lens_positions = deque(maxlen=LENS_DELAY + 1)

    def start(self, first_controls):
        self.applied = {key.name: value for key, value in first_controls.items()}
        self._queue, self._halt = deque(), threading.Event()
        self.queue_request = self._queue.append
        self._sensor = threading.Thread(target=self._run, daemon=True)
        self._sensor.start()

    def stop(self):
        self._halt.set()
        self._sensor.join()

    def _run(self):
        pending_controls = deque([{}] * CONTROL_DELAY)
        while not self._halt.is_set():
            state = self._fake_pi.read_state()
            if not self._queue or state["stalled"]:
                self._halt.wait(FRAME_NS / 1e9)
                continue
            request = self._queue.popleft()
            pending_controls.append({key.name: value for key, value in request.controls.items()})
            self.applied |= pending_controls.popleft()
            self._expose(request, state["optics"])
            self._halt.wait(FRAME_NS / 1e9)
            self._manager.complete(request)

    def _expose(self, request, optics):
        start_ns = time.monotonic_ns()
        metadata = {
            "ExposureTime": self.applied["ExposureTime"] // LINE_US * LINE_US,
            "AnalogueGain": 1024 / round(1024 / self.applied["AnalogueGain"]),
        } | {
            key: self.applied[key] for key in self.applied.keys() & {"ColourGains", "LensPosition"}
        }
        if "LensPosition" in metadata:
            farthest = self._manager.tuning["rpi.af"]["map"][-2]
            metadata["LensPosition"] = min(metadata["LensPosition"], farthest)
        self._lens_positions.append(metadata.get("LensPosition"))
        lit = LIGHT_PIN in self._fake_pi.get_high_pins(start_ns)
        width, height = self._main.size.width, self._main.size.height
        scene = self._fake_pi.read_scene(self._number, width, height)
        cache_key = dict(metadata), self._lens_positions[0], optics, lit, scene.tobytes()
        if self._last[0] != cache_key:
            self._last = cache_key, self._develop(scene, Optics(**optics), lit, metadata)
        rows = request.buffers[self._main.stream].memory.reshape(height, -1)
        rows[:, : width * 3] = self._last[1].reshape(height, -1)
        metadata["SensorTimestamp"] = start_ns + metadata["ExposureTime"] * 1000
        request.metadata = {Id(name): value for name, value in metadata.items()}

    def _develop(self, scene, optics, lit, metadata):
        exposure = metadata["ExposureTime"], metadata["AnalogueGain"]
        curve = self._manager.tuning["rpi.contrast"]["gamma_curve"]
        color_gains, lens = metadata["ColourGains"], self._lens_positions[0]
        frame = self._enhance(optics.render_frame(scene, lit, *exposure, color_gains, lens, curve))
        return {"BGR888": frame, "RGB888": frame[..., ::-1]}[self._main.pixel_format]

    def _enhance(self, frame):
        """Approximate each enhancement that the image processor applies unless it is disabled."""
        tuning, picture = self._manager.tuning, frame.astype(np.float32)
        if tuning["rpi.contrast"]["ce_enable"]:
            picture -= picture.min() / 2
        if tuning["rpi.alsc"]["n_iter"] or self.applied.get("AwbEnable", True):
            picture += (picture.mean() - picture.mean(axis=(0, 1))) / 4
        if self.applied.get("NoiseReductionMode", 1):
            picture = (picture + np.roll(picture, 1, axis=0)) / 2
        if sharpness := self.applied.get("Sharpness", 1):
            picture += sharpness * (picture - np.roll(picture, 1, axis=1)) / 2
        return picture.clip(0, 255).astype(np.uint8)


class CameraManager:
    def __init__(self):
        tuning_path = os.environ.get("LIBCAMERA_RPI_TUNING_FILE")
        tuning = json.loads(Path(tuning_path).read_text()) if tuning_path else STOCK_TUNING
        self.tuning = {
            name: part for algorithm in tuning["algorithms"] for name, part in algorithm.items()
        }
        models = FakePi().read_state()["cameras"]
        self.cameras = [Camera(self, index, model) for index, model in enumerate(models)]
        self.event_fd = os.eventfd(0, os.EFD_NONBLOCK)
        self._ready = deque()

    @staticmethod
    @cache
    def singleton():
        return CameraManager()

    def complete(self, request):
        self._ready.append(request)
        os.eventfd_write(self.event_fd, 1)

    def get_ready_requests(self):
        """All of them, as libcamera does: picamera2 counts on it to flush a stopped camera's."""
        try:
            os.eventfd_read(self.event_fd)
        except BlockingIOError:
            return []
        return [self._ready.popleft() for _ in range(len(self._ready))]


class HeapAllocator:
    """For picamera2's own, which needs the Pi's DMA heap."""

    needs_sync = False

    allocation_count = 0

    def allocate(self, streams, use_case):
        HeapAllocator.allocation_count += 1
        self.frame_buffers = {
            stream_config.stream: [
                self._buffer(stream_config.frame_size) for _ in range(stream_config.buffer_count)
            ]
            for stream_config in streams
        }

    def buffers(self, stream):
        return self.frame_buffers[stream]

    def close(self):
        pass

    def _buffer(self, size):
        metadata = SimpleNamespace(status=FrameMetadata.Status.Success)
        return SimpleNamespace(memory=np.zeros(size, np.uint8), metadata=metadata)

    def sync(self, allocator, buffer, write):
        return nullcontext(buffer.memory.data)

    def acquire(self, buffers):
        pass

    release = acquire


_libcamera = sys.modules[__name__]
sys.modules["picamera2.allocators.dmaallocator"] = SimpleNamespace(DmaAllocator=HeapAllocator)
# picamera2 imports these for previews and for files, and the rig uses neither.
for _unused in "kms", "pidng", "pidng.camdefs", "pidng.core", "piexif", "prctl":
    sys.modules[_unused] = MagicMock()
