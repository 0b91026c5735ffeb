"""A watched directory, into which a scanner or a synced camera roll puts the photos of trays."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from cork_host.dataset.photo_stream import SceneFiles, create_shot, detect_pair, hold_shots
from cork_host.dataset.scenes import open_and_detect
from cork_host.dataset.tray_matcher import Shot, Side, TrayMatcher
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.discovery import (
    PieceFiles,
    explain_unused_file,
    has_known_suffix,
    sort_by_capture,
    walk_directory,
)
from cork_shared.trays.advice import NO_TRAY
from cork_shared.trays.tray import ONE_SIDE_ONLY, is_tray_side

POLL_INTERVAL_S = 0.5
# A file is read once it has not changed for the first time. If that fails it may still be
# incomplete, so it is reported only after the second.
_SETTLE_TIME_S, _REPORT_TIME_S = 0.4, 10

# A file's size and modification time.
_Stamp = tuple[int, int]


class DirectoryWatcher:
    """Pairs the photos that arrive after its creation. Earlier ones may be of other lots."""

    def __init__(self, directory: Path, clock: Callable[[], float] = time.monotonic) -> None:
        if not directory.is_dir():
            raise InputRejectedError(
                Message("there is no such folder; check the path"), str(directory)
            )
        self._directory, self._clock = directory, clock
        self._handled = self._read_stamps()
        # The stamp of each new file, and the time from which it is to be read.
        self._pending: dict[str, tuple[_Stamp, float]] = {}
        self._failed: dict[str, _Stamp] = {}
        self._matcher, self._held_shots = TrayMatcher(), deque[Shot]()
        self._used_sides: set[Side] = set()

    def poll(self) -> Iterator[SceneFiles | InputRejectedError]:
        """Yield each detected tray that has become complete, and each file that cannot be used."""
        now_s, stamps, ready = self._clock(), self._read_stamps(), []
        for file, stamp in stamps.items():
            if self._handled.get(file) == stamp:
                continue
            if file not in self._pending or self._pending[file][0] != stamp:
                self._pending[file] = stamp, now_s + _SETTLE_TIME_S
            elif now_s >= self._pending[file][1]:
                ready.append(PieceFiles(Path(file).stem, (file,)))
        for piece in (ready[index] for index in sort_by_capture(ready)):
            (file,) = piece.files
            try:
                shot = _load_shot(piece)
            except InputRejectedError as error:
                if self._failed.get(file) != stamps[file]:
                    self._failed[file] = stamps[file]
                    self._pending[file] = stamps[file], now_s + _REPORT_TIME_S
                else:
                    self._handled[file] = stamps[file]
                    yield InputRejectedError(error.message, file)
            else:
                self._handled[file] = stamps[file]
                yield from self._add_shot(shot)

    def list_unpaired(self) -> list[InputRejectedError]:
        sides = (side for side in self._matcher.sides if side not in self._used_sides)
        return [InputRejectedError(ONE_SIDE_ONLY, side.shots[0].file) for side in sides]

    def _add_shot(self, shot: Shot) -> Iterator[SceneFiles]:
        """A retake of a stored side is graded too, since it may read corks that were refused."""
        pairs = self._matcher.add_shots([shot])
        for first, second in self._matcher.list_trays() if pairs else ():
            if pairs[0] in first.pairs[second]:
                self._used_sides |= {first, second}
                yield detect_pair(pairs[0], [member.photo for member in pairs[0]])
        hold_shots(self._held_shots, [shot])

    def _read_stamps(self) -> dict[str, _Stamp]:
        stamps = {}
        for file in walk_directory(str(self._directory)):
            # A sync program renames its temporary files at any time.
            with suppress(FileNotFoundError):
                status = Path(file).stat()
                stamps[file] = status.st_size, status.st_mtime_ns
        return stamps


def _load_shot(piece: PieceFiles) -> Shot:
    (file,) = piece.files
    if not has_known_suffix(file):
        raise InputRejectedError(explain_unused_file(file))
    photo, detections = open_and_detect(file)
    if not is_tray_side(detections):
        raise InputRejectedError(NO_TRAY)
    return create_shot(piece, file, photo, detections)
