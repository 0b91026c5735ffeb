"""Lists the corks of a tray from its two frames, and finds the reference corks among them."""

from collections.abc import Sequence
from itertools import compress, zip_longest

from cork_shared.camera_normalization.references import ReferenceMatch, identify_references
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import ReferenceCork
from cork_shared.scene import Cork, Tray
from cork_shared.trays.pairing import DIFFERENT_TRAYS, HeadPair, TraySide, measure_pairing
from cork_shared.trays.registration import format_tray_position
from cork_shared.types import Frame, HeadRoi
from cork_shared.vision.detection.detector import detect_heads
from cork_shared.vision.detection.tray import Detections

ONE_SIDE_ONLY = Message(
    "no photo shows the other side of this tray; turn the tray over, photograph it, "
    "and add both photos together",
    id="tray.one_side",
)
ONE_TRAY_ONLY = Message(
    "one photo shows more than two heads and the other does not; "
    "show one piece at a time, or both sides of a tray",
    id="tray.mixed_with_piece",
)
LOW_CONTRAST = Message(
    "the corks hardly stand out from the board; paint the board matt black", id="tray.low_contrast"
)
MISSING_CORK = Message(
    "the cork is missing from one photo; put it in the next tray", id="tray.cork_missing"
)
OUT_OF_VIEW = Message(
    "the cork is cut off by the edge of a photo; put it in the next tray, and move the camera back",
    id="tray.cork_cut_off",
)


def find_tray(frames: Sequence[Frame], files: Sequence[str] = ()) -> Tray | None:
    """Return the tray in `frames`, or None for a single piece. Raises as `register_tray` does."""
    detections = detect_frame_heads(frames, files)
    return register_tray(frames, detections, files) if any(map(is_tray_side, detections)) else None


def detect_frame_heads(frames: Sequence[Frame], files: Sequence[str] = ()) -> list[Detections]:
    """Return the heads of each frame. Raises `InputRejectedError` past the limit of heads."""
    detections = []
    for frame, file in zip_longest(frames, files):
        try:
            detections.append(detect_heads(frame))
        except InputRejectedError as error:
            raise InputRejectedError(error.message, file) from None
    return detections


def is_tray_side(frame_detections: Detections) -> bool:
    return len(frame_detections.heads) > 2


def register_tray(
    frames: Sequence[Frame], detections: Sequence[Detections], files: Sequence[str]
) -> Tray:
    """Return the tray whose sides `frames` show. Raises `InputRejectedError` if pairing fails."""
    if len(frames) == 1:
        raise InputRejectedError(ONE_SIDE_ONLY, files[0] if files else None)
    if not all(map(is_tray_side, detections)):
        raise InputRejectedError(ONE_TRAY_ONLY)
    pairs = measure_pairing(*map(TraySide, frames, detections)).pairs
    height, width = frames[1].shape[:2]
    doubt = (
        LOW_CONTRAST
        if any(frame_detections.has_low_contrast for frame_detections in detections)
        else None
    )
    return Tray(tuple(map(_create_cork, pairs)), (width, height), doubt)


def find_reference_corks(
    corks: Sequence[Sequence[HeadRoi]], references: Sequence[ReferenceCork]
) -> list[bool]:
    """Return whether each of `corks`, given as its two heads, is one of `references`.

    Raises `InputRejectedError` if a reference cork stands at different positions in the two photos.
    """
    first_rois, second_rois = zip(*corks, strict=True)
    first_side = identify_references(references, first_rois)
    second_side = _identify_second_side(first_side, references, second_rois)
    first_indexes, second_indexes = (
        {head.reference.name: index for index, head in enumerate(side) if head}
        for side in (first_side, second_side)
    )
    if any(second_indexes.get(name, index) != index for name, index in first_indexes.items()):
        raise InputRejectedError(DIFFERENT_TRAYS)
    # One head of a reference cork may be dirty, so either is enough to identify it.
    return [any(heads) for heads in zip(first_side, second_side, strict=True)]


def _identify_second_side(
    first_side: Sequence[ReferenceMatch | None],
    references: Sequence[ReferenceCork],
    rois: Sequence[HeadRoi],
) -> list[ReferenceMatch | None]:
    """The other heads are skipped if every reference cork is where the first side showed it."""
    expected = identify_references(references, list(compress(rois, first_side)))
    if len(expected) < len(references) or not all(expected):
        return identify_references(references, rois)
    remaining = iter(expected)
    return [head and next(remaining) for head in first_side]


def _create_cork(pair: HeadPair) -> Cork:
    fault = None
    if not (pair.first and pair.second):
        fault = OUT_OF_VIEW if pair.is_out_of_view else MISSING_CORK
    return Cork(
        format_tray_position(pair.row, pair.column), (pair.first, pair.second), pair.location, fault
    )
