"""A product's pieces by id, and an undoable transaction on them and their label lists."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from cork_host import journal
from cork_host.dataset import layout, product_file
from cork_host.dataset.layout import find_directory_grade, list_dataset
from cork_host.product.directory import WorkspaceProduct, relocate_product
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.discovery import PieceFiles
from cork_shared.products import ProductDefinition
from cork_shared.util.names import escape_path_component, normalize_name

# No photo is ever deleted. Removed pieces are moved to this directory.
REMOVED_DIRECTORY = ".removed"


@dataclass(frozen=True)
class DatasetPiece:
    # Its name, or where several pieces have that name, the path of its first photo.
    id: str
    name: str
    files: PieceFiles
    # None while it is unsorted.
    grade: int | None


class DatasetContents:
    """A snapshot of a product's directory: its grades, pieces and label lists."""

    def __init__(self, product: WorkspaceProduct) -> None:
        self.directory = product.directory
        self.dataset = list_dataset(product.directory)
        self.grades = self.dataset.grades
        labels: list[tuple[PieceFiles, int | None]] = [
            *((sample.piece, sample.grade) for sample in self.dataset.pieces),
            *((files, None) for files in self.dataset.unsorted),
        ]
        names = [files.name for files, _ in labels]
        self.name_counts = Counter(map(normalize_name, names))
        pieces = (
            self._build_piece(name, *label) for name, label in zip(names, labels, strict=True)
        )
        self.pieces = {piece.id: piece for piece in pieces}

    @cached_property
    def definition(self) -> ProductDefinition:
        definition = product_file.read_definition(self.directory, self.grades)
        return replace(definition, diameter_um=self.dataset.read_diameter_um())

    @cached_property
    def pseudo_labeled_names(self) -> frozenset[str]:
        return frozenset(layout.read_list(self.directory, layout.BY_LINE_FILE))

    @cached_property
    def manually_labeled_names(self) -> frozenset[str]:
        return frozenset(layout.read_list(self.directory, layout.EXCEPTIONS_FILE))

    @cached_property
    def reference_ids(self) -> frozenset[str]:
        return frozenset(reference.id for reference in self.dataset.references)

    def get_pieces(self, ids: Iterable[str]) -> list[DatasetPiece]:
        try:
            return [self.pieces[piece_id] for piece_id in dict.fromkeys(ids)]
        except KeyError:
            raise concurrent_change_error() from None

    def get_grade_index(self, name: str) -> int:
        if name not in self.grades:
            raise concurrent_change_error()
        return self.grades.index(name)

    def get_text_file_path(self, name: str) -> Path:
        return layout.find_text_file(self.directory, name) or self.directory / name

    def list_grade_directories(self, grade_index: int) -> list[Path]:
        """Return the grade's directories: one, or one per bale in a `Bale 1/Flor` layout."""
        return [
            directory
            for parent in self._grade_parent_directories
            for directory in layout.list_subdirectories(parent)
            if find_directory_grade(directory.name, self.grades) == grade_index
        ]

    def get_grade_directory(self, grade: str | None) -> Path:
        """Return the destination of a piece of `grade`, which may be new. None is unsorted."""
        if grade is None:
            return self.directory / layout.UNSORTED_DIRECTORY
        if grade in self.grades and (
            paths := self.list_grade_directories(self.grades.index(grade))
        ):
            return paths[0]
        return self._grade_parent_directories[0] / escape_path_component(grade)

    @cached_property
    def _grade_parent_directories(self) -> list[Path]:
        grade_by_directory = {
            Path(sample.piece.files[0]).parent: sample.grade for sample in self.dataset.pieces
        }
        parents = set()
        for directory, grade in grade_by_directory.items():
            parts = directory.relative_to(self.directory).parts
            depth = [find_directory_grade(part, self.grades) for part in parts].index(grade)
            parents.add(self.directory.joinpath(*parts[:depth]))
        return sorted(parents) or [self.directory]

    def _build_piece(self, name: str, files: PieceFiles, grade: int | None) -> DatasetPiece:
        # A list of names cannot hold one that begins or ends with a space.
        if self.name_counts[normalize_name(name)] == 1 and name == name.strip():
            return DatasetPiece(name, name, files, grade)
        return DatasetPiece(
            Path(files.files[0]).relative_to(self.directory).as_posix(), name, files, grade
        )


def concurrent_change_error() -> InputRejectedError:
    """Return the error for a request that was based on an outdated snapshot."""
    return InputRejectedError(
        Message("another change was made meanwhile; look again, and then choose")
    )


class DatasetEdit:
    """The edits of one transaction, and the label lists as they will be after it."""

    def __init__(self, contents: DatasetContents, transaction: journal.Transaction) -> None:
        self.contents, self.transaction = contents, transaction
        self.pseudo_labeled_names = set(contents.pseudo_labeled_names)
        self.manually_labeled_names = set(contents.manually_labeled_names)
        references = (normalize_name(reference.name) for reference in contents.dataset.references)
        self._used_name_keys = {*contents.name_counts, *references}
        self._trash_directory = contents.directory / REMOVED_DIRECTORY / secrets.token_hex(4)

    def reserve_piece_name(self, requested_name: str) -> str:
        """Return `requested_name`, with a number appended if another piece has it."""
        return _reserve_unique_name(requested_name, self._used_name_keys)

    def reserve_tray_name(self, requested_name: str) -> str:
        """Return a unique tray name. The corks of a tray name share one camera transform."""
        return _reserve_unique_name(requested_name, self._tray_names)

    @cached_property
    def _tray_names(self) -> set[str]:
        return {name.rpartition("@")[0] for name in self._used_name_keys}

    def move_piece(self, piece: DatasetPiece, directory: Path) -> str:
        """Move `piece` to `directory`, and return its name.

        An ambiguous name is made unique, since the label lists hold names.
        """
        name = piece.name if piece.id == piece.name else self.reserve_piece_name(piece.name.strip())
        for file in map(Path, piece.files.files):
            self.transaction.move_path(file, directory / replace_piece_name(file, name))
        for names in self.pseudo_labeled_names, self.manually_labeled_names:
            names.update([name] if piece.name in names else [])
        return name

    def move_to_trash(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.transaction.move_path(
                path, self._trash_directory / path.relative_to(self.contents.directory)
            )

    def write_list(self, name: str, lines: Iterable[str]) -> None:
        self.transaction.write_file(self.contents.get_text_file_path(name), encode_lines(lines))

    def write_definition(self, definition: ProductDefinition) -> None:
        """Write `product.json`, and `grades.txt` unless it lists these grades already."""
        content = product_file.encode_definition(definition)
        self.transaction.write_file(self.contents.directory / layout.PRODUCT_FILE, content)
        if (
            definition.grade_names != self.contents.grades
            or self.contents.dataset.is_order_inferred
        ):
            self.write_list(layout.GRADES_FILE, definition.grade_names)

    def write_label_lists(self) -> None:
        if self.pseudo_labeled_names != self.contents.pseudo_labeled_names:
            self.write_list(layout.BY_LINE_FILE, sorted(self.pseudo_labeled_names))
        if self.manually_labeled_names != self.contents.manually_labeled_names:
            self.write_list(layout.EXCEPTIONS_FILE, sorted(self.manually_labeled_names))


@contextmanager
def edit_dataset(product: WorkspaceProduct, label: Message) -> Iterator[DatasetEdit]:
    """Yield an edit of `product` that is journaled as one change called `label`."""
    with journal.open_transaction(product.root, label) as transaction:
        edit = DatasetEdit(DatasetContents(relocate_product(product)), transaction)
        yield edit
        edit.write_label_lists()


def _reserve_unique_name(requested_name: str, used_keys: set[str]) -> str:
    names = (
        requested_name if number == 1 else f"{requested_name} ({number})" for number in count(1)
    )
    name = next(name for name in names if normalize_name(name) not in used_keys)
    used_keys.add(normalize_name(name))
    return name


def replace_piece_name(file: Path, name: str) -> str:
    """Return the name of `file` with its piece name replaced by `name`."""
    head = file.stem[-2:] if file.stem.lower().endswith(("_a", "_b")) else ""
    return f"{name}{head}{file.suffix}"


def encode_lines(lines: Iterable[str]) -> bytes | None:
    """Return `lines` as UTF-8, or None, which deletes the file, if there are none."""
    return "".join(f"{line}\n" for line in lines).encode() or None
