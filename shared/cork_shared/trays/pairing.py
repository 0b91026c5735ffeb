"""Pairs the heads in the two photos of a tray, and rejects any pairing that is not certain."""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from math import isqrt
from typing import NamedTuple

import numpy as np

from cork_shared import vision
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.trays.registration import (
    NO_PARTNER,
    Registration,
    assign_grid_positions,
    find_registrations,
    has_gaps,
    stack_landmarks,
)
from cork_shared.types import PIXEL, SUBPIXEL_BITS, Circle, Frame
from cork_shared.vision.detection.geometry import find_nearest
from cork_shared.vision.detection.tray import MIN_TRAY_HEADS, Detections
from cork_shared.vision.jit.frames import to_pixel_array
from cork_shared.vision.jit.integer_math import IntArray
from cork_shared.vision.quality.descriptor import (
    Descriptor,
    compute_descriptor,
    compute_similarity_matrix,
)

SAME_SIDE = Message(
    "both photos show the same side of the tray; turn it over, and take the second photo again",
    id="tray.same_side",
)
DIFFERENT_TRAYS = Message(
    "the corks stand in other places in the two photos; "
    "photograph the same tray from both sides, with all of it in view",
    id="tray.positions_differ",
)
DIFFERENT_CORKS = Message(
    "the two photos seem to show different corks; photograph the same tray from both sides, "
    "in the same even light",
    id="tray.corks_differ",
)
AMBIGUOUS_PAIRING = Message(
    "the two photos can be paired in more than one way; "
    "leave one hole empty next to a corner, keep the whole tray in view, and take both again",
    id="tray.ambiguous_pairing",
)

# In a smaller tray, one cork lost and one gained could be a coincidence of two different trays.
_MIN_PAIRS_FOR_MOVED_CORK = 12
_COMPARED_HEAD_COUNT = 5
# Half of the compared heads must reach this. Both heads of a cork may carry the same printed mark.
_MIN_SIMILARITY = vision.SAME_HEAD + 100
_NEIGHBOR_COUNT = 8

# In 1/8 of the radius: the points at which a face's color is sampled.
_FACE_POINTS = np.array([(x, y) for x in range(-7, 8) for y in range(-7, 8) if x * x + y * y < 50])
# Rank correlations in thousandths. The two ends of real stoppers give about 650, and unrelated
# corks 0, with a standard error of about 800 / sqrt(count).
_EXPECTED_CORRELATION, _CORRELATION_THRESHOLD, _CORRELATION_DEVIATION = 650, 300, 800
_MIN_PAIRS_FOR_CORRELATION = 10
_REDNESS_BITS = 12


class TraySide:
    """One photo of a tray, and the circles in it."""

    def __init__(self, frame: Frame, detections: Detections) -> None:
        self.detections, self.shape = detections, frame.shape[:2]
        self.colors = _measure_colors(frame, np.array(detections.heads))
        self._frame: Frame | None = frame

    @cached_property
    def descriptors(self) -> list[Descriptor]:
        return list(map(self.get_descriptor, range(len(self.detections.heads))))

    def get_descriptor(self, index: int) -> Descriptor:
        if self._frame is None:
            return self.descriptors[index]
        return compute_descriptor(self._frame, self.detections.heads[index])

    def drop_frame(self) -> None:
        """Compute all `descriptors`, after which the side can be paired without its frame."""
        self._frame = None if self.descriptors else self._frame


class HeadPair(NamedTuple):
    """The two heads of one cork. A head is `None` if it is missing from its photo."""

    first: Circle | None
    second: Circle | None
    # The observed or predicted circle in the second photo, and its row and column there.
    location: Circle
    row: int
    column: int
    # Whether a missing head would lie outside its photo.
    is_out_of_view: bool


class Pairing(NamedTuple):
    # In reading order.
    pairs: list[HeadPair]
    # The correlation of the two sides' colors, in tenths of its standard error. 0 if too few.
    score: int


def measure_pairing(first: TraySide, second: TraySide) -> Pairing:
    """Return the corks of one tray. Raises `InputRejectedError` if pairing fails."""
    # Corks fall out when the tray is turned, so the second photo is the source.
    registrations = find_registrations(second.detections, first.detections)
    if not registrations:
        raise InputRejectedError(DIFFERENT_TRAYS)
    candidates = [entry for entry in registrations if not _is_worse(entry, registrations[0])]
    # If a photo is cut off, a shifted pattern fits equally well, but needs a cork to appear.
    new_counts = [_count_new_heads(candidate, first, second) for candidate in candidates]
    candidates = list(compress(candidates, (count == min(new_counts) for count in new_counts)))
    unmirrored = (candidate for candidate in candidates if not candidate.is_mirrored)
    if any(_shows_same_heads(candidate, first, second) for candidate in unmirrored):
        raise InputRejectedError(SAME_SIDE)
    best = candidates[0]
    pairs = _create_pairs(best, first, second)
    if not _has_enough_matches(pairs, best):
        raise InputRejectedError(DIFFERENT_TRAYS)
    conflicts = [candidate for candidate in candidates[1:] if _is_conflict(candidate, best, second)]
    if any(conflict.is_mirrored >= best.is_mirrored for conflict in conflicts):
        raise InputRejectedError(AMBIGUOUS_PAIRING)
    # A cork's two heads share the color of its bark, whereas two trays may share their gaps.
    heads = [(pair.first, pair.second) for pair in pairs if pair.first and pair.second]
    correlation, error = 0, _CORRELATION_DEVIATION // isqrt(len(heads))
    is_refuted = is_confirmed = False
    if len(heads) >= _MIN_PAIRS_FOR_CORRELATION:
        correlation = _compute_pair_correlation(first, second, heads)
        # In half standard errors. Gaps are evidence too, unless they fit disks turned in place.
        is_marked = not conflicts and has_gaps([(pair.row, pair.column) for pair in pairs])
        margin = (6 if is_marked else 5) * error // 2
        is_refuted = correlation < min(_CORRELATION_THRESHOLD, _EXPECTED_CORRELATION - margin)
        is_confirmed = correlation > max(_CORRELATION_THRESHOLD, margin)
    # Disks that were turned one by one are not mirrored, but neither are two trays' first sides.
    if is_refuted or not (best.is_mirrored or is_confirmed):
        raise InputRejectedError(DIFFERENT_CORKS if best.is_mirrored else DIFFERENT_TRAYS)
    return Pairing(pairs, 10 * correlation // error)


def _is_worse(registration: Registration, best: Registration) -> bool:
    """Empty holes are faint, so they count only as far as `best` matches all of them."""
    return (
        registration.unmatched_head_count >= best.unmatched_head_count + 2
        or registration.unmatched_landmark_count >= 2 * best.unmatched_landmark_count + 2
    )


def _count_new_heads(registration: Registration, first: TraySide, second: TraySide) -> int:
    """Return how many heads of the second photo map to where the first shows no head."""
    partners = registration.partners[: len(second.detections.heads)]
    unmatched = np.flatnonzero((partners == NO_PARTNER) | (partners >= len(first.detections.heads)))
    return sum(_is_in_view(first, x, y) for x, y in registration.locations[unmatched].tolist())


def _is_conflict(registration: Registration, best: Registration, second: TraySide) -> bool:
    head_count = len(second.detections.heads)
    partners, best_partners = registration.partners[:head_count], best.partners[:head_count]
    return bool(((partners != best_partners) & (partners != NO_PARTNER)).any())


def _shows_same_heads(registration: Registration, first: TraySide, second: TraySide) -> bool:
    partners = registration.partners[: len(second.detections.heads)].tolist()
    heads = [(a, b) for b, a in enumerate(partners) if 0 <= a < len(first.detections.heads)]
    start, step = len(heads) // (2 * _COMPARED_HEAD_COUNT), len(heads) // _COMPARED_HEAD_COUNT
    similarities = [
        compute_similarity_matrix([first.get_descriptor(a)], [second.get_descriptor(b)]).item()
        for a, b in heads[start :: max(step, 1)]
    ]
    similar_count = sum(similarity >= _MIN_SIMILARITY for similarity in similarities)
    return 2 * similar_count >= len(similarities) > 0


def _create_pairs(registration: Registration, first: TraySide, second: TraySide) -> list[HeadPair]:
    landmarks = second.detections.heads + second.detections.empty_holes
    unmatched_heads = dict(enumerate(first.detections.heads))
    partners = [unmatched_heads.pop(index, None) for index in registration.partners.tolist()]
    is_hidden = [not _is_in_view(first, x, y) for x, y in registration.locations.tolist()]
    # The remaining heads of the first photo have not even a hole in the second.
    for head in unmatched_heads.values():
        landmarks.append(_predict_in_second(head, registration, second))
        partners.append(head)
    pairs, positions = [], assign_grid_positions(landmarks)
    for index, (circle, partner) in enumerate(zip(landmarks, partners, strict=True)):
        if index < len(second.detections.heads):
            pairs.append(HeadPair(partner, circle, circle, *positions[index], is_hidden[index]))
        elif partner:
            is_visible = _is_in_view(second, circle.x, circle.y)
            pairs.append(HeadPair(partner, None, circle, *positions[index], not is_visible))
    return sorted(pairs, key=lambda pair: (pair.row, pair.column))


def _predict_in_second(head: Circle, registration: Registration, second: TraySide) -> Circle:
    """Return `head` mapped by the similarity transform of two nearby matched landmarks."""
    is_matched = registration.partners != NO_PARTNER
    in_first = registration.locations[is_matched]
    in_second = stack_landmarks(second.detections)[is_matched]
    order = ((in_first - head[:2]) ** 2).sum(axis=1).argsort(kind="stable")
    near, far = order[0], order[min(len(order) - 1, _NEIGHBOR_COUNT)]
    flip = (1, -1 if registration.is_mirrored else 1)
    dx, dy = ((in_first[far] - in_first[near]) * flip).tolist()
    x, y = ((head[:2] - in_first[near]) * flip).tolist()
    u, v = (in_second[far, :2] - in_second[near, :2]).tolist()
    cos, sin, scale = u * dx + v * dy, v * dx - u * dy, max(dx * dx + dy * dy, 1)
    origin_x, origin_y, radius = in_second[near].tolist()
    return Circle(
        origin_x + (cos * x - sin * y) // scale, origin_y + (sin * x + cos * y) // scale, radius
    )


def _is_in_view(side: TraySide, x: int, y: int) -> bool:
    height, width = side.shape
    return min(x, y, width * PIXEL - x, height * PIXEL - y) > side.detections.heads[0].radius


def _has_enough_matches(pairs: Sequence[HeadPair], registration: Registration) -> bool:
    complete_count = sum(bool(pair.first and pair.second) for pair in pairs)
    lost_count = sum(not (pair.second or pair.is_out_of_view) for pair in pairs)
    gained_count = sum(not (pair.first or pair.is_out_of_view) for pair in pairs)
    landmark_count = int((registration.partners != NO_PARTNER).sum())
    return (
        complete_count >= max(MIN_TRAY_HEADS, len(pairs) // 2)
        and lost_count + gained_count <= min(complete_count // 3, (landmark_count - 1) // 3)
        and min(lost_count, gained_count) <= (complete_count >= _MIN_PAIRS_FOR_MOVED_CORK)
    )


def _compute_pair_correlation(
    first: TraySide, second: TraySide, heads: Sequence[tuple[Circle, Circle]]
) -> int:
    """Return the rank correlation of the colors of the paired `heads`, in thousandths."""
    circles = np.array(heads)
    neighbors = find_nearest(circles[:, 0], _NEIGHBOR_COUNT + 1)
    colors = np.array(
        [
            side.colors[:, [side.detections.heads.index(pair[index]) for pair in heads]]
            for index, side in enumerate((first, second))
        ]
    )
    # Illumination varies over a tray in the same way for any corks, so the local mean is removed.
    residuals = colors * neighbors.shape[1] - colors[..., neighbors].sum(axis=-1)
    # A gray photo has no redness.
    residuals = residuals[:, residuals.any(axis=2).all(axis=0)]
    ranks = residuals.argsort(kind="stable").argsort(kind="stable")
    ranks_a, ranks_b = 2 * ranks - (len(circles) - 1)
    return int(1000 * (ranks_a * ranks_b).sum() // max((ranks_a * ranks_a).sum(), 1))


def _measure_colors(frame: Frame, circles: IntArray) -> IntArray:
    """Return the (2, n) brightness and redness of each face's lighter half, which has no pores."""
    pixels = to_pixel_array(frame)
    points = (circles[:, None, :2] + circles[:, None, 2:] * _FACE_POINTS // 8) >> SUBPIXEL_BITS
    x, y = np.clip(points, 0, (pixels.shape[1] - 1, len(pixels) - 1)).T
    lighter_half = np.sort(pixels[y, x], axis=0)[len(_FACE_POINTS) // 2 :]
    sums = lighter_half.sum(axis=0, dtype=np.int64).T + 1
    red, green = sums[0], sums[len(sums) // 2]
    return np.array([green, (red << _REDNESS_BITS) // green])
