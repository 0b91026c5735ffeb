"""Traces the corks in photo files, which may show trays, single corks or one head of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cork_host.dataset import thumbnails
from cork_host.dataset.photo_stream import PhotoStream, SceneFiles
from cork_host.dataset.scenes import drop_traceback, open_and_detect
from cork_host.lots.trace import Trace, TraceQuery, build_query, trace_corks
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.discovery import PieceFiles
from cork_shared.trays.registration import assign_grid_positions, format_tray_position
from cork_shared.types import HeadRoi

_TRACE_KEYS = "lot", "tray", "place", "grade", "status", "lot_id", "piece_id", "date", "similarity"


@dataclass(frozen=True)
class TracedCork:
    name: str
    query: TraceQuery = ()
    # A JPEG of its heads, if pictures were requested.
    picture: bytes = b""
    # Why no cork was seen in its files.
    error: InputRejectedError | None = None
    trace: Trace | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the line that `cork trace --json` prints."""
        return {
            "piece": self.name,
            **{key: getattr(self.trace, key, None) for key in _TRACE_KEYS},
            "other_lots": list(self.trace.other_lots if self.trace else ()),
            "reason": self.error and str(self.error),
        }


def trace_files(
    root: Path,
    pieces: Sequence[PieceFiles],
    progress: Progress = NO_PROGRESS,
    with_pictures: bool = False,
) -> list[TracedCork]:
    """Return each cork that `pieces` show, with its trace in workspace `root`."""

    def build_cork(name: str, rois: Sequence[HeadRoi]) -> TracedCork:
        frames, circles = [roi.frame for roi in rois], [roi.circle for roi in rois]
        picture = thumbnails.encode_head_pair(frames, circles) if with_pictures else b""
        return TracedCork(name, build_query(rois), picture)

    def list_corks(detected: SceneFiles) -> list[TracedCork]:
        files, scene = detected.files, detected.scene
        if any(piece.rois for piece in scene.pieces):
            return [build_cork(piece.format_name(files.id), piece.rois) for piece in scene.pieces]
        try:
            return [build_cork(name, [roi]) for name, roi in _iter_lone_heads(files)]
        except InputRejectedError as error:
            return [TracedCork(files.id, error=drop_traceback(error))]

    scenes = PhotoStream(list_corks, len).run(pieces, progress, Message("Tracing"))
    corks = [cork for scene_corks in scenes for cork in scene_corks]
    traces = trace_corks(root, [cork.query for cork in corks])
    return [replace(cork, trace=trace) for cork, trace in zip(corks, traces, strict=True)]


def _iter_lone_heads(piece: PieceFiles) -> Iterator[tuple[str, HeadRoi]]:
    """Yield the named heads of files that are not the two sides of a piece or a tray."""
    errors = []
    for file in piece.files:
        try:
            photo, detections = open_and_detect(file)
        except InputRejectedError as error:
            errors.append(error)
            continue
        name, heads = piece.id if len(piece.files) == 1 else Path(file).stem, detections.heads
        positions = assign_grid_positions(heads) if len(heads) > 2 else [(0, 0), (0, 1)]
        for position, circle in sorted(zip(positions, heads, strict=False)):
            suffix = f"/{format_tray_position(*position)}" if len(heads) > 1 else ""
            yield name + suffix, HeadRoi(photo.frame, circle, file)
    if len(errors) == len(piece.files):
        raise errors[0]
