"""Tests pieces that no reference corks have normalized against the training photos, as a batch.

A tray is one batch. In a run of single corks, a piece's batch is its neighbors from the same
camera, so that a change in the middle of the run is found too.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from cork_shared.camera_normalization.tone_baseline import (
    ToneBaseline,
    estimate_color_baseline,
    fit_tone_baseline,
)
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.core.serialization import Reader, Writer
from cork_shared.photos.cameras import is_known_camera
from cork_shared.types import CROP_SIZE, Head, PhotoFormat
from cork_shared.vision.jit.integer_math import IntArray

Item = TypeVar("Item")

# A smaller batch shows only a gross change, so its files must match the training photos.
MIN_BATCH_SIZE = 8
# A run is tested in windows of these lengths on each side of a piece. Short ones find a sudden
# change soon, and long ones find a slight one.
_WINDOW_LENGTHS = 1, 3, 8, 20, 40
MAX_NEIGHBOR_COUNT = _WINDOW_LENGTHS[-1] - 1
_MAX_FORMAT_COUNT = 64
_EXTENSION_TAG = "batch"

BATCH_SHIFT = Message(
    "these photos differ from those that were taught, in the camera or the light; "
    "put the lamps back as they were, or match the camera with reference corks",
    id="camera.batch_shift",
)
UNTESTED_FORMAT = Message(
    "the camera, lens or photo size is not the one that was taught, and there are too few pieces "
    "to test it; grade {count} or more together, or match the camera with reference corks",
    id="camera.untested_format",
    count=MIN_BATCH_SIZE,
)


def fit_batch_extension(
    tone_cues: Sequence[Sequence[Sequence[int]]], formats: Iterable[PhotoFormat]
) -> dict[str, bytes]:
    """Return the training camera's extension, from each sample's cues and the photos' formats."""
    distinct = set(formats)
    if len(distinct) > _MAX_FORMAT_COUNT:
        distinct = {PhotoFormat(camera, CROP_SIZE) for camera, _ in distinct}
    stored = sorted(distinct)[:_MAX_FORMAT_COUNT]
    writer = Writer()
    fit_tone_baseline(tone_cues).write(writer)
    writer.write_strings([camera for camera, _ in stored])
    writer.write_integers([side for _, size in stored for side in size])
    return {_EXTENSION_TAG: bytes(writer.data)}


class Observation(NamedTuple):
    """What the batch test needs of one piece."""

    cameras: frozenset[str]
    has_training_format: bool
    # None if the model has no baseline.
    residuals: IntArray | None


class BatchChecker:
    """The batch test of one model. Raises `ModelError` if its stored data is damaged."""

    def __init__(self, model: Model) -> None:
        camera = self._camera = model.camera
        self._baseline: ToneBaseline | None
        if camera and _EXTENSION_TAG in camera.extensions:
            reader = Reader(camera.extensions[_EXTENSION_TAG])
            self._baseline = ToneBaseline.read(reader)
            self._formats = [
                PhotoFormat(name, (reader.read_integer(), reader.read_integer()))
                for name in reader.read_strings(0, _MAX_FORMAT_COUNT)
            ]
            reader.require_end()
        else:
            self._baseline = estimate_color_baseline(model.predictor.inputs.color_defaults)
            self._formats = [PhotoFormat(name) for name in (camera and camera.names) or [""]]

    def observe(self, heads: Sequence[Head]) -> Observation | None:
        """Return None unless a piece's `heads` were photographed and not normalized."""
        if not heads or not heads[0].tone_cues or all(head.is_normalized for head in heads):
            return None
        tone_cues = [head.tone_cues for head in heads]
        return Observation(
            frozenset(head.photo_format.camera for head in heads),
            all(map(self._has_training_format, heads)),
            self._baseline.compute_residuals(tone_cues) if self._baseline else None,
        )

    def check_tray(self, pieces: Iterable[Observation | None]) -> Message | None:
        """Return the reason to hold back all of `pieces`, which one pair of photos shows."""
        batch = list(filter(None, pieces))
        return self._check_windows(batch[0], [batch]) if batch else None

    def check_piece(
        self,
        piece: Observation,
        earlier: Iterable[Observation | None],
        later: Iterable[Observation | None] = (),
    ) -> Message | None:
        """Return the reason to hold back `piece`. Its neighbors are given nearest first."""
        before, after = (
            [piece, *(other for other in side if other and other.cameras == piece.cameras)]
            for side in (earlier, later)
        )
        windows = [
            side[:length]
            for side in (before, after)
            for length in {min(length, len(side)) for length in _WINDOW_LENGTHS}
        ]
        return self._check_windows(piece, [before + after[1:], *windows])

    def _check_windows(
        self, piece: Observation, windows: Sequence[Sequence[Observation]]
    ) -> Message | None:
        """`windows` starts with the whole batch."""
        if len(windows[0]) < MIN_BATCH_SIZE and not piece.has_training_format:
            return UNTESTED_FORMAT
        baseline = self._baseline
        is_shifted = baseline and any(
            baseline.is_shifted(np.array([other.residuals for other in window]))
            for window in windows
        )
        return BATCH_SHIFT if is_shifted else None

    def _has_training_format(self, head: Head) -> bool:
        """For a crop or two joined photos, the head's diameter stands in for the photo's size."""
        if self._camera is None:
            return True
        camera, size = head.photo_format
        low, _, high = (bound["diameter"] for bound in self._camera.quality_ranges)
        has_training_diameter = 7 * low <= 8 * head.image_quality.diameter <= 9 * high
        return any(
            (
                has_training_diameter
                if CROP_SIZE in (size, known.size) or _is_joined_pair(size, known.size)
                else size == known.size
            )
            and is_known_camera(camera, [known.camera])
            for known in self._formats
        )


def _is_joined_pair(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Return whether one photo size is that of two photos of the other size, side by side."""
    (short_side, long_side), larger = sorted([first, second])
    return list(larger) in ([short_side, 2 * long_side], sorted([2 * short_side, long_side]))


def check_run(
    checker: BatchChecker, items: Iterable[tuple[Item, Observation | None]]
) -> Iterator[tuple[Item, Message | None]]:
    """Yield each of `items`, in order, with the reason to hold it back.

    An item with an observation waits until `MAX_NEIGHBOR_COUNT` more have come, or the run ends.
    """
    earlier: deque[Observation | None] = deque(maxlen=MAX_NEIGHBOR_COUNT)
    pending: deque[tuple[Item, Observation | None]] = deque()

    def release_first() -> tuple[Item, Message | None]:
        item, observation = pending.popleft()
        later = (other for _, other in pending)
        reason = observation and checker.check_piece(observation, earlier, later)
        if observation:
            earlier.appendleft(observation)
        return item, reason

    for entry in items:
        pending.append(entry)
        while pending and (pending[0][1] is None or len(pending) > MAX_NEIGHBOR_COUNT):
            yield release_first()
    while pending:
        yield release_first()
