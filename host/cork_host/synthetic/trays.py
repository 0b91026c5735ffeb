"""Synthetic photos of both sides of a tray, as from a hand-held camera."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from cork_host.synthetic.faces import RADIUS_MM, FaceTexture, make_faces, sample_noise
from cork_host.synthetic.photos import DARK_BACKGROUND, NOISE_SIGMA, warp_face
from cork_shared.types import Frame

Color = tuple[int, int, int]
# The grade and the seed that `make_piece` takes. None leaves a hole empty.
TrayLoad = Sequence[tuple[int, int] | None]
# x, y and radius, in pixels.
Disk = tuple[float, float, float]

_HOLE_RADIUS_MM = 12.5
_SIDE_BRIGHTNESS = 0.55


@dataclass(frozen=True)
class Board:
    rows: int = 4
    columns: int = 5
    pitch_mm: float = 28
    # A keyed board has no hole in its first corner.
    keyed: bool = True
    # Every second row is moved by half the pitch, and the rows stand closer.
    staggered: bool = False
    # How far the corks stand out of the board. Their sides show away from the middle.
    proud_mm: float = 4
    colour: Color = DARK_BACKGROUND
    hole_colour: Color = (9, 9, 9)
    table_colour: Color = (120, 124, 130)

    def get_hole_centers_mm(self) -> np.ndarray:
        """Return the (n, 2) hole centers in row-major order, relative to the board's center."""
        row, column = np.divmod(np.arange(self.keyed, self.rows * self.columns), self.columns)
        x = column + self.staggered * (row % 2) / 2
        y = row * (0.866 if self.staggered else 1)
        return np.column_stack([self.pitch_mm * (axis - axis.max() / 2) for axis in (x, y)])


SMALL_BOARD = Board()


class TrayPhotos(NamedTuple):
    frames: tuple[Frame, Frame]
    # The circles of each piece's heads in the two frames.
    circles: list[tuple[Disk, Disk]]


def make_tray(
    pieces: TrayLoad,
    board: Board = SMALL_BOARD,
    size: tuple[int, int] = (1280, 960),
    seed: int = 0,
    *,
    grades: int = 7,
    tilt_degrees: float = 3,
) -> TrayPhotos:
    """Return photos of both sides of `board`, at `size` = (width, height), and the true circles.

    `pieces` fill the holes in row-major order. `seed` sets the illumination and the camera's tilt,
    which is at most `tilt_degrees` about each axis.
    """
    rng = np.random.default_rng([seed, len(pieces)])
    holes = board.get_hole_centers_mm()
    if len(pieces) > len(holes):
        raise ValueError(f"pieces has {len(pieces)} items, but board has only {len(holes)} holes")
    faces = {
        hole: make_faces(*piece, "stopper", grades, False)
        for hole, piece in enumerate(pieces)
        if piece
    }
    flip = rng.permutation([1, -1])
    frames, disks = [], []
    for side, positions in enumerate((holes, holes * flip)):
        camera = _View(rng, size, abs(holes).max(axis=0) + 0.75 * board.pitch_mm, tilt_degrees)
        scene = _draw_empty_board(camera, board, positions)
        for hole, piece_faces in faces.items():
            _draw_cork(scene, camera, positions[hole], board.proud_mm, piece_faces[side], rng)
        frames.append(_apply_exposure(scene, rng))
        disks.append([camera.project_circle(positions[hole], RADIUS_MM) for hole in faces])
    return TrayPhotos((frames[0], frames[1]), list(zip(*disks, strict=True)))


def write_tray(stem: Path | str, photos: TrayPhotos) -> list[Path]:
    """Write `photos` as `<stem>_a.jpg` and `<stem>_b.jpg`, and return the two paths."""
    paths = [Path(f"{stem}_{side}.jpg") for side in "ab"]
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path, frame in zip(paths, photos.frames, strict=True):
        Image.fromarray(frame).save(path, quality=93)
    return paths


class _View:
    """A pinhole camera that has the whole board in view."""

    def __init__(
        self, rng: np.random.Generator, size: tuple[int, int], half_mm: np.ndarray, tilt: float
    ) -> None:
        self.size, self.half_mm = size, half_mm
        self._scale = 0.46 * float(min(size / half_mm))
        self._distance = 3 * float(half_mm.max())
        self._rotation = np.exp(1j * np.radians(rng.uniform(-2, 2)))
        self._slope = np.radians(rng.uniform(-tilt, tilt, 2))

    def project_circle(self, position_mm: ArrayLike, radius_mm: float, depth_mm: float = 0) -> Disk:
        point = np.asarray(position_mm)
        scale = self._scale / (1 + (depth_mm + point @ self._slope) / self._distance)
        projected = complex(*point) * self._rotation * scale
        return (
            self.size[0] / 2 + projected.real,
            self.size[1] / 2 + projected.imag,
            radius_mm * scale,
        )


def _draw_empty_board(camera: _View, board: Board, positions: np.ndarray) -> Frame:
    image = Image.new("RGB", camera.size, board.table_colour)
    corners = camera.half_mm * [(-1, -1), (1, -1), (1, 1), (-1, 1)]
    outline = [camera.project_circle(corner, 0, board.proud_mm)[:2] for corner in corners]
    ImageDraw.Draw(image).polygon(outline, board.colour)
    scene = np.array(image)
    for position in positions:
        _paint_disk(
            scene,
            camera.project_circle(position, _HOLE_RADIUS_MM, board.proud_mm),
            board.hole_colour,
        )
    return scene


def _draw_cork(
    scene: Frame,
    camera: _View,
    position: np.ndarray,
    proud_mm: float,
    face: FaceTexture,
    rng: np.random.Generator,
) -> None:
    side = _SIDE_BRIGHTNESS * np.median(face.rgb[:, ::8, ::8], axis=(1, 2))
    for depth in (proud_mm, proud_mm / 2):
        _paint_disk(scene, camera.project_circle(position, RADIUS_MM, depth), side)
    head = camera.project_circle(position, RADIUS_MM)
    _, x, y = _crop_patch(scene, head)
    _paint_disk(scene, head, warp_face(face, rng.uniform(0, 2 * np.pi), head[2], x, y)[..., :3])


def _crop_patch(scene: Frame, disk: Disk) -> tuple[Frame, np.ndarray, np.ndarray]:
    """Return the view of `scene` around `disk`, and its x and y axes from the disk's center."""
    x, y, radius = disk
    left, top = max(int(x - radius) - 1, 0), max(int(y - radius) - 1, 0)
    patch = scene[top : int(y + radius) + 3, left : int(x + radius) + 3]
    return patch, np.arange(patch.shape[1]) + left - x, np.arange(len(patch)) + top - y


def _paint_disk(scene: Frame, disk: Disk, color: ArrayLike) -> None:
    patch, x, y = _crop_patch(scene, disk)
    alpha = np.clip(disk[2] + 0.5 - np.hypot(x, y[:, None]), 0, 1).astype(np.float32)[..., None]
    patch[:] = patch + alpha * (np.asarray(color, np.float32) - patch) + 0.5


def _apply_exposure(scene: Frame, rng: np.random.Generator) -> Frame:
    height, width, _ = scene.shape
    x, y = (np.linspace(-0.5, 0.5, length, dtype=np.float32) for length in (width, height))
    level, slope_x, slope_y = rng.uniform((0.92, -0.1, -0.1), (1.05, 0.1, 0.1)).tolist()
    light = (level + slope_x * x - 0.2 * x * x) + (slope_y * y - 0.15 * y * y)[:, None]
    noise = NOISE_SIGMA * sample_noise(rng, (height, width), 0, 0) + 0.5
    for channel in range(3):
        scene[..., channel] = np.clip(scene[..., channel] * light + noise, 0, 255)
    return scene
