"""Chooses the one instruction that would most improve the photos of a tray."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cork_shared import vision
from cork_shared.camera_normalization.domain_shift import FLARE, SOFTER
from cork_shared.camera_normalization.fit import POOR_FIT
from cork_shared.camera_normalization.local_optics import estimate_local_optics
from cork_shared.camera_normalization.numerics import compute_median
from cork_shared.camera_normalization.uncertainty import NEAR_BOUNDARY
from cork_shared.core.message import Message
from cork_shared.scene import Scene
from cork_shared.trays.tray import LOW_CONTRAST, OUT_OF_VIEW, is_tray_side
from cork_shared.types import Circle, Frame, HeadRoi, LocalOptics
from cork_shared.vision.detection.tray import Detections
from cork_shared.vision.quality.checks import BLURRED, CUT_OFF, TOO_BRIGHT, TOO_DARK, TOO_NOISY

NO_TRAY = Message(
    "no tray of corks is in view; hold the camera above the middle of the tray", id="advice.no_tray"
)
MOVE_BACK = Message(
    "part of the tray is outside the photo; move the camera back", id="advice.move_back"
)
WIPE_LENS = Message(
    "stray light veils the photo; wipe the lens, and shade it from windows and lamps",
    id="advice.wipe_lens",
)
REFOCUS = Message(
    "the photo is out of focus; tap a cork to focus, and hold the camera still", id="advice.refocus"
)
LOWER_BRIGHTNESS = Message(
    "the corks are overexposed; tap a cork, and slide the brightness down",
    id="advice.lower_brightness",
)
ADD_LIGHT = Message("there is too little light on the tray; add a lamp", id="advice.add_light")
HOLD_STILL = Message(
    "the camera moved during the photo; rest it on a stand or a shelf", id="advice.hold_still"
)
SOFT_CORNERS = Message(
    "the corners of the photo are out of focus; move the camera a little further away",
    id="advice.soft_corners",
)
SOFT_SIDES = (
    Message("the left side is out of focus; hold the camera level", id="advice.soft_left"),
    Message("the right side is out of focus; hold the camera level", id="advice.soft_right"),
    Message("the top of the photo is out of focus; hold the camera level", id="advice.soft_top"),
    Message(
        "the bottom of the photo is out of focus; hold the camera level", id="advice.soft_bottom"
    ),
)
EVEN_LIGHT = Message(
    "the light differs from that of training; put the lamps where they were, "
    "and keep shadows off the tray",
    id="advice.even_light",
)
CHECK_PITCH = Message(
    "the corks of this tray are not of the product's size; check the product and the tray's pitch",
    id="advice.check_pitch",
)

_INSTRUCTIONS = {
    NEAR_BOUNDARY: EVEN_LIGHT,
    POOR_FIT: EVEN_LIGHT,
    CUT_OFF: MOVE_BACK,
    OUT_OF_VIEW: MOVE_BACK,
    FLARE: WIPE_LENS,
    BLURRED: REFOCUS,
    SOFTER: REFOCUS,
    TOO_BRIGHT: LOWER_BRIGHTNESS,
    TOO_DARK: ADD_LIGHT,
    TOO_NOISY: ADD_LIGHT,
}
# A cause gets an instruction if it affects more than one head in this many, and more than two.
_AFFECTED_DIVISOR, _MAX_CHANCE_COUNT = 6, 2
# Limits on `LocalOptics`: the span of flare, the span of softness, and the directional softness.
_MAX_FLARE_SPAN, _MAX_SOFTNESS_SPAN, _MAX_DIRECTIONAL_SOFTNESS = 330, 110, 65


def check_side(frame: Frame, detections: Detections) -> Message | None:
    """Return an instruction if `frame`, one side of a tray, should be taken again, or `None`."""
    if not is_tray_side(detections):
        return NO_TRAY
    if detections.has_low_contrast:
        return LOW_CONTRAST
    circles = detections.heads
    advice = _choose_instruction([vision.unfit_reason(frame, circle) for circle in circles])
    if advice not in (None, REFOCUS):
        return advice
    optics = estimate_local_optics([HeadRoi(frame, circle) for circle in circles], circles)
    return _diagnose_optics(circles, optics) or advice


def find_advice(scene: Scene) -> Message | None:
    """Return the instruction for the graded `scene`, or `None` if it is not a poor tray."""
    if not scene.is_tray:
        return None
    reason_ids = [piece.reason and piece.reason.id for piece in scene.pieces]
    if 2 * reason_ids.count("piece.wrong_size") > len(reason_ids):
        return CHECK_PITCH
    reason = scene.abstain_reason or (scene.pieces[0].reason if scene.is_refused_tray else None)
    if reason and reason not in _INSTRUCTIONS:
        return reason
    reasons = [piece.reason if piece.reason in _INSTRUCTIONS else None for piece in scene.pieces]
    advice = _INSTRUCTIONS[reason] if reason else _choose_instruction(reasons)
    if advice not in (None, REFOCUS, EVEN_LIGHT):
        return advice
    for side in zip(*(piece.heads for piece in scene.pieces if piece.heads), strict=True):
        optics = [head.optics for head in side if head.optics]
        if optics and (cause := _diagnose_optics([head.circle for head in side], optics)):
            return cause
    return advice


def _choose_instruction(causes: Sequence[Message | None]) -> Message | None:
    counts = Counter(_INSTRUCTIONS.get(cause, cause) for cause in causes if cause)
    max_count = max(len(causes) // _AFFECTED_DIVISOR, _MAX_CHANCE_COUNT)
    return next((advice for advice, count in counts.most_common(1) if count > max_count), None)


def _diagnose_optics(circles: Sequence[Circle], optics: Sequence[LocalOptics]) -> Message | None:
    """Return the instruction for a photo whose heads at `circles` have `optics`, or `None`."""
    flare, _, softness, axial, diagonal = np.array(optics).T
    if np.ptp(flare) > _MAX_FLARE_SPAN:
        return WIPE_LENS
    if compute_median(axial) ** 2 + compute_median(diagonal) ** 2 > _MAX_DIRECTIONAL_SOFTNESS**2:
        return HOLD_STILL
    if np.ptp(softness) <= _MAX_SOFTNESS_SPAN:
        return None
    # The softness of the outer third of the heads on each side, less that of the opposite third.
    third, excesses = max(len(circles) // 3, 1), []
    for coordinates in np.array([circle[:2] for circle in circles]).T:
        ordered = softness[np.argsort(coordinates, kind="stable")]
        excess = int(ordered[:third].sum() - ordered[-third:].sum()) // third
        excesses += [excess, -excess]
    is_one_sided = 3 * max(excesses) > np.ptp(softness)
    return SOFT_SIDES[excesses.index(max(excesses))] if is_one_sided else SOFT_CORNERS
