"""The results of a calibration and their file format; see docs/reference/rig-internals.md."""

import json
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cork_device.hardware.interfaces import CameraControls
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.util.typed_json import ValidationError, from_builtins, to_builtins

MAGIC = b"CORKCAL\n"
# Entry N migrates the JSON of version N + 1 to the next version.
MIGRATIONS: tuple[Callable[[Any], Any], ...] = ()
VERSION = 1 + len(MIGRATIONS)
_HEADER = struct.Struct(">8sH")
_CHECKSUM = struct.Struct(">I")

# The flat field and the background vary slowly, so they are stored on this grid of square cells.
GRID_COLUMNS, GRID_ROWS = 20, 15
GAIN_BITS = 12
MAX_FLAT_FIELD_GAIN = 3 << GAIN_BITS


@dataclass(frozen=True)
class ScaleReference:
    """The piece of known diameter, as the camera imaged it.

    `x`, `y` and `diameter` are in 1/256 px.
    """

    diameter_um: int
    x: int
    y: int
    diameter: int
    rim_sharpness: int
    face_grey: int


@dataclass(frozen=True)
class CameraCalibration:
    sensor: str
    controls: CameraControls
    # Red, green and blue for each cell, row by row, in 1/4096.
    gains: tuple[int, ...]
    scale: ScaleReference
    # The background's linear intensity by cell, or 0 behind the piece. For trays, the board's.
    surround: tuple[int, ...]


@dataclass(frozen=True)
class Calibration:
    cameras: tuple[CameraCalibration, ...]


def encode_calibration(calibration: Calibration) -> bytes:
    """Return the file's bytes: the header, the JSON body and a CRC-32 of both."""
    body = json.dumps(to_builtins(calibration), separators=(",", ":")).encode()
    payload = _HEADER.pack(MAGIC, VERSION) + body
    return payload + _CHECKSUM.pack(zlib.crc32(payload))


def decode_calibration(blob: bytes) -> Calibration:
    """Return the calibration in `blob`.

    Raises `CorkError` if it is corrupt or of a later version.
    """
    corrupt_error = CorkError("the calibration is damaged; calibrate this product again")
    payload, checksum = blob[: -_CHECKSUM.size], blob[-_CHECKSUM.size :]
    if len(payload) < _HEADER.size or checksum != _CHECKSUM.pack(zlib.crc32(payload)):
        raise corrupt_error
    magic, version = _HEADER.unpack_from(payload)
    if magic != MAGIC:
        raise corrupt_error
    if not 1 <= version <= VERSION:
        raise CorkError(
            f"the calibration is of format {version}, and this rig reads format {VERSION}; "
            "upgrade the rig, or calibrate this product again"
        )
    try:
        content = json.loads(payload[_HEADER.size :])
        for migrate in MIGRATIONS[version - 1 :]:
            content = migrate(content)
        calibration = from_builtins(Calibration, content)
    except (ValidationError, ValueError, RecursionError):
        raise corrupt_error from None
    if not all(map(_is_valid, calibration.cameras)):
        raise corrupt_error
    return calibration


def _is_valid(camera: CameraCalibration) -> bool:
    """Check sizes and ranges: kernels have no bounds checks, and a control of 0 means automatic."""
    controls, scale = camera.controls, camera.scale
    positive = controls.exposure_us, controls.gain, controls.red_gain, controls.blue_gain
    return (
        len(camera.gains) == 3 * GRID_COLUMNS * GRID_ROWS
        and len(camera.surround) == GRID_COLUMNS * GRID_ROWS
        and all(0 < gain <= MAX_FLAT_FIELD_GAIN for gain in camera.gains)
        and all(0 < value < 1 << 24 for value in (*positive, *vars(scale).values()))
        and max(camera.surround) > 0
    )


@dataclass(frozen=True)
class CalibrationReply:
    """The outcome of one step. After the last, `calibration` holds the encoded file."""

    done: bool
    advice: Message
    readings: dict[str, Any]
    calibration: bytes | None = None
