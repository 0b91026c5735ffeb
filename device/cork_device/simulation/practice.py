"""The real `CameraSource` for practice, with a simulated operator and camera."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cork_device.acquisition.camera_source import CameraSource, warm_up_capture_kernels
from cork_device.acquisition.source import Capture, SourceState
from cork_device.calibration.file_format import CalibrationReply
from cork_device.config import Settings
from cork_device.hardware.interfaces import NS_PER_S
from cork_device.simulation.hardware import SimulatedCamera, SimulatedPins, make_calibration_scene
from cork_device.simulation.optics import (
    BACKGROUND_GRAY,
    make_blank_scene,
    make_stand_scene,
    normalize_brightness,
)
from cork_shared.core.errors import CorkError, InputRejectedError, RequestRejectedError
from cork_shared.photos.decoding import read_photo
from cork_shared.photos.discovery import PieceFiles, find_pieces
from cork_shared.protocol.status import CANCEL_STEP
from cork_shared.types import Frame
from cork_shared.util.names import REFERENCE_DIRECTORY, normalize_name
from cork_shared.warm_up import precompile_in_subprocess

_REMOVAL_DELAY_NS = NS_PER_S


class PracticeSource(CameraSource):
    """On each trigger, seats the directory's next piece or tray, or turns the current one over."""

    def __init__(self, settings: Settings, directory: str | Path) -> None:
        self._directory = Path(directory)
        self._pieces = [piece for piece in find_pieces([directory]) if len(piece.files) == 2]
        if not self._pieces:
            raise CorkError(
                f"{directory}: there are no photos named NAME_a and NAME_b to practise on"
            )
        self._class_name: str | None = None
        self._fed_counts: Counter[str | None] = Counter()
        self._current_piece = self._pieces[0]
        self._removal_ns: int | None = None
        pins = SimulatedPins(time.monotonic_ns)
        count = settings.camera.count
        self._simulated_cameras = [
            SimulatedCamera(pins, False, lambda _: None) for _ in range(count)
        ]
        precompile_in_subprocess(warm_up_capture_kernels)
        super().__init__(self._simulated_cameras, pins, settings, time.monotonic_ns)

    def request_class(self, class_name: str | None) -> None:
        self._class_name = REFERENCE_DIRECTORY if class_name == "reference" else class_name

    def trigger(self) -> None:
        if self.get_state().prompt == "turn":
            self._set_scenes(self._load_scene(self._current_piece.files[1]))
        else:
            self._current_piece = self._pick_next_piece()
            self._set_scenes(*self._load_scenes(self._current_piece))
            # Without a reset, the source would wait for an empty cradle first.
            self.reset()
        super().trigger()

    def poll(self) -> Capture | None:
        if self._removal_ns and time.monotonic_ns() > self._removal_ns:
            self._set_scenes(*[make_blank_scene(BACKGROUND_GRAY, self._settings.camera.pixels)] * 2)
        capture = super().poll()
        if capture and not self._in_trays:
            self._removal_ns = time.monotonic_ns() + _REMOVAL_DELAY_NS
        return capture

    def calibrate(self, step: str, diameter_um: int | None = None) -> CalibrationReply:
        if step != CANCEL_STEP:
            corks = self._load_scenes(self._list_pieces(None)[0])
            self._set_scenes(
                *(make_calibration_scene(step, cork, self._in_trays) for cork in corks)
            )
        return super().calibrate(step, diameter_um)

    def get_state(self) -> SourceState:
        return replace(super().get_state(), practice=True)

    def _set_scenes(self, *scenes: Frame) -> None:
        self._removal_ns = None
        for camera, scene in zip(self._simulated_cameras, scenes, strict=False):
            camera.scene = scene

    def _pick_next_piece(self) -> PieceFiles:
        pieces = self._list_pieces(self._class_name)
        self._fed_counts[self._class_name] += 1
        return pieces[(self._fed_counts[self._class_name] - 1) % len(pieces)]

    def _list_pieces(self, class_name: str | None) -> list[PieceFiles]:
        """Return the pieces in the directory `class_name`, or else all but the reference corks."""
        matches = [
            piece
            for piece in self._pieces
            if class_name and self._is_in_directory(piece, class_name)
        ]
        others = [
            piece for piece in self._pieces if not self._is_in_directory(piece, REFERENCE_DIRECTORY)
        ]
        return matches or others or self._pieces

    def _is_in_directory(self, piece: PieceFiles, class_name: str) -> bool:
        directories = Path(piece.files[0]).relative_to(self._directory).parent.parts
        return normalize_name(class_name) in map(normalize_name, directories)

    def _load_scenes(self, piece: PieceFiles) -> Iterator[Frame]:
        """Return one scene for each active camera."""
        return map(self._load_scene, piece.files[: len(self._get_active_cameras())])

    def _load_scene(self, file: str) -> Frame:
        try:
            frame = read_photo(file)
        except InputRejectedError as error:
            raise RequestRejectedError(error.message) from None
        frame = frame if frame.ndim == 3 else np.dstack([frame] * 3)
        if self._in_trays:
            return make_stand_scene(frame)
        size, background = self._settings.camera.pixels, (BACKGROUND_GRAY,) * 3
        return np.asarray(
            ImageOps.pad(Image.fromarray(normalize_brightness(frame)), size, color=background)
        )
