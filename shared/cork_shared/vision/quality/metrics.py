"""Image-quality metrics of one head (noise, blur, color and flare), and cues to its material."""

from math import isqrt
from typing import NamedTuple

import numpy as np

from cork_shared.types import PIXEL, Circle, Frame, ImageQuality
from cork_shared.vision.features.filters import (
    FULL_GAIN,
    FULL_WEIGHT,
    HALF_FACE_MASK,
    HALF_OFFSETS,
    HALF_SIZE,
    PATCH_SIZE,
    Patch,
    mul_int32,
    smooth_patch,
    to_int32,
)
from cork_shared.vision.features.normalize import CORK_LEVEL
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray, sample_bilinear, sample_gray, to_pixel_array
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    LOG_BITS,
    SINE_BITS,
    SINES,
    IntArray,
    fixed_log2,
    integer_sqrt,
    polar_to_pixel,
    round_to_pixel,
    select_kth_abs,
)

# Sensor noise makes a blurred image look sharp to every other metric. It is a standard deviation of
# the green channel, in 1/16 of a level.
NOISE_UNIT = 16
# The blur thresholds hold as they are up to the first value, and with an allowance up to the
# second.
BASELINE_NOISE, MAX_NOISE = 4 * NOISE_UNIT, 9 * NOISE_UNIT

_NOISE_GRID_SIZE = 16
_NOISE_SAMPLE_COUNT = _NOISE_GRID_SIZE**2
# The median absolute response of the 3x3 filter to Gaussian noise is 4.05 standard deviations.
_NOISE_RESPONSE_PERCENT = 405


def estimate_noise(pixels: PixelArray, circle: Circle) -> int:
    """Return the noise of the head at `circle`, in 1/NOISE_UNIT of a level.

    Texture inflates the estimates on both face and background, so the lower one counts. A clipped
    background has no noise, so the result is at least half of the face's estimate.
    """
    face, background = _measure_noise_responses(pixels, *circle)
    return max(min(face, background), face // 2) * NOISE_UNIT * 100 // _NOISE_RESPONSE_PERCENT


def compute_excess_noise(noise: int) -> int:
    """Return the standard deviation that `noise` adds to `BASELINE_NOISE`; variances add."""
    return isqrt(max(noise**2 - BASELINE_NOISE**2, 0))


@jit_kernel
def _measure_noise_responses(pixels: PixelArray, x: int, y: int, radius: int) -> tuple[int, int]:
    """Return the median filter response on the face, and on a ring at 9/8 of the radius."""
    pitch = max(round_to_pixel(radius // 128), 1)
    responses = np.empty((2, _NOISE_SAMPLE_COUNT), np.int64)
    for index in range(_NOISE_SAMPLE_COUNT):
        # The grid spans 2/3 of the radius each way, so that its corners stay inside the face.
        column = round_to_pixel(
            x + (2 * (index % _NOISE_GRID_SIZE) + 1 - _NOISE_GRID_SIZE) * radius // 24
        )
        row = round_to_pixel(
            y + (2 * (index // _NOISE_GRID_SIZE) + 1 - _NOISE_GRID_SIZE) * radius // 24
        )
        responses[0, index] = _apply_noise_filter(pixels, column, row, pitch)
        column, row = polar_to_pixel(
            x, y, radius * 9 // 8, index * FULL_TURN // _NOISE_SAMPLE_COUNT
        )
        responses[1, index] = _apply_noise_filter(pixels, column, row, pitch)
    median_rank = _NOISE_SAMPLE_COUNT // 2
    return select_kth_abs(responses[0], median_rank), select_kth_abs(responses[1], median_rank)


@jit_inline
def _apply_noise_filter(pixels: PixelArray, x: int, y: int, pitch: int) -> int:
    """Return the second difference in both axes (Immerkær, 1996), which cancels most edges."""
    height, width, channel_count = pixels.shape
    response = 0
    for dy in range(-1, 2):
        row = min(max(y + dy * pitch, 0), height - 1)
        for dx in range(-1, 2):
            column = min(max(x + dx * pitch, 0), width - 1)
            response += (
                (3 * dy * dy - 2) * (3 * dx * dx - 2) * pixels[row, column, channel_count >> 1]
            )
    return response


_RAY_COUNT = 96
# A ray samples the rim in steps of 1/128 of the radius, which is half a patch pixel.
_STEPS_PER_RADIUS = 128
# A profile extends this many steps to each side of the rim. A wide difference spans four.
_PROFILE_RADIUS = 7
_WIDE_SPAN = 4
# Scales the squared wide-to-narrow energy ratio to the blur variance; calibrated on known blurs.
_SOFTNESS_SCALE = 700
# In gray levels per step. On a fainter rim, the grain would be measured instead.
_MIN_RIM_STEP = 12
# `spill` is shifted by this much during selection, which ranks absolute values.
_SPILL_BIAS = 1000
# The background is sampled at this percentage of the radius, clear of the rim's blur.
_BACKGROUND_RADIUS_PERCENT = 109
# The face is sampled on a square grid of this side, and its colors are hashed to this many bits.
_FACE_GRID_SIZE = 32
_COLOR_HASH_BITS = 14


def conditions(frame: Frame, circle: Circle) -> ImageQuality:
    """Return the image-quality metrics of the head at `circle`. The material cues are left at 0."""
    pixels = to_pixel_array(frame)
    has_rim, softness, spill, backdrop = _measure_rim_metrics(pixels, *circle)
    has_detail, crispness, saturation, colours, darkest = _measure_face_metrics(pixels, *circle)
    return ImageQuality(
        diameter=round_to_pixel(2 * circle.radius),
        softness=softness if has_rim else None,
        spill=spill if has_rim else None,
        crispness=crispness if has_detail else None,
        saturation=saturation,
        colours=colours,
        backdrop=backdrop,
        darkest=darkest,
        noise=estimate_noise(pixels, circle),
    )


@jit_kernel
def _measure_rim_metrics(
    pixels: PixelArray, x: int, y: int, radius: int
) -> tuple[bool, int, int, int]:
    """Return whether the rim is measurable, then `softness`, `spill` and `background`.

    Rays that meet a pit or a clamp at the rim are excluded.
    """
    rays = np.empty((4, _RAY_COUNT), np.int64)
    _measure_rim_profiles(pixels, x, y, radius, np.empty(2 * _PROFILE_RADIUS + 1, np.int64), rays)
    steepness, energy_ratios, spills = rays[0], rays[1], rays[2]
    # A cork's side can hide half of the background, so the lower quartile is used.
    background = 16 * select_kth_abs(rays[3], _RAY_COUNT // 4)
    median_steepness, count = select_kth_abs(steepness, _RAY_COUNT // 2), 0
    for ray in range(_RAY_COUNT):
        energy_ratios[count], spills[count] = energy_ratios[ray], max(spills[ray] + _SPILL_BIAS, 0)
        count += 2 * steepness[ray] >= median_steepness
    energy_ratio = select_kth_abs(energy_ratios[:count], count // 2)
    spill = select_kth_abs(spills[:count], count // 2)
    softness = _SOFTNESS_SCALE * energy_ratio * energy_ratio // (1000 * 1000)
    return median_steepness >= _MIN_RIM_STEP * PIXEL, softness, spill - _SPILL_BIAS, background


@jit_kernel
def measure_directional_softness(
    pixels: PixelArray, x: int, y: int, radius: int
) -> tuple[int, int, int]:
    """Return the rim's mean `softness`, and its axial and diagonal parts.

    All are 0 if the rim is too faint. A cork's side can blur half of its rim, so of two opposite
    sectors the sharper one counts.
    """
    rays = np.empty((4, _RAY_COUNT), np.int64)
    _measure_rim_profiles(pixels, x, y, radius, np.empty(2 * _PROFILE_RADIUS + 1, np.int64), rays)
    if select_kth_abs(rays[0], _RAY_COUNT // 2) < _MIN_RIM_STEP * PIXEL:
        return 0, 0, 0
    ratios, sector = np.empty(8, np.int64), np.empty(_RAY_COUNT // 8, np.int64)
    for index in range(len(ratios)):
        first_ray = index * len(sector) - len(sector) // 2 + _RAY_COUNT
        for ray in range(len(sector)):
            sector[ray] = rays[1, (first_ray + ray) % _RAY_COUNT]
        ratios[index] = select_kth_abs(sector, len(sector) // 2)
    for index in range(4):
        ratio = min(ratios[index], ratios[index + 4])
        ratios[index] = _SOFTNESS_SCALE * ratio * ratio // (1000 * 1000)
    return (
        (ratios[0] + ratios[1] + ratios[2] + ratios[3]) // 4,
        (ratios[0] - ratios[2]) // 2,
        (ratios[1] - ratios[3]) // 2,
    )


@jit_inline
def _measure_rim_profiles(
    pixels: PixelArray, x: int, y: int, radius: int, profile: IntArray, rays: IntArray
) -> None:
    """Fill `rays` with each ray's steepest step, energy ratio, spill and background level.

    The more an edge is blurred, the closer the energy of wide differences comes to that of narrow
    ones.
    """
    for ray in range(_RAY_COUNT):
        angle = (2 * ray + 1) * FULL_TURN // (2 * _RAY_COUNT)
        for i in range(len(profile)):
            profile[i] = _sample_ray(pixels, x, y, radius, angle, (i - _PROFILE_RADIUS) * PIXEL)
        narrow_energy = wide_energy = steepest = 0
        for i in range(len(profile) - _WIDE_SPAN):
            wide_energy += (profile[i + _WIDE_SPAN] - profile[i]) * (
                profile[i + _WIDE_SPAN] - profile[i]
            )
        peak_index = 1
        for i in range(len(profile) - 1):
            step = abs(profile[i + 1] - profile[i])
            narrow_energy += step * step
            if step > steepest and 0 < i < len(profile) - 2:
                steepest, peak_index = step, i
        before = abs(profile[peak_index] - profile[peak_index - 1])
        after = abs(profile[peak_index + 2] - profile[peak_index + 1])
        # A parabola through the three steepest steps locates the edge to a fraction of a step.
        peak_offset = PIXEL * (after - before) // (2 * max(2 * steepest - before - after, 1))
        edge = (
            (peak_index - _PROFILE_RADIUS) * PIXEL
            + PIXEL // 2
            + min(max(peak_offset, -PIXEL // 2), PIXEL // 2)
        )
        near_level = _sample_ray(pixels, x, y, radius, angle, edge + 3 * PIXEL // 2)
        far_level = _sample_ray(pixels, x, y, radius, angle, edge + 6 * PIXEL)
        column, row = polar_to_pixel(x, y, radius * _BACKGROUND_RADIUS_PERCENT // 100, angle)
        rays[0, ray] = steepest
        rays[1, ray] = 1000 * wide_energy // (_WIDE_SPAN * _WIDE_SPAN * narrow_energy)
        rays[2, ray] = (
            1000 * (near_level - far_level) // (profile[peak_index] - profile[peak_index + 1])
        )
        rays[3, ray] = sample_gray(pixels, column, row)


@jit_inline
def _sample_ray(pixels: PixelArray, x: int, y: int, radius: int, angle: int, offset: int) -> int:
    """Return the green level at `offset`, in 1/256 of a step, outside the circle."""
    distance = radius + offset * radius // (_STEPS_PER_RADIUS * PIXEL)
    dx, dy = (distance * COSINES[angle]) >> SINE_BITS, (distance * SINES[angle]) >> SINE_BITS
    return sample_bilinear(pixels, x + dx, y + dy, pixels.shape[2] >> 1)


@jit_kernel
def _measure_face_metrics(
    pixels: PixelArray, x: int, y: int, radius: int
) -> tuple[bool, int, int, int, int]:
    """Return whether detail exceeds noise, then crispness, saturation, colors and darkest."""
    height, width, channel_count = pixels.shape
    pitch, green = max(round_to_pixel(radius // _STEPS_PER_RADIUS), 1), channel_count >> 1
    noise = fine = coarse = green_sum = tint_sum = color_count = 0
    darkest, is_color_present = 16 * 255, np.zeros(1 << _COLOR_HASH_BITS, np.uint8)
    for sample_index in range(_FACE_GRID_SIZE * _FACE_GRID_SIZE):
        row = round_to_pixel(
            y
            + (2 * (sample_index // _FACE_GRID_SIZE) + 1 - _FACE_GRID_SIZE)
            * radius
            // (3 * _FACE_GRID_SIZE // 2)
        )
        column = round_to_pixel(
            x
            + (2 * (sample_index % _FACE_GRID_SIZE) + 1 - _FACE_GRID_SIZE)
            * radius
            // (3 * _FACE_GRID_SIZE // 2)
        )
        if not (2 * pitch <= row < height - 2 * pitch and 2 * pitch <= column < width - 2 * pitch):
            continue
        r, g, b = pixels[row, column, 0], pixels[row, column, green], pixels[row, column, -1]
        green_sum, tint_sum = green_sum + g, tint_sum + r - b
        color_hash = np.uint16((r * 9973 + g * 181 + b * 23459) & ((1 << _COLOR_HASH_BITS) - 1))
        color_count = color_count + 1 - is_color_present[color_hash]
        is_color_present[color_hash] = 1
        # Samples alternate between the horizontal and the vertical direction.
        step_x = pitch * ((sample_index + sample_index // _FACE_GRID_SIZE) & 1)
        step_y = pitch - step_x
        noise_response = fine_response = coarse_response = spot_level = 0
        for side in range(-1, 2):
            v, u = row + side * step_x, column + side * step_y
            center_pair = 2 * np.int64(pixels[v, u, green])
            inner_pair = (
                np.int64(pixels[v - step_y, u - step_x, green])
                + pixels[v + step_y, u + step_x, green]
            )
            outer_pair = np.int64(pixels[v - 2 * step_y, u - 2 * step_x, green])
            outer_pair += pixels[v + 2 * step_y, u + 2 * step_x, green]
            weight = 2 - abs(side)
            noise_response += (inner_pair - center_pair) * (1 if side else -2)
            fine_response = fine_response + weight * (inner_pair - center_pair)
            coarse_response = coarse_response + weight * (outer_pair - center_pair)
            spot_level += weight * (inner_pair + center_pair)
        noise = noise + abs(noise_response)
        fine = fine + abs(fine_response)
        coarse = coarse + abs(coarse_response)
        darkest = min(darkest, spot_level)
    has_detail = coarse > noise
    # The three filters have the same noise gain, and the first passes little but noise.
    fine, coarse = max(fine * fine - noise * noise, 1), max(coarse * coarse - noise * noise, 1)
    crispness = 1000 * (fixed_log2(fine) - fixed_log2(coarse)) >> LOG_BITS
    return has_detail, crispness, 1000 * tint_sum // green_sum, color_count, darkest


# The level of defect-free cork in the downsampled patch.
_DOWNSAMPLED_CORK_LEVEL = CORK_LEVEL * FULL_GAIN
# A gradient of 1% of that level per pixel has half weight.
_GRADIENT_REGULARIZER = (_DOWNSAMPLED_CORK_LEVEL // 25) ** 2
_SQUARED_RADII = np.add.outer(HALF_OFFSETS**2, HALF_OFFSETS**2)
# Rings are 4 patch pixels wide. Those from a quarter of the radius to the face's edge are used.
_RING_INDICES = np.searchsorted((4 * np.arange(1, HALF_SIZE)) ** 2, _SQUARED_RADII).astype(np.uint8)
_FIRST_RING, _LAST_RING = 4, 14
# Fibers are measured in square blocks of this side that lie wholly inside the face.
_BLOCK_SIZE = 12
_BLOCK_CORNERS = np.array(
    [
        (top, left)
        for top in range(0, PATCH_SIZE, _BLOCK_SIZE)
        for left in range(0, PATCH_SIZE, _BLOCK_SIZE)
        if HALF_FACE_MASK[
            top // 2 : (top + _BLOCK_SIZE) // 2, left // 2 : (left + _BLOCK_SIZE) // 2
        ].all()
    ]
)


class MaterialCues(NamedTuple):
    """Cues that a face is not cork, in thousandths. The field names are keys in `.cork` files.

    Each rises as the face deviates from one property of cork. Cork is matte, so its marks are
    darker than the rest. It has deep pores. It grew, so it has no circles and no symmetry. It is
    made of cells, so its grain has no fibers.
    """

    # The skewness of small marks: positive if they are lighter than their surroundings.
    glints: int
    # The relative intensity of the darkest spot.
    shallowness: int
    # The largest alignment of the edges in any ring with that ring.
    circles: int
    # The face's correlation with itself after a rotation by 180 degrees.
    symmetry: int
    # The orientation coherence of the grain, at the lower tercile of the blocks.
    fibres: int


def measure_material_cues(intensity: Patch, downsampled: Patch) -> MaterialCues:
    """Return the cues for the `intensity` and `downsampled` fields of a `NormalizedPatch`."""
    return MaterialCues(*_compute_material_cues(intensity, downsampled))


@jit_kernel
def _compute_material_cues(intensity: Patch, downsampled: Patch) -> tuple[int, int, int, int, int]:
    local_mean = smooth_patch(smooth_patch(downsampled))
    wide_mean = smooth_patch(smooth_patch(smooth_patch(local_mean)))
    cube_sum = absolute_cube_sum = energy = cross_energy = 0
    darkest = _DOWNSAMPLED_CORK_LEVEL
    for y in range(HALF_SIZE):
        for x in range(HALF_SIZE):
            inside = np.int64(HALF_FACE_MASK[y, x] == FULL_WEIGHT)
            mark = inside * (downsampled[y, x] - local_mean[y, x])
            cube_sum = cube_sum + mark * mark * mark
            absolute_cube_sum = absolute_cube_sum + abs(mark * mark * mark)
            opposite = HALF_SIZE - 1 - y, HALF_SIZE - 1 - x
            detail = local_mean[y, x] - wide_mean[y, x]
            opposite_detail = local_mean[opposite] - wide_mean[opposite]
            energy = energy + inside * detail * detail
            cross_energy = cross_energy + inside * detail * opposite_detail
            darkest = min(darkest, downsampled[y, x] if inside else _DOWNSAMPLED_CORK_LEVEL)
    return (
        1000 * cube_sum // absolute_cube_sum,
        1000 * darkest // _DOWNSAMPLED_CORK_LEVEL,
        _measure_ring_alignment(downsampled),
        1000 * cross_energy // energy,
        _measure_grain_coherence(intensity),
    )


@jit_inline
def _measure_ring_alignment(downsampled: Patch) -> int:
    sums = np.zeros((2, HALF_SIZE), np.int64)
    for y in range(1, HALF_SIZE - 1):
        for x in range(1, HALF_SIZE - 1):
            ring = _RING_INDICES[y, x]
            if _FIRST_RING <= ring <= _LAST_RING:
                dx = downsampled[y, x + 1] - downsampled[y, x - 1]
                dy = downsampled[y + 1, x] - downsampled[y - 1, x]
                radial = dx * HALF_OFFSETS[x] + dy * HALF_OFFSETS[y]
                tangential = dy * HALF_OFFSETS[x] - dx * HALF_OFFSETS[y]
                energy = (dx * dx + dy * dy + _GRADIENT_REGULARIZER) * _SQUARED_RADII[y, x]
                sums[0, ring] += 1000 * (radial * radial - tangential * tangential) // energy
                sums[1, ring] += 1
    max_alignment = -1000
    for ring in range(_FIRST_RING, _LAST_RING + 1):
        max_alignment = max(max_alignment, sums[0, ring] // sums[1, ring])
    return max_alignment


@jit_inline
def _measure_grain_coherence(intensity: Patch) -> int:
    """Return the `fibres` cue, from the structure tensor of each block."""
    coherences = np.empty(len(_BLOCK_CORNERS), np.int64)
    for block in range(len(_BLOCK_CORNERS)):
        top, left = _BLOCK_CORNERS[block, 0], _BLOCK_CORNERS[block, 1]
        xx = yy = xy = to_int32(0)
        for y in range(top, top + _BLOCK_SIZE):
            above = intensity[y - 1, left:]
            center = intensity[y, left - 1 :]
            below = intensity[y + 1, left:]
            for x in range(_BLOCK_SIZE):
                dx, dy = center[x + 2] - center[x], below[x] - above[x]
                xx, yy = to_int32(xx + mul_int32(dx, dx)), to_int32(yy + mul_int32(dy, dy))
                xy = to_int32(xy + mul_int32(dx, dy))
        coherences[block] = 1000 * integer_sqrt((xx - yy) * (xx - yy) + 4 * xy * xy) // (xx + yy)
    return select_kth_abs(coherences, len(coherences) // 3)
