"""Stores pieces that were graded from photos as a lot, beside those that rigs graded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from cork_host.lots.counts import LotPieces
from cork_host.lots.evidence import compute_photo_name, list_trays, store_photo
from cork_host.lots.repository import (
    PHOTOS_RIG_NAME,
    LotRepository,
    edit_repository,
    parse_lot_name,
)
from cork_host.workspace.lot_state import Lot
from cork_host.workspace.store import WorkspaceStore, get_time_ms, open_store
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.events.from_result import (
    append_scene,
    build_model_record,
    build_scene_records,
    list_logged_pieces,
)
from cork_shared.events.repeats import LotIndex
from cork_shared.events.schema import (
    LotEnd,
    LotStart,
    Origin,
    Record,
    ReferenceCheck,
    Setup,
)
from cork_shared.events.store import EncodedImages
from cork_shared.pipeline import describe_pieces
from cork_shared.preview import encode_thumbnails, encode_tray_picture
from cork_shared.scene import Scene

DEFAULT_PRODUCT = "Cork"
# A name continues a lot by default only if that lot was active within this time.
MAX_IDLE_MS = 7 * 86_400_000
# Trays that are stored one by one start a new part after this time.
_MAX_PART_IDLE_MS = 4 * 3_600_000

LotMode = Literal["auto", "new", "continue"]


@dataclass(frozen=True)
class PhotoScene:
    """One graded tray or single cork."""

    name: str
    files: Sequence[str | Path]
    scene: Scene
    # One for each of `list_logged_pieces(scene)`. None defers them and the copies of `files`.
    thumbnails: Sequence[EncodedImages] | None
    # The JPEG on which a tray's map is drawn.
    picture: bytes = b""

    @classmethod
    def from_scene(
        cls, name: str, files: Sequence[str | Path], scene: Scene, config: FeatureConfig | None
    ) -> "PhotoScene":
        """Return what a lot stores of `scene`, which has its frames. The result holds none.

        Without `config`, the evidence is deferred.
        """
        pieces = list_logged_pieces(scene)
        thumbnails = [encode_thumbnails(piece, config) for piece in pieces] if config else None
        picture = encode_tray_picture(scene) if scene.tray else b""
        return cls(name, files, describe_pieces(scene).drop_frames(), thumbnails, picture)

    @cached_property
    def stored_names(self) -> tuple[str, ...]:
        """The names of the copies of `files`, or none if one of them cannot be read."""
        names = tuple(filter(None, map(compute_photo_name, self.files)))
        return names if len(names) == len(self.files) else ()

    @property
    def digest(self) -> str:
        """Equal for copies of `files` in any order."""
        digests = [name.partition(".")[0] for name in self.stored_names]
        return " ".join(sorted(digests or map(ascii, map(str, self.files))))


class _Part(NamedTuple):
    id: str
    setup_id: str


class TrayNumber(NamedTuple):
    # Its event id.
    id: str
    number: int


@dataclass(frozen=True)
class StoredPart:
    added_count: int
    # Corks that the lot held already, from these photos or from others.
    duplicate_count: int
    # None if no lot was continued or started.
    lot_id: str | None
    lot_name: str
    # Reports whether an earlier lot of this name was continued, if there is one.
    message: Message | None
    # The trays among the given scenes, in their order, whether added or held already.
    trays: tuple[TrayNumber, ...] = ()
    # New photos were stored. They may add no cork, and still replace refusals.
    has_new_photos: bool = False


def require_lot_target(root: Path, lot_key: str, mode: LotMode = "auto") -> None:
    """Raise, before the long work of grading, what `store_photo_lot` would raise after it."""
    with open_store(root, create=True) as store:
        _find_continued_lot(LotRepository(store, [root]), parse_lot_name(lot_key), mode)


def store_tray(
    root: Path,
    lot_key: str,
    model: Model,
    scene: Scene,
    files: Sequence[str | Path],
    origin: Origin | None = None,
    product_name: str | None = None,
    mode: LotMode = "auto",
    defer_evidence: bool = False,
) -> StoredPart:
    """Store the graded `scene`, which has its frames, and its photos `files` in lot `lot_key`.

    The result's `trays` holds the tray, unless it was refused whole. Storing the same files again
    adds nothing, and returns the same number. Trays that follow each other share one part.
    With `defer_evidence`, the caller calls `store_tray_evidence` afterwards.
    """
    config = None if defer_evidence else model.feature_config
    photos = PhotoScene.from_scene(Path(files[0]).stem, files, scene, config)
    return store_photo_lot(root, lot_key, model, [photos], origin, product_name, mode, extend=True)


def store_tray_evidence(
    root: Path, tray_id: str, model: Model, scene: Scene, files: Sequence[str | Path]
) -> None:
    """Store the photos and thumbnails that `store_tray` deferred for tray `tray_id`."""
    thumbnails = [encode_thumbnails(p, model.feature_config) for p in list_logged_pieces(scene)]
    photos = PhotoScene("", files, scene, thumbnails)
    with edit_repository(root, Message("Grading")) as (repository, _), repository.store.database:
        pieces = repository.store.select_pieces("tray = ? ORDER BY position", tray_id)
        _store_evidence(root, repository.store, photos, [piece.id for piece in pieces])


def store_photo_lot(
    root: Path,
    lot_key: str,
    model: Model,
    scenes: Iterable[PhotoScene],
    origin: Origin | None = None,
    product_name: str | None = None,
    mode: LotMode = "auto",
    extend: bool = False,
) -> StoredPart:
    """Store `scenes` as one part of the lot with the name or id `lot_key`, whole or not at all.

    With `extend` they join the lot's last part, if that is recent and was graded alike.
    """
    name = parse_lot_name(lot_key)
    countable = (p for p in scenes if not p.scene.is_refused_tray and list_logged_pieces(p.scene))
    # Files that are listed twice are not reported as repeated, but copies of them are.
    by_files = {tuple(map(str, photos.files)): photos for photos in countable}
    by_digest: dict[str, PhotoScene] = {}
    for photos in by_files.values():
        by_digest.setdefault(photos.digest, photos)
    with edit_repository(root, Message("Grading"), create=True) as (repository, transaction):
        store, lot = repository.store, _find_continued_lot(repository, name, mode)
        is_automatic = mode == "auto" and not repository.get_lot(name)
        name, lot_id = (str(lot.name), lot.id) if lot else (name, None)
        transaction.label = Message("Added photos to lot {lot}", id="lot.photos_added", lot=name)
        scene_ids = _map_digests(store, lot) if lot else {}
        numbers = {tray.id: tray.number for tray in list_trays(repository, lot)} if lot else {}
        new_scenes = {key: scene for key, scene in by_digest.items() if key not in scene_ids}
        if added_count := _count_pieces(new_scenes.values()):
            setup = _build_setup(repository, model, product_name)
            origin = origin or (lot.origin if lot else None)
            part = _find_extensible_part(store, lot, setup, origin) if lot and extend else None
            if is_new_part := part is None:
                start = LotStart(name, setup.product, origin, lot_id, setup.product_id)
                part = _start_part(store, start, setup, new_scenes.values())
            assert part
            part_ids = {part.id, *(lot.part_ids if lot else ())}
            index, earlier_repeats = (
                LotIndex(store, part_ids),
                LotPieces(store, None, part_ids).repeat_ids,
            )
            scene_ids |= _write_scenes(root, store, part, new_scenes, numbers, index)
            added_count -= len(LotPieces(store, None, part_ids).repeat_ids) - len(earlier_repeats)
            piece_count = store.select_value("SELECT count(*) FROM pieces WHERE lot = ?", part.id)
            _append_record(store, LotEnd(part.id, piece_count))
            if is_new_part:
                transaction.add_events(store, [part.id])
            else:
                # The part's entry in the undo list covers these events too.
                store.database.commit()
            lot_id = lot_id or part.id
        message = _describe_choice(repository, name, lot) if is_automatic and added_count else None
    tray_ids = filter(None, map(scene_ids.get, by_digest))
    trays = tuple(TrayNumber(key, numbers[key]) for key in tray_ids if key in numbers)
    duplicate_count = _count_pieces(by_files.values()) - added_count
    return StoredPart(added_count, duplicate_count, lot_id, name, message, trays, bool(new_scenes))


def _find_continued_lot(repository: LotRepository, lot_key: str, mode: LotMode) -> Lot | None:
    if mode == "new":
        return None
    if mode == "continue" or repository.get_lot(lot_key):
        return repository.find_lot(lot_key)
    recent = [lot for lot in repository.find_by_name(lot_key) if _is_recent(repository, lot)]
    # With several, this raises the error that lists them.
    return repository.find_lot(lot_key) if len(recent) > 1 else next(iter(recent), None)


def _is_recent(repository: LotRepository, lot: Lot) -> bool:
    times = [part.ended_ms or part.started_ms for part in lot.parts if part.clock_trusted]
    last_ms = max([*times, repository.get_pieces(lot).time_span.last_ms or 0])
    return get_time_ms() - last_ms <= MAX_IDLE_MS


def _describe_choice(repository: LotRepository, name: str, continued: Lot | None) -> Message | None:
    if continued:
        return Message(
            "this continues lot {lot} ({name}); for a lot of its own, give --new-lot",
            lot=name,
            name=repository.describe_lot(continued),
        )
    if earlier := repository.find_by_name(name):
        return Message(
            "this is a new lot; to add to the earlier lot {lot} ({name}), give --continue-lot",
            lot=name,
            name=repository.describe_lot(earlier[-1]),
        )
    return None


def _count_pieces(scenes: Iterable[PhotoScene]) -> int:
    return sum(len(list_logged_pieces(photos.scene)) for photos in scenes)


def _map_digests(store: WorkspaceStore, lot: Lot) -> dict[str, str | None]:
    """Return the event id, by digest, of each scene of which any piece still counts in `lot`."""
    query = (
        "SELECT digest, event FROM photos WHERE lot = :part AND (event IS NULL OR event IN"
        " (SELECT coalesce(tray, id) FROM pieces WHERE lot = :part AND NOT undone))"
    )
    rows = (store.database.execute(query, {"part": part_id}) for part_id in lot.part_ids)
    return {digest: scene_id for part_rows in rows for digest, scene_id in part_rows}


def _append_record(store: WorkspaceStore, record: Record) -> str:
    return store.append(record, get_time_ms()).id


def _build_setup(repository: LotRepository, model: Model, product_name: str | None) -> Setup:
    default_name = None if model.product else DEFAULT_PRODUCT
    product = repository.products.bind_model(model, product_name or default_name)
    record = build_model_record(model)
    return Setup(
        *(PHOTOS_RIG_NAME, product.name, record.grades, product.diameter_um, None, record),
        product_id=product.id,
        grade_ids=tuple(grade.id for grade in product.grades),
    )


def _find_extensible_part(
    store: WorkspaceStore, lot: Lot, setup: Setup, origin: Origin | None
) -> _Part | None:
    last = lot.parts[-1]
    piece = store.get_first_piece(last.id)
    is_recent = get_time_ms() - (last.ended_ms or 0) <= _MAX_PART_IDLE_MS
    if piece and is_recent and last.origin == origin and store.get_setup(piece.setup) == setup:
        return _Part(last.id, piece.setup)
    return None


def _start_part(
    store: WorkspaceStore, start: LotStart, setup: Setup, scenes: Iterable[PhotoScene]
) -> _Part:
    part = _Part(_append_record(store, start), _append_record(store, setup))
    graded = (p.scene for p in scenes if any(v.status == "graded" for v in p.scene.pieces))
    changes = [scene.expected_changes for scene in graded if scene.expected_changes is not None]
    if changes and setup.model:
        check = PHOTOS_RIG_NAME, setup.product, setup.model.model_id, None
        _append_record(store, ReferenceCheck(*check, passed=True, expected_changes=max(changes)))
    return part


def _write_scenes(
    root: Path,
    store: WorkspaceStore,
    part: _Part,
    scenes: dict[str, PhotoScene],
    tray_numbers: dict[str, int],
    index: LotIndex,
) -> dict[str, str | None]:
    """Return the event id of each of `scenes` by digest, and add the trays to `tray_numbers`."""
    scene_ids: dict[str, str | None] = {}
    for digest, photos in scenes.items():
        records = build_scene_records(photos.scene, part.setup_id, part.id, photos.name)
        number, names = max(tray_numbers.values(), default=0) + 1, photos.stored_names
        if records.tray:
            records = replace(records, tray=replace(records.tray, number=number, photos=names))
        else:
            records = replace(records, pieces=(replace(records.pieces[0], photos=names),))
        events = append_scene(records, lambda record: store.append(record, get_time_ms()))
        store.append_repeats(index.link_events(events), get_time_ms())
        _store_evidence(root, store, photos, [event.id for event in events])
        scene_ids[digest] = scene_id = events[0].body["tray"] or events[0].id
        if records.tray:
            tray_numbers[scene_id] = number
            store.put_thumbnails(scene_id, (photos.picture,) if photos.picture else ())
        # A scene that was removed from this part may be stored again.
        query = "INSERT OR REPLACE INTO photos VALUES (?, ?, ?)"
        store.database.execute(query, (digest, part.id, scene_id))
    return scene_ids


def _store_evidence(
    root: Path, store: WorkspaceStore, photos: PhotoScene, piece_ids: Sequence[str]
) -> None:
    if photos.thumbnails is not None:
        for file, name in zip(photos.files, photos.stored_names, strict=False):
            store_photo(root, file, name)
        for piece_id, thumbnails in zip(piece_ids, photos.thumbnails, strict=True):
            store.put_thumbnails(piece_id, thumbnails)
