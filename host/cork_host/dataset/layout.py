"""A dataset's directory: its text files, its grades' directories and the pieces in them.

No photo is read.
"""

import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from cork_host import journal
from cork_host.util import text_input
from cork_host.util.grade_order import (
    infer_grade_order,
    is_possible_grade,
    is_trade_name,
    sort_grades,
    validate_grades,
)
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import STOPPER_DIAMETER_UM
from cork_shared.core.message import Message
from cork_shared.core.predictor import MIN_GRADES
from cork_shared.photos.discovery import SUFFIXES, PieceFiles, find_pieces, is_hidden, is_scan
from cork_shared.util.names import (
    REFERENCE_DIRECTORY,
    UNSORTED_DIRECTORY,
    find_grade,
    normalize_name,
)

__all__ = ["REFERENCE_DIRECTORY", "UNSORTED_DIRECTORY"]


GRADES_FILE = "grades.txt"
DIAMETER_FILE = "diameter.txt"
PITCH_FILE = "pitch.txt"
RULES_FILE = "rules.txt"
# These two list pieces that are taught but never scored. A correction is borderline by selection,
# and a piece that a line on our own score sorted would agree with that score by construction.
CORRECTED_FILE = "corrected.txt"
BY_LINE_FILE = "by-line.txt"
# Lists the pieces that a person put into a grade in the workbench. A line does not move them.
EXCEPTIONS_FILE = "exceptions.txt"
# A line for each numbered reference cork: its number, a space and the name of its photos.
REFERENCE_NUMBERS_FILE = "references.txt"
# Crops of the spare reference corks, and of the references that stood in the same trays.
SPARES_DIRECTORY = "_spares"
CACHE_DIRECTORY = ".cork-cache"
# The folder that `cork pull` fills holds this file, and a dataset for each product.
PULLED_LOG_FILE = "log.sqlite"
PRODUCT_FILE = "product.json"
_DATASET_MARKERS = (GRADES_FILE, DIAMETER_FILE, PRODUCT_FILE, UNSORTED_DIRECTORY)


def find_text_file(directory: Path, name: str) -> Path | None:
    """One of the files above, in any case."""
    # Windows hides extensions, so `grades.txt` is often saved as `grades.txt.txt`.
    names = (name, f"{name}.txt")
    # A grade's folder has thousands of entries, and a `Path` for each would be slow.
    found = [each for each in os.listdir(directory) if each.lower() in names]  # noqa: PTH208
    return directory / min(found) if found else None


def read_list(directory: Path, name: str) -> list[str]:
    """The lines of one of the files above. A file that is not there has none."""
    path = find_text_file(directory, name)
    return (
        [unicodedata.normalize("NFC", line) for line in text_input.read_lines(path)] if path else []
    )


def list_subdirectories(directory: Path) -> list[Path]:
    return sorted(
        each for each in directory.iterdir() if each.is_dir() and not is_hidden(each.name)
    )


def find_subdirectory(directory: Path, name: str) -> Path | None:
    return next(
        (each for each in list_subdirectories(directory) if normalize_name(each.name) == name), None
    )


def list_top_level_photos(directory: Path) -> list[Path]:
    named_so = (each for each in directory.iterdir() if each.suffix.lower() in SUFFIXES)
    return sorted(each for each in named_so if not is_hidden(each.name) and not each.is_dir())


def resolve_dataset_directory(directory: Path) -> Path:
    """`directory`, or the one dataset inside it, as `cork pull` writes for a single product."""
    if not directory.is_dir():
        raise CorkError(
            Message(
                "{path}: no such folder; give the folder that holds the grades' folders",
                path=str(directory),
            )
        )
    if find_text_file(directory, GRADES_FILE):
        return directory
    inner = _list_nested_datasets(directory)
    if len(inner) > 1:
        raise CorkError(
            Message(
                "{path}: holds several products; give one of {names}",
                path=str(directory),
                names=", ".join(map(str, inner)),
            )
        )
    others = [each for each in list_subdirectories(directory) if each not in inner]
    if inner and not _is_workspace(directory) and find_pieces(others, max_count=0):
        raise nested_dataset_error(inner[0], directory)
    return inner[0] if inner else directory


def nested_dataset_error(inner: Path, outer: Path) -> CorkError:
    return CorkError(
        Message(
            "{path}: has its own {file}, so it is another dataset inside {outer}; move it out, "
            "or give that folder alone",
            path=str(inner),
            file=GRADES_FILE,
            outer=str(outer),
        )
    )


def list_enclosing_directories(dataset: Path, given: Path) -> list[Path]:
    """The folder that stands for this dataset, if there is one. Its text files count too."""
    if given != dataset:
        return [given]
    parent = dataset.resolve().parent
    return [parent] if _is_workspace(parent) and len(_list_nested_datasets(parent)) == 1 else []


def is_product_directory(directory: Path) -> bool:
    """Return whether `directory` has one of the entries that only a dataset has."""
    return any(find_text_file(directory, name) for name in _DATASET_MARKERS)


def list_product_directories(root: Path) -> list[Path]:
    """Return the datasets of workspace `root`, or `root` alone if it is itself a dataset."""
    if not root.is_dir():
        return []
    if is_product_directory(root):
        return [root]
    directories = list_subdirectories(root)
    if products := list(filter(is_product_directory, directories)):
        return products
    names = [
        directory.name
        for directory in directories
        if directory.name not in (REFERENCE_DIRECTORY, SPARES_DIRECTORY)
    ]
    return [root] if len(names) >= MIN_GRADES and infer_grade_order(names) is not None else []


def _list_nested_datasets(directory: Path) -> list[Path]:
    return [each for each in list_subdirectories(directory) if find_text_file(each, GRADES_FILE)]


def _is_workspace(directory: Path) -> bool:
    return (directory / PULLED_LOG_FILE).is_file()


# The names of the folders that lead from the dataset down to some photos.
DirectoryParts = tuple[str, ...]


def find_directory_grade(name: str, grades: Sequence[str]) -> int | None:
    """The folder may be named by `folder_name`, which escapes some characters."""
    grade = find_grade(name, grades)
    return find_grade(unquote(name), grades) if grade is None else grade


def list_names_at_depth(paths: Collection[DirectoryParts], depth: int) -> list[str]:
    names = [path[depth] for path in paths if len(path) > depth]
    return list({normalize_name(name): name for name in reversed(names)}.values())[::-1]


def find_grade_depth(paths: Collection[DirectoryParts], grades: Sequence[str]) -> int:
    for depth in range(max(map(len, paths))):
        if any(
            find_directory_grade(name, grades) is not None
            for name in list_names_at_depth(paths, depth)
        ):
            return depth
    return 0


def infer_grade_depth(dataset: Path, paths: Collection[DirectoryParts]) -> int:
    """Trade names settle it. Where two levels of folders could both be grades, it asks."""
    top, lower = list_names_at_depth(paths, 0), list_names_at_depth(paths, 1)
    if any(map(is_trade_name, top)):
        return 0
    top_could_be_grades = all(map(is_possible_grade, top))
    for depth in range(1, max(map(len, paths))):
        if sum(map(is_trade_name, list_names_at_depth(paths, depth))) >= MIN_GRADES:
            if top_could_be_grades:
                raise _ambiguous_depth_error(dataset, top, list_names_at_depth(paths, depth))
            return depth
    uses = Counter(
        normalize_name(path[1]) for path in {path[:2] for path in paths if len(path) > 1}
    )
    repeated = sum(count > 1 for count in uses.values()) >= MIN_GRADES
    lower_could_be_grades = len(lower) >= MIN_GRADES and all(map(is_possible_grade, lower))
    if top_could_be_grades:
        ambiguous = repeated and lower_could_be_grades
    else:
        ambiguous = repeated or (lower_could_be_grades and infer_grade_order(lower) is not None)
    if ambiguous:
        raise _ambiguous_depth_error(dataset, top, lower)
    return 0


def _ambiguous_depth_error(dataset: Path, top: Sequence[str], lower: Sequence[str]) -> CorkError:
    return CorkError(
        Message(
            "{path}: cannot tell whether the grades are {grades} or {names}; list them in "
            "{file}, one a line, best first",
            path=str(dataset),
            grades=", ".join(top[:12]),
            names=", ".join(lower[:12]),
            file=str(dataset / GRADES_FILE),
        )
    )


def get_path_grade(
    dataset: Path, path: DirectoryParts, depth: int, grades: Sequence[str], known_from: object
) -> int:
    grade = find_directory_grade(path[depth], grades)
    if grade is None:
        raise CorkError(
            Message(
                "{path}: not one of the grades in {file} ({grades}); make the names agree, or "
                "move the folder away",
                path=str(dataset.joinpath(*path[: depth + 1])),
                file=str(known_from),
                grades=", ".join(grades),
            )
        )
    for name in filter(is_trade_name, path[depth + 1 :]):
        if (
            normalize_name(name) in map(normalize_name, grades)
            and find_directory_grade(name, grades) != grade
        ):
            raise CorkError(
                Message(
                    "{path}: lies in the folders of two grades, '{grade}' and '{name}'; move it "
                    "into one",
                    path=str(dataset.joinpath(*path)),
                    grade=path[depth],
                    name=name,
                )
            )
    return grade


# What a model remembers of this many pieces fills most of the 1 MiB that it may have.
MAX_DATASET_PIECES = 25_000


def format_location(file: str, tray_position: str | None) -> str:
    """Where a person finds a piece."""
    return f"{file} ({tray_position})" if tray_position else file


@dataclass(frozen=True)
class LabeledPiece:
    piece: PieceFiles
    grade: int
    # Listed in corrected.txt, or in by-line.txt. Such a piece is taught but never scored.
    is_corrected: bool = False
    is_pseudo_labeled: bool = False
    # Where it stands, if it is one cork of a tray.
    tray_position: str | None = None

    @property
    def location(self) -> str:
        return format_location(self.piece.files[0], self.tray_position)

    @property
    def is_scored(self) -> bool:
        return not (self.is_corrected or self.is_pseudo_labeled)


@dataclass(frozen=True)
class Dataset:
    directory: Path
    # Best first.
    grades: tuple[str, ...]
    pieces: tuple[LabeledPiece, ...]
    # Files that lie outside every grade's folder.
    unlabeled_file_errors: tuple[InputRejectedError, ...]
    references: tuple[PieceFiles, ...] = ()
    unsorted: tuple[PieceFiles, ...] = ()
    # The order comes from the folders' names alone.
    is_order_inferred: bool = False
    # The pull folder that this dataset is the only product of.
    enclosing_directories: tuple[Path, ...] = ()
    spares: tuple[PieceFiles, ...] = ()

    @property
    def source(self) -> Literal["photo", "scan"]:
        scans = sum(is_scan(each.piece.files[0]) for each in self.pieces)
        return "scan" if 2 * scans > len(self.pieces) else "photo"

    def find_text_files(self, name: str) -> list[Path]:
        """The dataset's own file of this name first, then that of the folder around it."""
        found = (
            find_text_file(each, name) for each in (self.directory, *self.enclosing_directories)
        )
        return [path for path in found if path]

    def read_diameter_um(self) -> int:
        paths = self.find_text_files(DIAMETER_FILE)
        diameters = {
            text_input.parse_diameter_um(text_input.read_text(path), path) for path in paths
        }
        if len(diameters) > 1:
            raise CorkError(
                Message(
                    "{path} and {file} give different diameters; keep one",
                    path=str(paths[0]),
                    file=str(paths[1]),
                )
            )
        return diameters.pop() if diameters else STOPPER_DIAMETER_UM

    def read_pitch_um(self, diameter_um: int) -> int | None:
        """Return the pitch of the trays for corks of `diameter_um`, or None if no file gives it."""
        for path in self.find_text_files(PITCH_FILE):
            if text := text_input.read_text(path).strip():
                return text_input.parse_pitch_um(text, diameter_um, path)
        return None


def read_dataset(
    directory: Path, grades: Sequence[str] | None = None, reference_directory: Path | None = None
) -> Dataset:
    """A dataset to train on or to score, or else `CorkError`.

    `grades` are a model's, when the dataset is to be scored and may lack some.
    `reference_directory` holds reference corks that replace the dataset's own.
    """
    dataset = list_dataset(directory, grades, reference_directory)
    if not dataset.pieces:
        raise CorkError(
            Message(
                "{path}: no graded pieces; put each grade's photos in a folder of its own",
                path=str(dataset.directory),
            )
        )
    listing = find_text_file(dataset.directory, GRADES_FILE)
    validate_grades(dataset.grades, listing or dataset.directory)
    return dataset


def check_piece_count(piece_count: int, directory: Path) -> None:
    if piece_count > MAX_DATASET_PIECES:
        raise CorkError(
            Message(
                "{path}: over the limit of {count:,} pieces; move some away",
                path=str(directory),
                count=MAX_DATASET_PIECES,
            )
        )


def list_dataset(
    directory: Path, grades: Sequence[str] | None = None, reference_directory: Path | None = None
) -> Dataset:
    """The same, for a dataset that may have no grades or no sorted pieces yet."""
    journal.recover_interrupted(directory)
    given, directory = directory, resolve_dataset_directory(directory)
    listing = find_text_file(directory, GRADES_FILE)
    known_from = "the model" if grades else listing or directory
    grades = grades or (text_input.read_lines(listing) if listing else [])
    references = _find_reserved_directory(directory, REFERENCE_DIRECTORY, grades)
    unsorted = _find_reserved_directory(directory, UNSORTED_DIRECTORY, grades)
    spares = _find_reserved_directory(directory, SPARES_DIRECTORY, grades)
    aside = [
        *spares,
        *references,
        *unsorted,
        *_find_reference_directory(reference_directory, directory, grades),
    ]
    graded = [each for each in list_subdirectories(directory) if each not in aside]
    by_path = _group_pieces_by_path(directory, graded)

    order_guessed = bool(by_path) and not listing and not grades
    if order_guessed:
        depth = infer_grade_depth(directory, by_path)
        grades = _guess_grades(directory, graded, list_names_at_depth(by_path, depth), depth)
    else:
        depth = find_grade_depth(by_path, grades) if by_path else 0
        if len(grades) < MIN_GRADES <= len(list_names_at_depth(by_path, depth)):
            raise CorkError(
                Message(
                    "{path}: names too few grades; write one a line, best first", path=str(listing)
                )
            )

    strays = find_pieces(list_top_level_photos(directory))
    corrected = set(read_list(directory, CORRECTED_FILE))
    by_line = set(read_list(directory, BY_LINE_FILE))
    pieces: list[LabeledPiece] = []
    for path, found in by_path.items():
        if len(path) <= depth:
            strays += found
            continue
        grade = get_path_grade(directory, path, depth, grades, known_from)
        pieces += [
            LabeledPiece(piece, grade, _is_listed(piece, corrected), _is_listed(piece, by_line))
            for piece in found
        ]
    outside = Message(
        "lies outside the grades' folders; move it into its grade", id="dataset.outside_grades"
    )
    return Dataset(
        directory,
        tuple(grades),
        tuple(sorted(pieces, key=lambda each: each.grade)),
        tuple(InputRejectedError(outside, piece.files[0]) for piece in strays),
        tuple(_list_reference_pieces(reference_directory or next(iter(references), None))),
        tuple(find_pieces(unsorted)),
        order_guessed,
        tuple(list_enclosing_directories(directory, given)),
        tuple(find_pieces(spares)),
    )


def _find_reserved_directory(directory: Path, name: str, grades: Sequence[str]) -> list[Path]:
    """The folder of this name, unless it is listed as a grade."""
    found = find_subdirectory(directory, name)
    return [found] if found and name not in map(normalize_name, grades) else []


def _find_reference_directory(
    reference: Path | None, directory: Path, grades: Sequence[str]
) -> list[Path]:
    """The folder of reference corks, if it lies beside the grades' folders."""
    return [
        each
        for each in list_subdirectories(directory)
        if reference and each.samefile(reference) and not is_possible_grade(each.name)
        if find_directory_grade(each.name, grades) is None
    ]


def _list_reference_pieces(directory: Path | None) -> list[PieceFiles]:
    """Named with their folders, which often tell a reference cork's grade."""
    if directory is None or not directory.is_dir():
        return find_pieces([directory] if directory else [])
    return [
        replace(
            piece, id=Path(piece.files[0]).relative_to(directory).with_name(piece.name).as_posix()
        )
        for piece in find_pieces([directory])
    ]


def _group_pieces_by_path(
    directory: Path, graded: Sequence[Path]
) -> dict[DirectoryParts, list[PieceFiles]]:
    pieces = find_pieces(graded, max_count=MAX_DATASET_PIECES)
    check_piece_count(len(pieces), directory)
    by_parent: dict[str, list[PieceFiles]] = {}
    for piece in pieces:
        by_parent.setdefault(os.path.split(piece.files[0])[0], []).append(piece)
    by_path = {
        Path(parent).relative_to(directory).parts: each for parent, each in by_parent.items()
    }
    for above in sorted({path[:end] for path in by_path for end in range(1, len(path))}):
        if find_text_file(directory.joinpath(*above), GRADES_FILE):
            raise nested_dataset_error(directory.joinpath(*above), directory)
    return by_path


def _guess_grades(
    directory: Path, graded: Sequence[Path], filled: list[str], depth: int
) -> list[str]:
    # An empty folder is a grade still to be filled; one with other files is not a grade.
    empty = [each.name for each in graded if depth == 0 and not any(each.iterdir())]

    def build_error(names: str) -> CorkError:
        return CorkError(
            Message(
                "{path}: cannot tell the order of the grades {grades}; "
                "list them in {file}, one a line, best first",
                path=str(directory),
                grades=names,
                file=str(directory / GRADES_FILE),
            )
        )

    return sort_grades(filled + empty, directory, build_error)


def _is_listed(piece: PieceFiles, listed: set[str]) -> bool:
    return bool(listed) and (piece.id in listed or piece.name in listed)
