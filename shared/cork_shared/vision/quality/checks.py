"""The quality gate: rejects a head that is cut off, too small, badly exposed, noisy or blurred."""

from math import isqrt

import numpy as np

from cork_shared.core.message import Message
from cork_shared.types import PIXEL, Circle, Frame, ImageQuality
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, sample_bilinear, sample_gray, to_pixel_array
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    SINE_BITS,
    SINES,
    IntArray,
    round_to_pixel,
)
from cork_shared.vision.quality.metrics import (
    MAX_NOISE,
    NOISE_UNIT,
    compute_excess_noise,
    conditions,
)

# Sharpness is the fraction of an edge's full step that is made within two units, in thousandths. A
# unit is one pixel of a head 256 px across, so that resolution does not matter. A perfect rim gives
# about 900, and a Gaussian blur of 1 px gives 630.
MIN_RIM_SHARPNESS = 580
MIN_DIRECTIONAL_SHARPNESS = 480
MIN_FACE_SHARPNESS = 460

# Rays are grouped by direction, and their profiles extend 7 units to each side of the rim.
_RAY_COUNT = 48
_DIRECTION_COUNT = 4
_PROFILE_RADIUS = 7
# A direction whose steps on the face have a lower 4-norm, in levels, has no detail to assess.
_MIN_DETAIL_CONTRAST = 24
# The thousandths by which each level of excess noise can raise the rim's sharpness.
_SHARPNESS_PER_NOISE_LEVEL = 4
# A direction is smeared if it has at least this many rays, and fewer than half this many are sharp.
_MIN_SMEAR_RAY_COUNT = 6
# A step between two noisy samples has a 4-norm of up to 1.86 standard deviations.
_NOISE_NORM_PERCENT = 186
# The face is sampled in steps of 1/36 of the radius, 20 each way, so the corners stay inside it.
_FACE_STEPS_PER_RADIUS, _FACE_GRID_RADIUS = 36, 20


def rim_sharpness(frame: Frame, circle: Circle) -> int | None:
    """Return the rim's median sharpness in thousandths, or `None` if no ray crosses an edge.

    The rim is the one edge that every head has: a blank cap has no other, and is still sharp.
    Calibrations store this value, so its scale must not change.
    """
    return _compute_median_sharpness(_measure_directional_sharpness(to_pixel_array(frame), circle))


def is_blurred(pixels: PixelArray, circle: Circle, excess_noise: int) -> bool:
    """Return whether neither the rim nor the face of the head at `circle` is sharp.

    Sharpness that `excess_noise`, in 1/16 of a level, could account for does not count.
    """
    directions = _measure_directional_sharpness(pixels, circle)
    allowance = _SHARPNESS_PER_NOISE_LEVEL * excess_noise // NOISE_UNIT
    # Motion smears the rim in one direction only.
    is_smeared = any(
        len(ratios) >= _MIN_SMEAR_RAY_COUNT
        and sorted(ratios)[-_MIN_SMEAR_RAY_COUNT // 2] < MIN_DIRECTIONAL_SHARPNESS + allowance
        for ratios in directions
    )
    ratio = _compute_median_sharpness(directions)
    has_sharp_rim = ratio is not None and ratio >= MIN_RIM_SHARPNESS + allowance and not is_smeared
    # A chamfer or a shadow softens the rim too, but leaves the face crisp.
    return not (has_sharp_rim or _has_sharp_face(pixels, circle, excess_noise))


def _compute_unit_length(circle: Circle) -> int:
    return max(circle.radius // 128, PIXEL)


def _measure_directional_sharpness(pixels: PixelArray, circle: Circle) -> list[list[int]]:
    steps = np.empty((_RAY_COUNT, 2), np.int64)
    _measure_rim_steps(
        pixels,
        *circle,
        _compute_unit_length(circle),
        np.empty((2 * _PROFILE_RADIUS + 1, pixels.shape[2]), np.int64),
        steps,
    )
    rays = steps.tolist()
    # Where the rim is as dark as the background, there is no edge to assess.
    min_step = max(sorted(full_step for _, full_step in rays)[_RAY_COUNT // 2] // 2, 1)
    directions: list[list[int]] = [[] for _ in range(_DIRECTION_COUNT)]
    for ray, (narrow_step, full_step) in enumerate(rays):
        if full_step >= min_step:
            directions[ray * 2 * _DIRECTION_COUNT // _RAY_COUNT % _DIRECTION_COUNT].append(
                1000 * narrow_step // full_step
            )
    return directions


def _compute_median_sharpness(directions: list[list[int]]) -> int | None:
    ratios = sorted(ratio for direction in directions for ratio in direction)
    return ratios[len(ratios) // 2] if ratios else None


def _has_sharp_face(pixels: PixelArray, circle: Circle, excess_noise: int) -> bool:
    unit = _compute_unit_length(circle)
    noise_norm = _NOISE_NORM_PERCENT * excess_noise // 100
    detailed_count = 0
    for direction in range(_DIRECTION_COUNT):
        angle = direction * FULL_TURN // (2 * _DIRECTION_COUNT)
        narrow_step = _measure_face_steps(pixels, *circle, angle, unit)
        full_step = _measure_face_steps(pixels, *circle, angle, 5 * unit)
        if noise_norm:
            # By Minkowski's inequality, the signal's own steps are at least this large.
            signal_norm = max(isqrt(isqrt(narrow_step * NOISE_UNIT**4)) - noise_norm, 0)
            narrow_step = signal_norm**4 // NOISE_UNIT**4
        if full_step >= _MIN_DETAIL_CONTRAST**4:
            if narrow_step * 1000**4 < full_step * MIN_FACE_SHARPNESS**4:
                return False
            detailed_count += 1
    return detailed_count >= _DIRECTION_COUNT - 1


@jit_kernel
def _measure_rim_steps(
    pixels: PixelArray, x: int, y: int, radius: int, unit: int, profile: IntArray, steps: IntArray
) -> None:
    """Fill `steps` with each ray's largest step across the rim within 2 units, and within 10."""
    for ray in range(len(steps)):
        angle = (2 * ray + 1) * FULL_TURN // (2 * len(steps))
        for i in range(len(profile)):
            distance = radius + (i - _PROFILE_RADIUS) * unit
            dx = (distance * COSINES[angle]) >> SINE_BITS
            dy = (distance * SINES[angle]) >> SINE_BITS
            for channel in range(profile.shape[1]):
                profile[i, channel] = sample_bilinear(pixels, x + dx, y + dy, channel)
        full_step = 0
        for span in range(2, 11, 2):
            step = _find_largest_step(profile, span)
            full_step = max(full_step, step)
            if span == 2:
                steps[ray, 0] = step
        steps[ray, 1] = full_step


@jit_inline
def _find_largest_step(profile: IntArray, span: int) -> int:
    """Return the largest difference over `span` samples within 3 samples of the circle."""
    largest = 0
    for i in range(
        max(_PROFILE_RADIUS - span - 3, 0), min(_PROFILE_RADIUS + 4, len(profile) - span)
    ):
        step = 0
        for channel in range(profile.shape[1]):
            step += abs(profile[i + span, channel] - profile[i, channel])
        largest = max(largest, step)
    return largest


@jit_kernel
def _measure_face_steps(
    pixels: PixelArray, x: int, y: int, radius: int, angle: int, half_span: int
) -> int:
    """Return the mean fourth power of differences on the face, in which edges dominate noise."""
    dx, dy = (half_span * COSINES[angle]) >> SINE_BITS, (half_span * SINES[angle]) >> SINE_BITS
    channel = pixels.shape[2] // 2
    total = count = 0
    for row in range(-_FACE_GRID_RADIUS, _FACE_GRID_RADIUS + 1):
        for column in range(-_FACE_GRID_RADIUS, _FACE_GRID_RADIUS + 1):
            sample_x = x + column * radius // _FACE_STEPS_PER_RADIUS
            sample_y = y + row * radius // _FACE_STEPS_PER_RADIUS
            ahead = sample_bilinear(pixels, sample_x + dx, sample_y + dy, channel)
            step = (
                abs(ahead - sample_bilinear(pixels, sample_x - dx, sample_y - dy, channel)) // PIXEL
            )
            total, count = total + step * step * step * step, count + 1
    return total // count


MIN_DIAMETER_PX = 80
# The face is the inner 96%, so a head may touch the edge of the frame.
MIN_IN_FRAME_PERCENT = 97

DARK_LEVEL = 45
CLIPPED_LEVEL = 253
# The limits of a usable exposure, in percent of the face. Red clips first, and alone it matters
# little.
MAX_DARK_PERCENT = 75
MAX_CLIPPED_GREEN_PERCENT = 30
MAX_CLIPPED_ANY_PERCENT = 85
# Below this `spill`, the rim is sharp without further tests.
_SHARP_SPILL = 100
# The amount by which each level of excess noise can lower `spill`.
_SPILL_PER_NOISE_LEVEL = 10
# Exposure is sampled in steps of 1/16 of the radius, out to 15 steps, which is inside the face.
_EXPOSURE_STEPS_PER_RADIUS, _EXPOSURE_RADIUS = 16, 15

CUT_OFF = Message(
    "the head is cut off by the edge of the picture; move the piece to the middle",
    id="photo.head_cut_off",
)
TOO_DARK = Message(
    "the picture is too dark; check the light, or lengthen the exposure", id="photo.too_dark"
)
TOO_BRIGHT = Message(
    "the picture is overexposed; dim the light, or shorten the exposure", id="photo.overexposed"
)
BLURRED = Message(
    "the picture is blurred; keep the piece still, and check the focus", id="photo.blurred"
)
TOO_NOISY = Message(
    "the picture is too noisy; add light, or lower the camera's ISO or gain", id="photo.too_noisy"
)


def unfit_reason(
    frame: Frame, circle: Circle, image_quality: ImageQuality | None = None
) -> Message | None:
    """Return the reason why the head at `circle` must not be graded, or `None`.

    `image_quality` holds its metrics, minus the blur that a camera transform is known to undo. By
    default they are measured here.
    """
    pixels = to_pixel_array(frame)
    if _is_cut_off(pixels, circle):
        return CUT_OFF
    if (diameter := round_to_pixel(2 * circle.radius)) < MIN_DIAMETER_PX:
        return Message(
            "the head is only {diameter} pixels across, and grading needs {least}; "
            "move the camera closer",
            id="photo.head_too_small",
            diameter=diameter,
            least=MIN_DIAMETER_PX,
        )
    dark, clipped_green, clipped_any = _measure_exposure(pixels, *circle)
    if dark > MAX_DARK_PERCENT:
        return TOO_DARK
    if clipped_green > MAX_CLIPPED_GREEN_PERCENT or clipped_any > MAX_CLIPPED_ANY_PERCENT:
        return TOO_BRIGHT
    image_quality = image_quality or conditions(pixels, circle)
    if image_quality.noise > MAX_NOISE:
        return TOO_NOISY
    excess_noise = compute_excess_noise(image_quality.noise)
    # A chamfer can make a rim very soft, but only blur spills light over its outline.
    spill_limit = _SHARP_SPILL - _SPILL_PER_NOISE_LEVEL * excess_noise // NOISE_UNIT
    if image_quality.spill is not None and image_quality.spill < spill_limit:
        return None
    return BLURRED if is_blurred(pixels, circle, excess_noise) else None


def _is_cut_off(pixels: PixelArray, circle: Circle) -> bool:
    height, width, _ = pixels.shape
    x, y = circle.x + PIXEL // 2, circle.y + PIXEL // 2
    edge_distance = min(x, y, width * PIXEL - x, height * PIXEL - y)
    return 100 * edge_distance < MIN_IN_FRAME_PERCENT * circle.radius


@jit_kernel
def _measure_exposure(pixels: PixelArray, x: int, y: int, radius: int) -> tuple[int, int, int]:
    """Return the face's percentages of dark, green-clipped and any-channel-clipped pixels."""
    channel_count = pixels.shape[2]
    count = dark = clipped_green = clipped_any = 0
    for row in range(-_EXPOSURE_RADIUS, _EXPOSURE_RADIUS + 1):
        for column in range(-_EXPOSURE_RADIUS, _EXPOSURE_RADIUS + 1):
            if row * row + column * column > _EXPOSURE_RADIUS * _EXPOSURE_RADIUS:
                continue
            sample_x = round_to_pixel(x + column * radius // _EXPOSURE_STEPS_PER_RADIUS)
            sample_y = round_to_pixel(y + row * radius // _EXPOSURE_STEPS_PER_RADIUS)
            brightest = np.uint8(0)
            for channel in range(channel_count):
                brightest = max(brightest, pixels[sample_y, sample_x, channel])
            count += 1
            dark += sample_gray(pixels, sample_x, sample_y) < DARK_LEVEL
            clipped_green += pixels[sample_y, sample_x, channel_count // 2] >= CLIPPED_LEVEL
            clipped_any += 1 if brightest >= CLIPPED_LEVEL else 0
    return 100 * dark // count, 100 * clipped_green // count, 100 * clipped_any // count
