"""Measures pieces and trays for training, in batches and through the dataset's cache."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec
import numpy as np

from cork_host.dataset import thumbnails
from cork_host.dataset.feature_cache import MeasurementCache, compute_cache_key
from cork_host.dataset.feature_table import Integers
from cork_host.dataset.layout import format_location
from cork_host.dataset.scenes import (
    compute_piece_signature,
    drop_traceback,
    encode_piece_thumbnail,
    explain_refusal,
    is_for_scans,
    load_scene,
    measure_files,
)
from cork_host.util.parallel import map_in_threads
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import ReferenceCork
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.photos.discovery import PieceFiles, estimate_frame_bytes, read_frames
from cork_shared.pipeline import (
    FeatureExtractor,
    describe_pieces,
    extract_features,
    reject_untrusted,
)
from cork_shared.scene import PieceResult, Scene
from cork_shared.types import Circle, ImageQuality, PhotoFormat
from cork_shared.vision.quality.descriptor import Descriptor

Batch = tuple[PieceFiles, ...]

# The workbench cuts a tray into a pair of photos for each cork, named like `monday@C7`.
_TRAY_CROP_NAME = re.compile(r"(.+)@[A-Z]+\d+", re.DOTALL)


def get_source_tray_name(name: str) -> str | None:
    """Return the name of the tray that the piece `name` was cropped from, if any."""
    match = _TRAY_CROP_NAME.fullmatch(name)
    return match[1] if match else None


def group_into_batches(pieces: Sequence[PieceFiles], matched: bool) -> list[Batch]:
    """Group `pieces` by their source tray if reference corks normalize them, else one by one."""
    batches: dict[object, list[PieceFiles]] = {}
    for index, piece in enumerate(pieces):
        tray = get_source_tray_name(piece.name) if matched and not piece.error else None
        batches.setdefault(tray or index, []).append(piece)
    return [tuple(sorted(batch, key=lambda piece: piece.name)) for batch in batches.values()]


def detect_samples(files: PieceFiles, recipe: FeatureConfig | None = None) -> Scene:
    """Return `load_scene`'s scene, refused whole if grading would not trust it."""
    return reject_untrusted(load_scene(files, recipe)[0])


def measure_batch(scenes: Sequence[Scene], extractor: FeatureExtractor) -> Scene:
    """Return the pieces of one batch's `scenes`, in order, as one measured scene.

    Outside a tray, a reference cork is an ordinary sample.
    """
    pieces = tuple(piece for scene in scenes for piece in scene.pieces)
    scene = Scene(pieces, is_tray=len(scenes) > 1 or any(scene.is_tray for scene in scenes))
    return reject_untrusted(extract_features(scene, extractor)).map_pieces(explain_refusal)


@dataclass(frozen=True, slots=True)
class Measurement:
    # In Q16, with shape (head, feature), in the order of the feature set.
    values: Integers
    signature: bytes
    # One descriptor for each photographed head, which identifies it.
    descriptors: tuple[Descriptor, ...]
    circles: tuple[Circle, ...]
    image_quality: tuple[ImageQuality, ...]
    tone_cues: tuple[tuple[int, ...], ...]
    photo_formats: tuple[PhotoFormat, ...]
    # Reference corks in its tray have matched it to the teaching camera.
    is_normalized: bool
    # A hash of the files' bytes, the tray position and the recipe. It identifies the pictures.
    content_key: bytes
    # Gives a JPEG of both heads.
    thumbnail: Callable[[], bytes]


@dataclass(frozen=True, slots=True)
class MeasuredCork:
    """A piece, or one cork of a tray."""

    # As it was listed, so for a cork of a tray these are the tray's files and name.
    source_files: PieceFiles
    tray_position: str | None
    # None stands for a reference cork in a tray.
    outcome: Measurement | InputRejectedError | None

    @property
    def piece(self) -> PieceFiles:
        return (
            replace(self.source_files, id=f"{self.source_files.id}/{self.tray_position}")
            if self.tray_position
            else self.source_files
        )


class _CacheEntry(msgspec.Struct, array_like=True):
    """`MeasuredCork`, without the names of its files, which may change."""

    member: int
    place: str | None = None
    # A refusal, and which of the files it is about.
    notice: tuple[str, str | None, dict[str, str | int]] | None = None
    file: int | None = None
    values: bytes = b""
    signature: bytes = b""
    descriptors: tuple[Descriptor, ...] = ()
    circles: tuple[Circle, ...] = ()
    conditions: tuple[ImageQuality, ...] = ()
    tone_cues: tuple[tuple[int, ...], ...] = ()
    photo_formats: tuple[PhotoFormat, ...] = ()
    matched: bool = False


_ENTRY_DECODER = msgspec.msgpack.Decoder(list[_CacheEntry])


class DatasetMeasurer:
    def __init__(
        self,
        cache: MeasurementCache,
        recipe: FeatureConfig,
        references: Sequence[ReferenceCork] = (),
    ) -> None:
        self._cache, self._recipe, self.references = cache, recipe, references
        self._single_piece_key = compute_cache_key(repr(vars(recipe)))
        heads = [vars(head) for reference in references for head in reference.heads]
        names = [reference.name for reference in references]
        self._tray_key = compute_cache_key(self._single_piece_key, repr(heads), repr(names))

    def measure(self, batches: Sequence[Batch]) -> Iterator[list[MeasuredCork]]:
        """Yield the measured corks of each of `batches`. Only cache misses go to worker threads."""
        with self._cache:
            with self._cache.batch_reads():
                cached = [self._get_cached_by_stat(batch) for batch in batches]
            uncached = (
                batch for batch, corks in zip(batches, cached, strict=True) if corks is None
            )
            measured = map_in_threads(
                self._measure_batch, uncached, lambda batch: estimate_frame_bytes(*batch)
            )
            for corks in cached:
                yield next(measured) if corks is None else corks

    def _get_cached_by_stat(self, batch: Batch) -> list[MeasuredCork] | None:
        digests = _compute_batch_digests(batch, self._cache.get_cached_digest)
        return self._get_cached(batch, digests) if digests else None

    def _get_cached(self, batch: Batch, digests: list[bytes]) -> list[MeasuredCork] | None:
        for key in self._single_piece_key, self._tray_key:
            if encoded := self._cache.get(compute_cache_key(key, *digests)):
                return [
                    self._build_cork(entry, batch, digests)
                    for entry in _ENTRY_DECODER.decode(encoded)
                ]
        return None

    def _measure_batch(self, batch: Batch) -> list[MeasuredCork]:
        digests = _compute_batch_digests(batch, self._cache.compute_digest)
        if digests and (corks := self._get_cached(batch, digests)):
            return corks
        unreadable, scenes = [], {}
        for member, files in enumerate(batch):
            try:
                scenes[member] = detect_samples(files, self._recipe)
            except InputRejectedError as error:
                unreadable.append(MeasuredCork(files, None, drop_traceback(error)))
        scene = measure_batch([*scenes.values()], FeatureExtractor(self._recipe, self.references))
        scene = describe_pieces(scene)
        members = [member for member, detected in scenes.items() for _ in detected.pieces]
        results = list(zip(members, scene.pieces, strict=True))
        is_matched = any(piece.status == "reference" for piece in scene.pieces)
        entries = [self._build_entry(batch, member, piece, is_matched) for member, piece in results]
        # A file may be readable next time, and one that was still being written has changed by now.
        if (
            digests
            and not unreadable
            and digests == _compute_batch_digests(batch, self._cache.compute_digest)
        ):
            for member, piece in results:
                if piece.heads:
                    key = self._compute_thumbnail_key(digests[member], piece.tray_position)
                    self._cache.put(key, encode_piece_thumbnail(piece))
            key = compute_cache_key(
                self._tray_key if scene.is_tray else self._single_piece_key, *digests
            )
            self._cache.put(key, msgspec.msgpack.encode(entries))
        return unreadable + [self._build_cork(entry, batch, digests) for entry in entries]

    def _build_entry(
        self, batch: Batch, member: int, result: PieceResult, is_matched: bool
    ) -> _CacheEntry:
        if not result.heads:
            files = batch[member].files
            file_index = files.index(result.file) if result.file in files else 0
            message = _encode_message(result.reason) if result.reason else None
            return _CacheEntry(member, result.tray_position, message, file_index)
        features = FEATURE_SETS[self._recipe.feature_set].features
        values = [head.values[feature.name] for head in result.heads for feature in features]
        return _CacheEntry(
            member,
            result.tray_position,
            None,
            None,
            np.array(values, "<i8").tobytes(),
            compute_piece_signature(result),
            result.descriptors,
            tuple(head.circle for head in result.heads),
            tuple(head.image_quality for head in result.heads),
            tuple(head.tone_cues for head in result.heads),
            tuple(head.photo_format for head in result.heads),
            is_matched,
        )

    def _build_cork(self, entry: _CacheEntry, batch: Batch, digests: list[bytes]) -> MeasuredCork:
        piece = batch[entry.member]
        message = None
        if entry.notice:
            template, message_id, notice_values = entry.notice
            message = Message(template, id=message_id, **notice_values)
        if not entry.values:
            file = format_location(piece.files[entry.file or 0], entry.place)
            return MeasuredCork(
                piece, entry.place, InputRejectedError(message, file) if message else None
            )
        digest = digests[entry.member] if digests else b""
        measurement = Measurement(
            np.frombuffer(entry.values, "<i8").reshape(len(entry.circles), -1),
            entry.signature,
            entry.descriptors,
            entry.circles,
            entry.conditions,
            entry.tone_cues,
            entry.photo_formats,
            entry.matched,
            self._compute_thumbnail_key(digest, entry.place),
            partial(self._load_thumbnail, piece, digest, entry.place, entry.circles),
        )
        return MeasuredCork(piece, entry.place, measurement)

    def _compute_thumbnail_key(self, digest: bytes, tray_position: str | None) -> bytes:
        return compute_cache_key("thumbnail", self._single_piece_key, digest, tray_position or "")

    def _load_thumbnail(
        self, piece: PieceFiles, digest: bytes, tray_position: str | None, circles: Sequence[Circle]
    ) -> bytes:
        if encoded := self._cache.get(self._compute_thumbnail_key(digest, tray_position)):
            return encoded
        try:
            if is_for_scans(self._recipe):
                return encode_piece_thumbnail(measure_files(piece, self._recipe))
            frames = read_frames(piece)
        except InputRejectedError:
            return thumbnails.encode_blank_pair()
        return thumbnails.encode_head_pair((frames[0], frames[-1]), circles)


def _encode_message(message: Message) -> tuple[str, str | None, dict[str, str | int]]:
    return message.template, message.id, message.values


def compute_piece_digest(
    piece: PieceFiles, get_digest: Callable[[str], bytes | None]
) -> bytes | None:
    """Return a digest of the files of `piece` and of their suffixes, which select the decoder."""
    try:
        hashes = [] if piece.error else [get_digest(file) for file in piece.files]
    except OSError:
        return None
    if not hashes or not all(hashes):
        return None
    return compute_cache_key(
        repr(hashes), *(file.rpartition(".")[2].lower() for file in piece.files)
    )


def _compute_batch_digests(batch: Batch, get_digest: Callable[[str], bytes | None]) -> list[bytes]:
    """One for each piece, or none at all."""
    digests = [digest for piece in batch if (digest := compute_piece_digest(piece, get_digest))]
    return digests if len(digests) == len(batch) else []
