"""The types of a frame, a circle and a measured head."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.defect_types import RADIUS_UNITS, Defect

# A grayscale (height, width) or RGB (height, width, 3) image.
Frame = NDArray[np.uint8]

# Positions and lengths are fixed point, with `PIXEL` units in one pixel.
SUBPIXEL_BITS = 8
PIXEL = 1 << SUBPIXEL_BITS


class Circle(NamedTuple):
    """A circle in 1/256 px; (0, 0) is the center of the top left pixel."""

    x: int
    y: int
    radius: int


class LocalOptics(NamedTuple):
    """The flare, the light and the blur at one head of a tray's photo."""

    # The excess over the photo's median: of flare, in 1/65535 of white's linear light; of the
    # cork's level, in 1/16 of a level; and of `ImageQuality.softness`.
    flare: int = 0
    level: int = 0
    softness: int = 0
    # Half of the softness across x less that across y, and the same for the two diagonals.
    axial_softness: int = 0
    diagonal_softness: int = 0


class HeadRoi(NamedTuple):
    """A head's region of interest: a frame, and the head's circle in it."""

    frame: Frame
    circle: Circle
    # The source file of the frame, and the camera named in its EXIF data.
    file: str | None = None
    camera: str | None = None
    # `None` outside a tray.
    optics: LocalOptics | None = None


# The size of a photo that has been cropped to one head.
CROP_SIZE = 0, 0


class PhotoFormat(NamedTuple):
    """What a photo's file tells of its camera."""

    # The camera and lens in its EXIF data, or "".
    camera: str = ""
    # The short and the long side, in pixels.
    size: tuple[int, int] = CROP_SIZE

    @staticmethod
    def from_roi(roi: HeadRoi) -> "PhotoFormat":
        short_side, long_side = sorted(roi.frame.shape[:2])
        is_crop = long_side * PIXEL < 4 * roi.circle.radius
        return PhotoFormat(roi.camera or "", CROP_SIZE if is_crop else (short_side, long_side))


class ImageQuality(NamedTuple):
    """The image-quality metrics and material cues of one head.

    The field names are keys in `.cork` files and must not change.
    """

    # The head's diameter in pixels.
    diameter: int = 0
    # The blur variance at the rim, in 1/1000 of a squared patch pixel. It is `None`, and so is
    # `spill`, if the rim is too faint to measure; heavy blur is one cause of that.
    softness: int | None = None
    # Edge bleed: the cork's light just outside the rim, in thousandths of the rim's steepest step.
    # Blur raises it, sharpening lowers it, and a chamfer does neither.
    spill: int | None = None
    # The log2 ratio of the face's high-frequency to its mid-frequency energy, in thousandths. It is
    # `None` if noise exceeds both.
    crispness: int | None = None
    # Red minus blue, in thousandths of green. It is 0 in a grayscale photo.
    saturation: int = 0
    # The number of distinct colors among 1,024 samples of the face.
    colours: int = 0
    # The background level and that of the face's darkest spot, in 1/16 of a level.
    backdrop: int = 0
    darkest: int = 0
    # The `MaterialCues` of the face, after any camera correction.
    glints: int = 0
    shallowness: int = 0
    circles: int = 0
    symmetry: int = 0
    fibres: int = 0
    # The standard deviation of the sensor's noise, in 1/16 of a level.
    noise: int = 0


class FeatureBounds(NamedTuple):
    """The interval of a head's true feature values, if the camera seems to have changed."""

    lower: dict[str, int]
    upper: dict[str, int]
    # The reason to abstain if the two bounds give different grades.
    cause: Message


@dataclass(frozen=True, slots=True)
class Head:
    """A measured head. Grading uses `circle` and `values`; the float properties are for display."""

    circle: Circle
    # The features by name, in 1/65536 of their units.
    values: dict[str, int]
    image_quality: ImageQuality = ImageQuality()  # noqa: RUF009 (a named tuple cannot change)
    # The reason why `values` cannot be trusted, or `None`.
    abstain_reason: Message | None = None
    feature_bounds: FeatureBounds | None = None
    # Whether a camera transform that was fitted to reference corks was applied.
    is_normalized: bool = False
    # That transform's `margin`.
    margin: int = 0
    optics: LocalOptics | None = None
    # The `ToneCues` of a photographed head, and its photo's format, for the batch test.
    tone_cues: tuple[int, ...] = ()
    photo_format: PhotoFormat = field(default=PhotoFormat(), compare=False)
    # None if the head was not inspected for defects, as in a scan.
    defects: tuple[Defect, ...] | None = None
    # How much the face looks printed or branded; see `flag_print`.
    print_score: int = 0

    @property
    def x(self) -> float:
        return self.circle.x / PIXEL

    @property
    def y(self) -> float:
        return self.circle.y / PIXEL

    @property
    def radius(self) -> float:
        return self.circle.radius / PIXEL

    @property
    def features(self) -> dict[str, float]:
        return {name: value / ONE for name, value in self.values.items()}

    def format_defects(self, circle: Circle) -> list[dict[str, str | float]]:
        """Return `defects` as JSON objects, in an image in which the head lies at `circle`."""
        scale = circle.radius / RADIUS_UNITS
        return [
            {
                "type": defect.type,
                "x": round((circle.x + defect.x * scale) / PIXEL, 1),
                "y": round((circle.y + defect.y * scale) / PIXEL, 1),
                "size_mm": round(defect.size_um / 1000, 2),
            }
            for defect in self.defects or ()
        ]
