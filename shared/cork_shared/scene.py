"""The pipeline's one result type: the pieces that a pair of frames shows.

A single cork is a scene of one piece. Each stage of the pipeline returns a copy of the scene in
which the pieces have advanced from "detected" through "measured" to a final status.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal

from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.core.rules import Rule
from cork_shared.defect_types import HEAD_NAMES, HeadName
from cork_shared.types import PIXEL, Circle, Frame, Head, HeadRoi

PieceStatus = Literal["detected", "measured", "graded", "unsure", "refused", "reference", "taught"]
# For each frame, the map from its pixels to those of its file, which may have been larger.
CircleMaps = Sequence[Callable[[Circle], Circle]]

MULTIPLE_HEADS = Message(
    "more than one head is in view; show one piece at a time", id="photo.multiple_heads"
)


@dataclass(frozen=True)
class Cork:
    """Where one cork stands in a tray."""

    # Its tray position, such as "C7".
    place: str
    # Its head in each frame, or None where that frame does not show it.
    circles: tuple[Circle | None, Circle | None]
    # Where it is, or would be, in the second frame, which shows the tray as it lies for picking.
    location: Circle
    # Why it cannot be graded, if it cannot.
    fault: Message | None = None


@dataclass(frozen=True)
class Tray:
    # In reading order.
    corks: tuple[Cork, ...]
    # The width and the height of the second frame, in pixels.
    size: tuple[int, int]
    # Why none of its grades can be trusted, if there is a reason.
    doubt: Message | None = None


@dataclass(frozen=True)
class PieceResult:
    """One piece, with all that the pipeline has found out about it so far."""

    status: PieceStatus
    grade_index: int | None = None
    grade: str | None = None
    confidence: float | None = None
    reason: Message | None = None
    heads: tuple[Head, ...] = ()
    # The file that a refusal is about.
    file: str | None = None
    # The rule that lowered the grade, if one did, and the grade that the classifier gave.
    rule: Rule | None = None
    grade_before_rules: str | None = None
    # The piece is unsure only because it lies near another grade.
    is_ambiguous: bool = False
    # The mean diameter of the two heads and the larger ovality, or None without a scale.
    diameter_um: int | None = None
    ovality_um: int | None = None
    # For each head, the grade of a piece whose two heads are like it.
    head_grades: tuple[str, ...] = ()
    # A tray lies with head "b" up for picking, so a piece with "a" is one to turn over.
    better_head: HeadName | None = None
    # None outside a tray.
    cork: Cork | None = None
    # The heads that were detected. A refused piece may have fewer than two.
    rois: tuple[HeadRoi, ...] = field(default=(), compare=False, repr=False)
    # One for each of `rois`, which identifies its head. A tray has none before `describe_pieces`.
    descriptors: tuple[bytes, ...] = field(default=(), compare=False, repr=False)
    # The whole frames of a single piece.
    frames: tuple[Frame, ...] = field(default=(), compare=False, repr=False)
    # Draws each head at a given size in pixels, for a piece that has no frames, such as a scan.
    renderer: Callable[[int], list[Frame]] | None = field(default=None, compare=False, repr=False)

    @property
    def tray_position(self) -> str | None:
        return self.cork.place if self.cork else None

    @property
    def error(self) -> InputRejectedError | None:
        return (
            InputRejectedError(self.reason, self.file)
            if self.status == "refused" and self.reason
            else None
        )

    def reject(self, reason: Message, file: str | None = None) -> "PieceResult":
        """Return this piece as refused for `reason`, which is about `file`."""
        return replace(self, status="refused", reason=reason, file=file, heads=())

    def format_name(self, scene_name: str) -> str:
        return f"{scene_name}/{self.cork.place}" if self.cork else scene_name


@dataclass(frozen=True)
class Scene:
    pieces: tuple[PieceResult, ...]
    # The pieces were photographed together. That holds without a `tray` too, for a tray that was
    # refused whole and for crops that were cut from one.
    is_tray: bool = False
    tray: Tray | None = None
    frames: tuple[Frame, ...] = field(default=(), compare=False, repr=False)
    # The camera transforms that the heads were measured through.
    transforms: tuple[CameraTransform, ...] = ()
    # Why every piece is unsure, if there is such a reason.
    abstain_reason: Message | None = None
    # For a graded tray whose photos are poor or refused: the one thing that the user should change.
    advice: Message | None = None

    @classmethod
    def from_error(
        cls, error: InputRejectedError, frames: Sequence[Frame] = (), is_tray: bool = False
    ) -> "Scene":
        """Return a scene that is refused whole. It keeps no traceback, which would hold frames."""
        piece = PieceResult("refused", reason=error.message, file=error.file, frames=tuple(frames))
        return cls((piece,), is_tray, frames=tuple(frames))

    @property
    def is_refused_tray(self) -> bool:
        return self.is_tray and all(piece.status == "refused" for piece in self.pieces)

    @property
    def piece(self) -> PieceResult:
        """The only piece of a scene that is not a tray, or is refused whole."""
        (piece,) = self.pieces
        return piece

    @property
    def expected_changes(self) -> float | None:
        """The fraction of pieces that the training camera would grade otherwise, if known."""
        counts = (match.changes_per_thousand for match in self.transforms)
        return max((count / 1000 for count in counts if count is not None), default=None)

    def require_piece(self) -> PieceResult:
        """Return the only piece. Raises `InputRejectedError` for a refused piece or a tray."""
        if self.is_tray:
            first = self.pieces[0]
            raise InputRejectedError(
                MULTIPLE_HEADS, first.rois[0].file if first.rois else first.file
            )
        if refusal := self.piece.error:
            raise refusal
        return self.piece

    def map_pieces(self, function: Callable[[PieceResult], PieceResult]) -> "Scene":
        return replace(self, pieces=tuple(map(function, self.pieces)))

    def drop_frames(self) -> "Scene":
        """Return the scene without its pictures, so that many scenes fit in memory."""
        scene = self.map_pieces(lambda piece: replace(piece, rois=(), frames=(), renderer=None))
        return replace(scene, frames=())

    def to_json(
        self, name: str, files: Sequence[str], circle_maps: CircleMaps = ()
    ) -> list[dict[str, Any]]:
        """Return the line that `cork grade --json` prints for each piece of scene `name`."""
        shared_keys = {"expected_changes": self.expected_changes} if self.transforms else {}
        return [_to_json(piece, name, files, circle_maps) | shared_keys for piece in self.pieces]


def _to_json(
    piece: PieceResult, scene_name: str, files: Sequence[str], circle_maps: CircleMaps
) -> dict[str, Any]:
    reason = f"{piece.file}: {piece.reason}" if piece.file else piece.reason
    line = {
        "piece": piece.format_name(scene_name),
        "files": list(files),
        "status": piece.status,
        "grade": piece.grade,
        "confidence": piece.confidence,
        "reason": None if reason is None else str(reason),
        "diameter_mm": piece.diameter_um and round(piece.diameter_um / 1000, 2),
        "ovality_mm": piece.ovality_um and round(piece.ovality_um / 1000, 2),
        "better_head": piece.better_head,
        "head_grades": list(piece.head_grades) or None,
        "defects": _list_defects(piece, circle_maps),
    }
    if piece.cork is None:
        return line
    heads = [
        circle and [round(value / PIXEL, 2) for value in (to_file(circle) if to_file else circle)]
        for circle, to_file in zip_longest(piece.cork.circles, circle_maps)
    ]
    return line | {"tray": scene_name, "place": piece.cork.place, "heads": heads}


def _list_defects(piece: PieceResult, circle_maps: CircleMaps) -> list[dict[str, Any]] | None:
    """Return the defects of both heads in their files' pixels, or None if none was looked for."""
    if all(head.defects is None for head in piece.heads):
        return None
    # One photo may show both heads.
    maps = (circle_maps[0], circle_maps[-1]) if circle_maps else (None, None)
    return [
        defect | {"head": name}
        for head, name, to_file in zip(piece.heads, HEAD_NAMES, maps, strict=True)
        for defect in head.format_defects(to_file(head.circle) if to_file else head.circle)
    ]
