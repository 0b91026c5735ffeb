"""Files the rigs' samples in the datasets by id, and keeps them there as either side changes.

Table `placed` records where each sample was filed, so one that the owner moved or deleted is left
alone. Its `grade` is the sample's state on the rig; `directory` and `grade_id` are the dataset's.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cork_host.dataset import layout, product_file
from cork_host.dataset.layout import find_directory_grade
from cork_host.journal import lock_workspace
from cork_host.workspace import dataset_linking
from cork_host.workspace.dataset_linking import to_directory_name
from cork_host.workspace.product_catalog import ProductCatalog, load_product_catalog
from cork_host.workspace.store import STORE_FILE_NAME, WorkspaceStore, get_time_ms, open_store
from cork_shared.events.schema import Role
from cork_shared.events.state import fold_piece_edits
from cork_shared.events.store import EncodedImages
from cork_shared.products import (
    Grade,
    ProductDefinition,
    ProductLink,
    create_grade_id,
    derive_product_id,
    get_roots,
    has_overlap,
    is_subset,
    merge_grade_ids,
)
from cork_shared.util.files import (
    create_directory,
    rename_path,
    sync_directory,
    sync_renamed_file,
    write_atomically,
)
from cork_shared.util.names import REFERENCE_DIRECTORY, UNSORTED_DIRECTORY, normalize_name
from cork_shared.util.typed_json import ValidationError

UNDONE_DIRECTORY = ".undone"
# In the workspace root. It holds the images of samples that failed their checksum on the rig.
DAMAGED_DIRECTORY = ".damaged"
# Takes the samples of a setup whose record is damaged.
UNKNOWN_PRODUCT = ProductDefinition(derive_product_id("unknown"), "Unknown product", 0, ())

_ROLE_DIRECTORIES = {"reference": REFERENCE_DIRECTORY, "unsorted": UNSORTED_DIRECTORY}
_SUFFIXES = {b"RIFF": ".webp", b"\x89PNG": ".png"}
_HEAD_SUFFIXES = {1: ("",), 2: ("_a", "_b")}


class Sample(NamedTuple):
    """The current state on its rig of a piece that was ever taught or corrected."""

    id: str
    time_ms: int
    # As in the piece's setup, which also gives the name `grade`.
    product: ProductDefinition
    grade: str | None
    role: Role | None
    is_taught: bool
    is_active: bool

    @property
    def rig_state(self) -> str:
        """The directory that the sample would lie in under its setup's names."""
        if not self.is_active:
            return UNDONE_DIRECTORY
        if self.grade:
            return to_directory_name(self.grade)
        return _ROLE_DIRECTORIES[self.role or "unsorted"]


class _Placement(NamedTuple):
    rig_state: str
    directory: str | None
    # None for a sample that was not filed under a grade.
    grade_id: str | None


@dataclass(frozen=True)
class PulledDataset:
    """The field names are keys of `cork pull --json`."""

    folder: Path
    product: str
    # By grade, best first.
    samples: dict[str, int]
    # The count of those that are operators' corrections, which training never scores.
    corrected: int
    references: int
    unsorted: int


def list_samples(store: WorkspaceStore) -> list[Sample]:
    """Return all samples, undone ones included. The owner's edits of lots do not affect them."""
    samples = []
    query = "SELECT DISTINCT piece_id FROM piece_edits"
    edited_ids = {piece_id for (piece_id,) in store.database.execute(query)}
    for piece in store.select_pieces(f"status = 'taught' OR id IN ({query}) ORDER BY position"):
        if piece.id in edited_ids:
            records = (
                (event.id, event.decode_record()) for event in store.list_piece_edits(piece.id)
            )
            rig_edits = (pair for pair in records if not getattr(pair[1], "by_owner", False))
            piece = piece._replace(**fold_piece_edits(rig_edits)._asdict())
        setup = store.get_setup(piece.setup)
        product = setup.definition if setup else UNKNOWN_PRODUCT
        grade = piece.final_grade if piece.is_sample else None
        state = grade, piece.role, piece.status == "taught", piece.is_sample
        samples.append(Sample(piece.id, piece.time_ms, product, *state))
    return samples


def refile_samples(root: Path) -> None:
    """Move the pulled samples of workspace `root` to their grades after a change of those."""
    if (root / STORE_FILE_NAME).is_file():
        with lock_workspace(root), open_store(root, create=True) as store:
            SampleFiler(root, store).refile(list_samples(store))


def append_link(store: WorkspaceStore, link: ProductLink) -> None:
    with store.database:
        store.database.execute("BEGIN IMMEDIATE")
        store.append(link, get_time_ms())


def resolve_grade(dataset: ProductDefinition, source: ProductDefinition, name: str) -> Grade | None:
    """Return the grade of `dataset` for grade `name` of `source`, or None if that is ambiguous.

    `source` has canonical ids. The result may be a grade that `dataset` lacks, or one of its grades
    with a wider id; the caller then stores it.
    """
    grade = source.get_grade(name) or Grade(create_grade_id(name), name)
    candidates = dataset.find_overlapping_grades(grade.id)
    if len(candidates) == 1 and is_subset(grade.id, candidates[0].id):
        return candidates[0]
    namesake = dataset.get_grade(name)
    if candidates:
        # Both sides may have split one grade independently, into parts of the same names.
        parts = [part for part in source.grades if get_roots(part.id) & get_roots(grade.id)]
        part_keys = {normalize_name(part.name) for part in parts}
        if len(parts) < 2 or any(
            normalize_name(other_grade.name) not in part_keys for other_grade in candidates
        ):
            return None
        used_ids = (other_grade.id for other_grade in (*dataset.grades, *source.grades))
        return namesake or Grade(create_grade_id(name, used_ids), name)
    if namesake is None:
        return grade
    if source.find_overlapping_grades(namesake.id):
        return None
    return replace(namesake, id=merge_grade_ids([namesake.id, grade.id]))


class SampleFiler:
    """Each method locks and rereads the workspace, since the workbench may change it."""

    def __init__(self, root: Path, store: WorkspaceStore) -> None:
        self._root, self._store, self._database = root, store, store.database

    def link_to_namesake(self, product: ProductDefinition) -> bool:
        """Link `product`, if it has no dataset, to a compatible one. Return whether it did."""
        with lock_workspace(self._root):
            catalog = self._load_catalog()
            if catalog.get_directory(product.id):
                return False
            if dataset := dataset_linking.find_namesake(catalog, product):
                product_file.pin_definition(catalog.directories[dataset.id], dataset)
                append_link(self._store, dataset_linking.link_namesake(product, dataset))
            return dataset is not None

    def forget_deleted_datasets(self, samples: Iterable[Sample]) -> None:
        """Forget the samples of datasets that no longer exist, so that they are fetched again."""
        with lock_workspace(self._root), self._database:
            catalog = self._load_catalog()
            ids = [
                (sample.id,) for sample in self._group_by_dataset(catalog, samples).get(None, ())
            ]
            if ids and catalog.errors:
                raise catalog.errors[0]
            self._database.executemany("DELETE FROM placed WHERE piece = ?", ids)

    def is_missing(self, sample: Sample) -> bool:
        return sample.is_active and not self._get_placement(sample)

    def add(self, sample: Sample, images: EncodedImages) -> bool:
        """Write the sample durably. Return False if another pull has done so already."""
        if len(images) not in _HEAD_SUFFIXES or any(image[:4] not in _SUFFIXES for image in images):
            raise ValidationError(f"sample {sample.id} is not one or two WebP or PNG images")
        with lock_workspace(self._root):
            if self._get_placement(sample):
                return False
            dataset = self._require_dataset(sample)
            directory, grade = dataset.prepare_directory(sample)
            _write_images(directory, sample.id, images)
            self._record_placement(sample, directory, grade)
        return True

    def quarantine(self, event_id: str, images: EncodedImages) -> None:
        """Store the `images` of a corrupt sample outside the datasets."""
        _write_images(self._root / DAMAGED_DIRECTORY, event_id, images)

    def follow_edits(self, sample: Sample) -> bool:
        """Move the photos after an undo or a correction on the rig. Return whether one was due."""
        placement = self._get_placement(sample)
        if placement is None or placement.rig_state == sample.rig_state:
            return False
        with lock_workspace(self._root):
            dataset = self._require_dataset(sample)
            directory = grade = None
            if photos := dataset.find_photos(sample):
                directory, grade = dataset.prepare_directory(sample)
                _move_photos(photos, directory)
                for source in {photo.parent for photo in photos}:
                    dataset.drop_grade_if_empty(source)
            self._record_placement(sample, directory, grade)
        return True

    def refile(self, samples: Iterable[Sample]) -> None:
        """Move each sample that still lies where it was filed, if it now belongs elsewhere."""
        with lock_workspace(self._root):
            catalog = self._load_catalog()
            graded = (sample for sample in samples if sample.grade and sample.product.grades)
            for product_id, group in self._group_by_dataset(catalog, graded).items():
                if product_id and catalog.datasets[product_id].grades:
                    self._refile_dataset(_Dataset(catalog, product_id, self._store), group)

    def narrow_placements(self, product_id: str, grade_id: str, part_id: str) -> None:
        """Record that the samples filed under `grade_id` stay in `part_id`, one of its parts."""
        with lock_workspace(self._root), self._database:
            groups = self._group_by_dataset(self._load_catalog(), list_samples(self._store))
            self._database.executemany(
                "UPDATE placed SET grade_id = ? WHERE piece = ? AND grade_id = ?",
                [(part_id, sample.id, grade_id) for sample in groups.get(product_id, ())],
            )

    def describe(self, samples: Iterable[Sample]) -> list[PulledDataset]:
        """Return the counts of each dataset that holds any of `samples`."""
        with lock_workspace(self._root):
            catalog = self._load_catalog()
            groups = self._group_by_dataset(catalog, filter(self._get_placement, samples))
            return [
                _Dataset(catalog, product_id, self._store).describe(group)
                for product_id, group in groups.items()
                if product_id
            ]

    def _refile_dataset(self, dataset: "_Dataset", samples: Sequence[Sample]) -> None:
        labeled_names = {
            name
            for file_name in (layout.BY_LINE_FILE, layout.EXCEPTIONS_FILE)
            for name in layout.read_list(dataset.directory, file_name)
        }
        photos_by_id = dataset.index_photos()
        updates, vacated_directories = [], set()
        for sample in samples:
            placement, photos = self._get_placement(sample), photos_by_id.get(sample.id)
            if not (placement and photos) or sample.id in labeled_names:
                continue
            source = photos[0].parent
            present_grade, filed_id = dataset.get_grade_at(source), placement.grade_id
            is_unmoved = (
                filed_id and has_overlap(present_grade.id, filed_id)
                if present_grade
                else source.name == placement.directory
            )
            if not is_unmoved or placement.rig_state != sample.rig_state:
                continue
            target = dataset.resolve(sample)
            grade: Grade | None
            if (
                present_grade
                and filed_id
                and target in (None, present_grade)
                and is_subset(filed_id, present_grade.id)
            ):
                # Never widened, or undoing a merge could move what the owner had moved.
                directory, grade = source, replace(present_grade, id=filed_id)
            else:
                directory, grade = dataset.prepare_directory(sample)
            if directory != source:
                _move_photos(photos, directory)
                vacated_directories.add(source)
            if (update := (directory.name, grade and grade.id)) != placement[1:]:
                updates.append((*update, sample.id))
        with self._database:
            query = "UPDATE placed SET directory = ?, grade_id = ? WHERE piece = ?"
            self._database.executemany(query, updates)
        for directory in vacated_directories:
            if not dataset.get_grade_at(directory):
                with suppress(OSError):
                    directory.rmdir()

    def _load_catalog(self) -> ProductCatalog:
        return load_product_catalog(self._root, self._store)

    def _require_dataset(self, sample: Sample) -> "_Dataset":
        catalog = self._load_catalog()
        if not _find_dataset_id(catalog, sample.product, bool(sample.grade)):
            if catalog.errors:
                raise catalog.errors[0]
            dataset_linking.create_dataset(self._root, sample.product)
            catalog = self._load_catalog()
        product_id = _find_dataset_id(catalog, sample.product, bool(sample.grade))
        assert product_id is not None
        return _Dataset(catalog, product_id, self._store)

    def _group_by_dataset(
        self, catalog: ProductCatalog, samples: Iterable[Sample]
    ) -> dict[str | None, list[Sample]]:
        dataset_ids: dict[tuple[ProductDefinition, bool], str | None] = {}
        groups: dict[str | None, list[Sample]] = {}
        for sample in samples:
            if (key := (sample.product, bool(sample.grade))) not in dataset_ids:
                dataset_ids[key] = _find_dataset_id(catalog, *key)
            groups.setdefault(dataset_ids[key], []).append(sample)
        return groups

    def _get_placement(self, sample: Sample) -> _Placement | None:
        query = "SELECT grade, directory, grade_id FROM placed WHERE piece = ?"
        rows = self._database.execute(query, (sample.id,)).fetchall()
        return _Placement(*rows[0]) if rows else None

    def _record_placement(
        self, sample: Sample, directory: Path | None, grade: Grade | None
    ) -> None:
        row = sample.id, sample.rig_state, directory and directory.name, grade and grade.id
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO placed VALUES (?, ?, ?, ?)", row)


class _Dataset:
    """A dataset while the workspace is locked. Its text files keep whatever a person wrote."""

    def __init__(self, catalog: ProductCatalog, product_id: str, store: WorkspaceStore) -> None:
        self.directory = catalog.directories[product_id]
        self._definition = catalog.datasets[product_id]
        self._links, self._database = catalog.links, store.database
        self._grade_cache: dict[tuple[ProductDefinition, str], Grade | None] = {}

    def resolve(self, sample: Sample) -> Grade | None:
        """Return the grade that `sample` belongs in, or None if it has none or it is ambiguous."""
        if not sample.grade:
            return None
        if (key := (sample.product, sample.grade)) not in self._grade_cache:
            source = self._links.resolve_definition(sample.product)
            self._grade_cache[key] = resolve_grade(self._definition, source, sample.grade)
        return self._grade_cache[key]

    def get_grade_at(self, directory: Path) -> Grade | None:
        index = find_directory_grade(directory.name, self._definition.grade_names)
        return None if index is None else self._definition.grades[index]

    def prepare_directory(self, sample: Sample) -> tuple[Path, Grade | None]:
        """Return the directory for `sample`, which then exists, and its grade.

        The lists are written first, so that a kill never leaves a photo that they lack.
        """
        if grade := self.resolve(sample):
            directory = self._find_grade_directory(grade.name)
            if sample.product.grades and grade not in self._definition.grades:
                self._store_grade(grade, self._links.resolve_definition(sample.product))
        else:
            directory = self.directory / (UNSORTED_DIRECTORY if sample.grade else sample.rig_state)
        if sample.grade and not sample.is_taught:
            listed_ids = layout.read_list(self.directory, layout.CORRECTED_FILE)
            if sample.id not in listed_ids:
                self._write_list(layout.CORRECTED_FILE, [*listed_ids, sample.id])
        create_directory(directory)
        return directory, grade

    def drop_grade_if_empty(self, directory: Path) -> None:
        """Unlist the grade of `directory` if it has no piece and nobody has edited the list."""
        grade = self.get_grade_at(directory)
        if grade and not _count_pieces(directory) and self._is_list_unedited():
            self._write_grades(
                [listed_grade for listed_grade in self._definition.grades if listed_grade != grade]
            )

    def find_photos(self, sample: Sample) -> list[Path]:
        """Return the photos of `sample`, except removed ones and copies in `_reference`."""
        directories = [*self.directory.glob("[!.]*/"), self.directory / UNDONE_DIRECTORY]
        if sample.role != "reference":
            directories = [path for path in directories if path.name != REFERENCE_DIRECTORY]
        heads = "", "_a", "_b"
        names = [f"{sample.id}{head}{suffix}" for head in heads for suffix in _SUFFIXES.values()]
        paths = (directory / name for directory in directories for name in names)
        return list(filter(Path.exists, paths))

    def index_photos(self) -> dict[str, list[Path]]:
        """Return the photos that lie directly in a grade or are unsorted, by their piece's name."""
        photos: dict[str, list[Path]] = {}
        for path in self.directory.glob("[!.]*/[!.]*"):
            if path.suffix in _SUFFIXES.values() and path.parent.name != REFERENCE_DIRECTORY:
                photos.setdefault(_get_piece_name(path), []).append(path)
        return photos

    def describe(self, samples: Sequence[Sample]) -> PulledDataset:
        latest = max(samples, key=lambda sample: sample.time_ms).product
        source, names = self._links.resolve_definition(latest), list(self._definition.grade_names)
        for grade in source.grades:
            is_listed = self._definition.get_grade(grade.name)
            if not (is_listed or self._definition.find_overlapping_grades(grade.id)):
                names.insert(self._find_index(grade, source, names), grade.name)
        names = names or sorted({sample.grade for sample in samples if sample.grade})
        return PulledDataset(
            self.directory,
            latest.name,
            {name: _count_pieces(self._find_grade_directory(name)) for name in names},
            sum(sample.is_active and not sample.is_taught for sample in samples),
            _count_pieces(self.directory / REFERENCE_DIRECTORY),
            _count_pieces(self.directory / UNSORTED_DIRECTORY),
        )

    def _store_grade(self, grade: Grade, source: ProductDefinition) -> None:
        grades, names = list(self._definition.grades), self._definition.grade_names
        if grade.name in names:
            grades[names.index(grade.name)] = grade
        else:
            grades.insert(self._find_index(grade, source, names), grade)
        self._write_grades(grades)

    def _find_index(self, grade: Grade, source: ProductDefinition, names: Sequence[str]) -> int:
        """Return the index in `names` after a better grade, or else before a poorer one."""

        def find_indices(neighbor: Grade) -> list[int]:
            listed_grades = self._definition.find_overlapping_grades(neighbor.id) or [neighbor]
            keys = {normalize_name(listed_grade.name) for listed_grade in listed_grades}
            return [index for index, name in enumerate(names) if normalize_name(name) in keys]

        rank = (*source.grade_names, grade.name).index(grade.name)
        better = [
            max(indices) + 1 for indices in map(find_indices, source.grades[:rank]) if indices
        ]
        poorer = [
            min(indices) for indices in map(find_indices, source.grades[rank + 1 :]) if indices
        ]
        return next(iter([*reversed(better), *poorer]), len(names))

    def _find_grade_directory(self, name: str) -> Path:
        directory_name = to_directory_name(name)
        existing = layout.find_subdirectory(self.directory, normalize_name(directory_name))
        return existing or self.directory / directory_name

    def _write_grades(self, grades: Sequence[Grade]) -> None:
        was_unedited, old_names = self._is_list_unedited(), self._definition.grade_names
        self._definition = replace(self._definition, grades=tuple(grades))
        self._grade_cache.clear()
        # Ids first: after a kill between the two writes, an id that is not listed is ignored.
        product_file.save_definition(self.directory, self._definition)
        if self._definition.grade_names != old_names:
            text = self._write_list(layout.GRADES_FILE, self._definition.grade_names)
            if was_unedited:
                with self._database:
                    query = "INSERT OR REPLACE INTO lists VALUES (?, ?)"
                    self._database.execute(query, (self._list_key, text))

    def _is_list_unedited(self) -> bool:
        query = "SELECT text FROM lists WHERE path = ?"
        (text,) = self._database.execute(query, (self._list_key,)).fetchone() or ("",)
        return bool(tuple(text.splitlines()) == self._definition.grade_names)

    @property
    def _list_key(self) -> str:
        return f"{self.directory.name}/{layout.GRADES_FILE}"

    def _write_list(self, file_name: str, lines: Sequence[str]) -> str:
        text = "".join(f"{line}\n" for line in lines)
        path = layout.find_text_file(self.directory, file_name) or self.directory / file_name
        write_atomically(path, text.encode())
        return text


def _find_dataset_id(
    catalog: ProductCatalog, product: ProductDefinition, is_graded: bool
) -> str | None:
    """Return the id of the dataset for a sample of `product`, or None.

    A piece without a grade may join a namesake that has other grades, without a link.
    """
    if (product_id := catalog.links.resolve_product_id(product.id)) in catalog.datasets:
        return product_id
    namesake = None if is_graded else dataset_linking.find_namesake(catalog, product, False)
    return namesake.id if namesake else None


def _write_images(directory: Path, stem: str, images: EncodedImages) -> None:
    create_directory(directory)
    for head, image in zip(_HEAD_SUFFIXES.get(len(images), ()), images, strict=False):
        write_atomically(directory / f"{stem}{head}{_SUFFIXES.get(image[:4], '.bin')}", image)


def _move_photos(photos: Sequence[Path], target: Path) -> None:
    for photo in photos:
        rename_path(photo, target / photo.name)
        sync_renamed_file(target / photo.name)
    for directory in {target, *(photo.parent for photo in photos)}:
        sync_directory(directory)


def _get_piece_name(photo: Path) -> str:
    return photo.stem.removesuffix("_a").removesuffix("_b")


def _count_pieces(directory: Path) -> int:
    photos = (path for path in directory.glob("[!.]*") if path.suffix != ".db")
    return len(set(map(_get_piece_name, photos)))
