"""The named defects of a head. Importing it loads neither NumPy nor Numba."""

from typing import Literal, NamedTuple, get_args

from cork_shared.core.message import Message

DefectType = Literal["worm_hole", "large_pore", "crack", "through_hole", "chip", "green_stain"]
DEFECT_TYPES: tuple[DefectType, ...] = get_args(DefectType)
DEFECT_LABELS: dict[DefectType, Message] = {
    "worm_hole": Message("worm hole"),
    "large_pore": Message("large pore"),
    "crack": Message("crack"),
    "through_hole": Message("through hole"),
    "chip": Message("chip"),
    "green_stain": Message("green stain"),
}
# The RGB color of each type's outline in a picture. None is a color of cork.
DEFECT_COLORS: dict[DefectType, tuple[int, int, int]] = {
    "worm_hole": (255, 0, 200),
    "large_pore": (255, 240, 0),
    "crack": (255, 255, 255),
    "through_hole": (255, 40, 40),
    "chip": (70, 110, 255),
    "green_stain": (0, 255, 70),
}

# Why a person rejected a piece for its body, which no camera sees.
RejectionReason = Literal["body_crack", "body_worm_hole", "body_green_stain", "body_other"]
REJECTION_LABELS: dict[RejectionReason, Message] = {
    "body_crack": Message("crack in the body"),
    "body_worm_hole": Message("worm hole in the body"),
    "body_green_stain": Message("green stain on the body"),
    "body_other": Message("other fault of the body"),
}

# The head in the first frame, or in the second.
HeadName = Literal["a", "b"]
HEAD_NAMES: tuple[HeadName, ...] = get_args(HeadName)
# A defect's geometry has this many units in its head's radius.
RADIUS_UNITS = 1000


class Defect(NamedTuple):
    """One defect of a head. Events store the fields in this order.

    Its outline is the set of points at `radius` from the segment (`x`, `y`) ± (`dx`, `dy`). These
    are in 1/RADIUS_UNITS of the head's radius, from the head's center, with y downwards.
    """

    type: DefectType
    # A crack's length, a chip's depth from the rim, or else the diameter.
    size_um: int
    x: int
    y: int
    radius: int
    dx: int = 0
    dy: int = 0
