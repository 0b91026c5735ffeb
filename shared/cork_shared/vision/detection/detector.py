"""The entry points of head detection, which combine its stages."""

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.fixture import find_head_in_fixture, may_be_fixture
from cork_shared.vision.detection.geometry import avoid_rounding_ties, compute_center_distance
from cork_shared.vision.detection.rim import REFINE_SEARCH, RimFit, compute_rim_pitch, refine_circle
from cork_shared.vision.detection.search import find_circles, find_heads_by_texture, select_heads
from cork_shared.vision.detection.tray import (
    MIN_TRAY_HEADS,
    Detections,
    compute_median_radius,
    detect_tray,
    detect_tray_among,
    detect_tray_beside,
    detect_tray_inside,
    drop_shadows,
)
from cork_shared.vision.jit.frames import PixelArray, to_pixel_array, validate_frame
from cork_shared.vision.jit.integer_math import round_to_pixel

# In gray levels: beside a rim this faint, a second head may have no edge at all.
_FAINT_RIM_GRADIENT = 32
_CROP_MARGIN_ATTEMPTS = 12
# In samples: what the rim fit reads beyond its rays, for differences and for rounding.
_CROP_GUARD_SAMPLES = 3


def find_heads(frame: Frame) -> list[Circle]:
    """Return a circle in 1/256 px for each head in `frame`, from left to right.

    `frame` is uint8, (height, width) or (height, width, 3). Half of a head must be visible.
    """
    return detect_heads(frame).heads


def detect_heads(frame: Frame) -> Detections:
    """Return the heads in `frame` and a tray's empty holes. Raises `Refused` over 1,000 heads."""
    pixels = to_pixel_array(frame)
    fits = find_circles(pixels)
    heads = select_heads(fits)
    if len(heads) >= MIN_TRAY_HEADS:
        return detect_tray(pixels, compute_median_radius(heads))
    if tray := detect_tray_among(pixels, fits) or detect_tray_beside(pixels, heads):
        return tray
    if not heads or (len(heads) == 1 and _may_have_second_head(pixels, heads[0])):
        heads = max(heads, find_heads_by_texture(pixels), key=len)
    circles = []
    for head in heads:
        circle = refine_circle(pixels, head)
        has_fixture = may_be_fixture(pixels, circle)
        # A round board, or a chance ring of many rims, can pass for one large head.
        is_suspect = (
            has_fixture or head.is_textureless or 4 * head.inlier_count < 3 * head.ray_count
        )
        if is_suspect and (tray := detect_tray_inside(pixels, circle)):
            return tray
        circles.append(
            avoid_rounding_ties(find_head_in_fixture(pixels, circle) if has_fixture else circle)
        )
    return Detections(sorted(drop_shadows(pixels, circles)), [])


def _may_have_second_head(pixels: PixelArray, head: RimFit) -> bool:
    """Without color, a second head may have the background's gray and differ only in texture."""
    height, width, channels = pixels.shape
    center = Circle(width * PIXEL // 2, height * PIXEL // 2, 0)
    is_off_center = compute_center_distance(head.circle, center) > head.circle.radius * 7 // 8
    return head.mean_gradient < _FAINT_RIM_GRADIENT or (channels == 1 and is_off_center)


def crop_head(frame: Frame, circle: Circle) -> Frame:
    """Return a tight square of `frame` in which detection gives `circle`, and so equal features.

    The crop holds every pixel that the refinement reads. On a ragged rim the refinement has several
    fixed points, so slightly wider margins are tried, each of which starts it elsewhere.
    """
    frame, pitch = validate_frame(frame), compute_rim_pitch(circle)
    x, y = round_to_pixel(circle.x), round_to_pixel(circle.y)
    min_margin = REFINE_SEARCH.outward_samples + _CROP_GUARD_SAMPLES
    for extra_margin in (*range(_CROP_MARGIN_ATTEMPTS), 0):
        half_size = round_to_pixel(circle.radius) + (min_margin + extra_margin) * pitch
        left, top = max(x - half_size, 0), max(y - half_size, 0)
        crop = frame[top : y + half_size + 1, left : x + half_size + 1].copy()
        expected = Circle(circle.x - left * PIXEL, circle.y - top * PIXEL, circle.radius)
        if find_heads(crop) == [expected]:
            break
    return crop
