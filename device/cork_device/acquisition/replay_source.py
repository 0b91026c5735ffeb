"""A capture source that replays a directory of photos."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from cork_device.acquisition.source import Capture, SourceState
from cork_device.calibration.file_format import CalibrationReply
from cork_shared.core.errors import CorkError, InputRejectedError, RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Status
from cork_shared.photos.discovery import PieceFiles, find_pieces, open_photos
from cork_shared.types import Frame
from cork_shared.util.names import REFERENCE_DIRECTORY

# A tray's photos are too large to hold two pairs of them in memory.
_MAX_PREFETCH_BYTES = 16_000_000


class ReplaySource:
    """Captures the directory's next piece on each trigger, and wraps around at the end.

    The pieces in `_reference` are replayed only while reference corks are requested.
    """

    def __init__(self, directory: str | Path) -> None:
        pieces, reference_directory = find_pieces([directory]), Path(directory, REFERENCE_DIRECTORY)
        if not pieces:
            raise CorkError(f"{directory}: there are no photos to replay; check the folder")
        self._references = [
            piece for piece in pieces if reference_directory in Path(piece.files[0]).parents
        ]
        self._pieces = [piece for piece in pieces if piece not in self._references] or pieces
        self._reference_cycle: Iterator[PieceFiles] | None = None
        self._next_index = 0
        self._triggered = False
        self._last_frame: Frame | None = None
        # Decoding a piece takes longer than grading it, so the next one is prefetched.
        self._executor = ThreadPoolExecutor(1)
        self._prefetched: Future[Capture] | None = None

    def request_class(self, class_name: str | None) -> None:
        use_references = class_name == "reference" and self._references
        self._reference_cycle = cycle(self._references) if use_references else None

    def trigger(self) -> None:
        self._triggered = True

    def poll(self) -> Capture | None:
        if not self._triggered:
            return None
        self._triggered = False
        references = self._reference_cycle
        capture = _load_capture(next(references)) if references else self._load_next_piece()
        self._last_frame = capture.frames[-1] if capture.frames else None
        return capture

    def _load_next_piece(self) -> Capture:
        capture = (
            self._prefetched.result()
            if self._prefetched
            else _load_capture(self._peek_next_piece())
        )
        self._next_index += 1
        is_small = sum(frame.nbytes for frame in capture.frames) <= _MAX_PREFETCH_BYTES
        self._prefetched = (
            self._executor.submit(_load_capture, self._peek_next_piece()) if is_small else None
        )
        return capture

    def _peek_next_piece(self) -> PieceFiles:
        return self._pieces[self._next_index % len(self._pieces)]

    def reset(self) -> None:
        self._triggered = False

    def get_state(self) -> SourceState:
        return SourceState("place")

    def get_live_view(self) -> Frame | None:
        return self._last_frame

    def calibrate(self, step: str, diameter_um: int | None = None) -> CalibrationReply:
        raise RequestRejectedError(Message("this rig replays photos, so it needs no calibration"))

    def select_product(
        self, diameter_um: int, calibration: bytes | None, trays: bool = False
    ) -> None:
        """Do nothing: photos need no calibration."""

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        """Do nothing: there are no outputs."""

    def set_ready(self, ready: bool) -> None:
        """Do nothing: there are no lamps."""

    def close(self) -> None:
        self._executor.shutdown()


def _load_capture(piece: PieceFiles) -> Capture:
    try:
        photos = open_photos(piece)
    except InputRejectedError as error:
        return Capture((), error, piece_id=piece.id, files=piece.files)
    frames = tuple(photo.frame for photo in photos)
    return Capture(frames, piece_id=piece.id, files=piece.files, photos=photos)
