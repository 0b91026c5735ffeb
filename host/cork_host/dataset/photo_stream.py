"""Turns listed files into detected scenes on several threads, pairing tray photos on the way.

Each photo is searched once. It is decoded again only if its other side comes many photos later.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from cork_host.dataset.scenes import PhotoOpener, is_for_scans, load_scene
from cork_host.dataset.tray_matcher import Shot, ShotPair, Side, TrayMatcher, explain_unpaired
from cork_host.util.parallel import map_in_threads
from cork_host.util.progress import Progress
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.photos.decoding import Photo, open_photo
from cork_shared.photos.discovery import (
    PieceFiles,
    estimate_frame_bytes,
    open_photos,
    sort_by_capture,
)
from cork_shared.pipeline import detect_pieces
from cork_shared.scene import PieceResult, Scene
from cork_shared.trays.pairing import TraySide
from cork_shared.trays.tray import detect_frame_heads, is_tray_side
from cork_shared.types import PIXEL, Frame
from cork_shared.vision.detection.tray import Detections
from cork_shared.vision.quality.checks import MIN_DIAMETER_PX

Result = TypeVar("Result")

# The decoded photos that are held for their other side or a retake: four of 12 megapixels.
_MAX_HELD_BYTES = 150_000_000
_SHARPNESS_HEAD_COUNT = 8
# Of pairs that give equally many usable corks, the earliest with this relative sharpness is used.
_MIN_RELATIVE_SHARPNESS = 0.85


class SceneFiles(NamedTuple):
    """A scene with the files that show it."""

    files: PieceFiles
    scene: Scene
    photos: Sequence[Photo] = ()

    def to_json(self) -> list[dict[str, Any]]:
        circle_maps = [photo.to_file_coordinates for photo in self.photos]
        return self.scene.to_json(self.files.id, self.files.files, circle_maps)


@dataclass
class PhotoStream(Generic[Result]):
    # Is called on a worker thread with each detected or refused scene. It must not keep frames.
    process: Callable[[SceneFiles], Result]
    # The number of usable corks in a result, which selects the best of several shots.
    count_usable: Callable[[Result], int] = lambda _: 0
    # Needed for scans.
    feature_config: FeatureConfig | None = None
    opener: PhotoOpener = open_photos
    # Trays that are named `_a` and `_b` are matched with all others too, so that copies are used
    # once and wrong names are put right.
    match_named: bool = False
    # Only files with equal keys can be one tray.
    get_group: Callable[[str], Hashable] = lambda _: None

    def __post_init__(self) -> None:
        self._matchers: dict[Hashable, TrayMatcher] = {}
        self._held_shots: deque[Shot] = deque()
        self._results: dict[ShotPair, Result] = {}

    def run(
        self, pieces: Sequence[PieceFiles], progress: Progress, stage: Message
    ) -> Iterator[Result]:
        """Yield the result of each of `pieces` in order, and then those of the matched trays.

        A shot that is left out for a better one is reported through `progress.warn`.
        """
        order = sort_by_capture(pieces)
        turns = [threading.Event() for _ in order]

        def process_piece(rank: int) -> list[Result]:
            try:
                loaded = self._load_piece(pieces[order[rank]])
                if not isinstance(loaded, SceneFiles):
                    # Shots are matched in order, so that the outcome does not depend on timing.
                    for turn in turns[max(rank - 64, 0) : rank]:
                        turn.wait()
                    pairs = self._add_shots(loaded)
            finally:
                turns[rank].set()
            if isinstance(loaded, SceneFiles):
                return [self.process(loaded)]
            for pair, photos in pairs:
                self._results[pair] = self._process_pair(pair, photos)
            return []

        results = map_in_threads(
            process_piece, range(len(order)), lambda rank: estimate_frame_bytes(pieces[order[rank]])
        )
        finished, next_index = {}, 0
        for index, result in zip(order, progress.track(results, stage, len(order)), strict=True):
            finished[index] = result
            while next_index in finished:
                yield from finished.pop(next_index)
                next_index += 1
        for matcher in self._matchers.values():
            yield from self._finish_group(matcher, progress)

    def _load_piece(self, piece: PieceFiles) -> SceneFiles | list[Shot]:
        is_matched = self.match_named or not piece.has_head_suffix
        try:
            if not is_matched or (self.feature_config and is_for_scans(self.feature_config)):
                return SceneFiles(piece, *load_scene(piece, self.feature_config, self.opener))
            photos = self.opener(PieceFiles(piece.id, piece.files) if piece.error else piece)
            frames = [photo.frame for photo in photos]
            detections = detect_frame_heads(frames, piece.files)
        except InputRejectedError as error:
            return SceneFiles(piece, Scene.from_error(piece.error or error))
        if all(map(is_tray_side, detections)):
            sources = zip(piece.files, photos, detections, strict=True)
            return [create_shot(piece, *source) for source in sources]
        if piece.error:
            return SceneFiles(piece, Scene.from_error(piece.error))
        cameras = [photo.camera for photo in photos]
        return SceneFiles(piece, detect_pieces(frames, piece.files, cameras, detections), photos)

    def _add_shots(self, shots: list[Shot]) -> list[tuple[ShotPair, list[Photo | None]]]:
        matcher = self._matchers.setdefault(self.get_group(shots[0].file), TrayMatcher())
        pairs = [(pair, [shot.photo for shot in pair]) for pair in matcher.add_shots(shots)]
        hold_shots(self._held_shots, shots)
        return pairs

    def _process_pair(self, pair: ShotPair, photos: Sequence[Photo | None]) -> Result:
        return self.process(detect_pair(pair, photos))

    def _finish_group(self, matcher: TrayMatcher, progress: Progress) -> Iterator[Result]:
        trays = matcher.list_trays()
        chosen = map_in_threads(lambda tray: self._choose_pair(tray[0].pairs[tray[1]]), trays)
        for tray, pair in zip(trays, chosen, strict=True):
            for side in tray:
                (used,) = (shot for shot in pair if shot in side.shots)
                progress.warn_all(list_unused_shots(side, used))
            yield self._results[pair]
        paired = {side for tray in trays for side in tray}
        unpaired = [side for side in matcher.sides if side not in paired]
        shots = [shot for side in unpaired for shot in side.shots]
        refusals: dict[PieceFiles, InputRejectedError] = {}
        for side in unpaired:
            for shot in side.shots:
                if shot.error and sum(other.piece == shot.piece for other in shots) == 2:
                    refusals[shot.piece] = InputRejectedError(shot.error)
                else:
                    reason = _check_size(shot) or explain_unpaired(side, paired)
                    files = PieceFiles(shot.piece.id, (shot.file,))
                    refusals[files] = InputRejectedError(reason, shot.file)
        for files, error in refusals.items():
            yield self.process(SceneFiles(files, Scene.from_error(error, is_tray=True)))

    def _choose_pair(self, pairs: Sequence[ShotPair]) -> ShotPair:
        shots = [shot for pair in pairs for shot in pair]
        small = {shot for shot in shots if any(map(shot.is_smaller_than, shots))}
        pairs = [pair for pair in pairs if small.isdisjoint(pair)] or pairs
        for pair in pairs:
            if pair not in self._results:
                self._results[pair] = self._process_pair(pair, [shot.photo for shot in pair])
        counts = {pair: self.count_usable(self._results[pair]) for pair in pairs}
        best = [pair for pair in pairs if counts[pair] == max(counts.values())]
        sharpness = {pair: pair[0].sharpness * pair[1].sharpness for pair in best}
        threshold = _MIN_RELATIVE_SHARPNESS * max(sharpness.values())
        return next(pair for pair in best if sharpness[pair] >= threshold)


def create_shot(piece: PieceFiles, file: str, photo: Photo, detections: Detections) -> Shot:
    side = TraySide(photo.frame, detections)
    side.drop_frame()
    return Shot(piece, file, side, _measure_sharpness(photo.frame, detections), photo)


def hold_shots(held_shots: deque[Shot], new_shots: Sequence[Shot]) -> None:
    """Append `new_shots` to `held_shots`, and release the oldest photos past the memory budget."""
    held_shots.extend(new_shots)
    while len(held_shots) > 1 and (
        sum(shot.photo.frame.nbytes for shot in held_shots if shot.photo) > _MAX_HELD_BYTES
    ):
        held_shots.popleft().photo = None


def detect_pair(pair: ShotPair, held_photos: Sequence[Photo | None]) -> SceneFiles:
    """Return the detected tray of `pair`. A photo that is None is decoded again."""
    files = PieceFiles(pair[0].piece.id, tuple(shot.file for shot in pair))
    try:
        photos = [p or open_photo(file) for p, file in zip(held_photos, files.files, strict=True)]
    except InputRejectedError as error:
        return SceneFiles(files, Scene.from_error(error, is_tray=True))
    frames, cameras = [photo.frame for photo in photos], [photo.camera for photo in photos]
    detections = [shot.side.detections for shot in pair]
    scene = detect_pieces(frames, files.files, cameras, detections)
    return SceneFiles(files, _copy_descriptors(scene, pair), photos)


def _copy_descriptors(scene: Scene, pair: ShotPair) -> Scene:
    """Return `scene` with the descriptors that were computed to match the shots of `pair`."""
    sides = [dict(zip(s.side.detections.heads, s.side.descriptors, strict=True)) for s in pair]

    def copy_to_piece(piece: PieceResult) -> PieceResult:
        heads = zip(sides, piece.cork.circles, strict=True) if piece.cork else ()
        return replace(piece, descriptors=tuple(side[circle] for side, circle in heads if circle))

    return scene.map_pieces(copy_to_piece) if scene.tray else scene


def list_unused_shots(side: Side, used: Shot) -> list[InputRejectedError]:
    """Return a message for each shot of `side` that was left out in favor of `used`."""
    name, unused = Path(used.file).name, []
    for shot in side.shots:
        if shot is used:
            message = _check_size(shot)
        elif shot.is_smaller_than(used):
            message = Message(
                "not used, since it is a smaller copy of {name}, as a chat program makes; "
                "it can be deleted",
                name=name,
            )
        else:
            message = Message(
                "not used, since {name} shows the same side as well or better; it can be deleted",
                name=name,
            )
        unused += [InputRejectedError(message, shot.file)] if message else []
    return unused


def _check_size(shot: Shot) -> Message | None:
    if shot.diameter_px >= MIN_DIAMETER_PX:
        return None
    return Message(
        "the photo is too small to grade, as when a chat program has shrunk it; "
        "use the original file, or move the camera closer"
    )


def _measure_sharpness(frame: Frame, detections: Detections) -> int:
    """Return the median over some heads of the contrast at 1/100 of a diameter, against 1/10."""
    ratios = []
    for head in detections.heads[:: max(len(detections.heads) // _SHARPNESS_HEAD_COUNT, 1)]:
        x, y, half_side = head.x // PIXEL, head.y // PIXEL, head.radius // (2 * PIXEL)
        crop = frame[max(y - half_side, 0) : y + half_side, max(x - half_side, 0) : x + half_side]
        levels = (crop[..., crop.shape[2] // 2] if crop.ndim == 3 else crop).astype(np.int32)
        fine, coarse = (
            sum(int(np.abs(rows[step:] - rows[:-step]).sum()) for rows in (levels, levels.T))
            for step in (max(half_side // 25, 1), max(half_side // 3, 2))
        )
        ratios.append(1000 * fine // (coarse + 1))
    return sorted(ratios)[len(ratios) // 2]
