"""Discovery of the photos and scans under some paths, and their pairing into pieces."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import ExifTags, Image

from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.decoding import (
    FORMATS,
    MAX_FULL_SIZE_PIXELS,
    MAX_REDUCED_PIXELS,
    RAW_SUFFIXES,
    Photo,
    open_photo,
)
from cork_shared.types import Frame
from cork_shared.util.names import normalize_name

# Raw photos and most of these scans cannot be read. They are listed so that they are refused by
# name, and not skipped silently.
SCAN_SUFFIXES = frozenset(
    {".3pi", ".ply", ".xyz", ".stl", ".obj", ".pcd", ".e57", ".las", ".laz", ".pts", ".asc"}
)
_PHOTO_SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif"}
    | {".heic", ".heif", ".hif", ".avif", ".pgm", ".ppm", ".pbm", ".pnm"}
)
SUFFIXES = SCAN_SUFFIXES | _PHOTO_SUFFIXES | RAW_SUFFIXES
# The suffixes of the images that Corkgrade generates, which are never treated as photos.
EXPLANATION_SUFFIX = ".why.png"
MAP_SUFFIX = ".map.jpg"
_IGNORED_FILE_NAMES = {"thumbs.db", "desktop.ini", ".ds_store"}
_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_CAMERA_COUNTER = re.compile(r"(\D+)(\d{4})")
_COUNTER_RANGE = 10_000
_ARCHIVE_SUFFIXES = frozenset({".zip", ".7z", ".rar", ".tar", ".gz"})
_PLACEHOLDER_SUFFIXES = frozenset({".icloud", ".cloud", ".cloudf", ".nextcloud", ".owncloud"})
_HEAD_SUFFIX = re.compile(r"(.+)_([ab])", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class PieceFiles:
    # The piece's name, prefixed with directories if it is not unique: `mon/0001`.
    id: str
    files: tuple[str, ...]
    error: InputRejectedError | None = None

    @property
    def name(self) -> str:
        """The name of the piece's files, without directory, head or suffix."""
        return _split_head_suffix(self.files[0])[0]

    @property
    def has_head_suffix(self) -> bool:
        """Whether its files' names end in `_a` or `_b`."""
        return bool(_split_head_suffix(self.files[0])[1])


def is_scan(file: str) -> bool:
    return _split_suffix(file)[1] in SCAN_SUFFIXES


def has_known_suffix(file: str) -> bool:
    return _split_suffix(file)[1] in SUFFIXES and not _split_suffix(file)[0].startswith(".")


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_DIRECTORIES


def find_files(paths: Iterable[str | Path]) -> list[str]:
    """Return each file in `paths`, and the photos and scans below each directory, in path order."""
    return list(dict.fromkeys(_iterate_files(paths)))


def _iterate_files(paths: Iterable[str | Path]) -> Iterator[str]:
    for path in map(str, paths):
        if not Path(path).exists():
            raise CorkError(f"{path}: no such file or folder; check the path")
        if Path(path).is_dir():
            yield from (file for file in walk_directory(path) if has_known_suffix(file))
        elif not _is_ignored_file(Path(path).name):
            yield path


def _is_ignored_file(name: str) -> bool:
    """Return whether `name` is a system or generated file, which a shell's `*` may match."""
    is_generated = name.endswith((EXPLANATION_SUFFIX, MAP_SUFFIX))
    return is_generated or name.startswith("._") or name.lower() in _IGNORED_FILE_NAMES


def walk_directory(directory: str, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the visible files below `directory`, and iCloud's placeholders."""
    resolved_path = Path(directory).resolve()
    if resolved_path in ancestors:
        return
    with os.scandir(directory) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_hidden(entry.name) and not entry.name.endswith(".icloud"):
            continue
        if entry.is_dir():
            yield from walk_directory(entry.path, (*ancestors, resolved_path))
        elif not _is_ignored_file(entry.name):
            yield entry.path


def find_pieces(paths: Iterable[str | Path], max_count: int | None = None) -> list[PieceFiles]:
    """Return the pieces in `paths`. `<id>_a` and `<id>_b` in one directory form one piece.

    Any other file is a piece by itself. The search stops once it has more than `max_count` pieces.
    """
    by_name: dict[tuple[str, str], dict[str, str]] = {}
    for file in _iterate_files(paths):
        name, head = _split_head_suffix(file)
        by_name.setdefault((os.path.normpath(_get_directory(file)), name), {})[file] = head
        if max_count is not None and len(by_name) > max_count:
            break
    pieces = [piece for (_, name), heads in by_name.items() for piece in _pair_files(name, heads)]
    return _disambiguate_ids(pieces)


def list_unused_files(
    paths: Iterable[str | Path], pieces: Iterable[PieceFiles]
) -> list[InputRejectedError]:
    """Return the cause and the fix for each visible file in `paths` that is in none of `pieces`."""
    used_files = {file for piece in pieces for file in piece.files}
    files = (
        file
        for path in map(str, paths)
        for file in (walk_directory(path) if Path(path).is_dir() else _iterate_files([path]))
    )
    unused_files = (file for file in dict.fromkeys(files) if file not in used_files)
    return [InputRejectedError(explain_unused_file(file), file) for file in unused_files]


def explain_unused_file(file: str) -> Message:
    suffix = _split_suffix(file)[1]
    if suffix in _PLACEHOLDER_SUFFIXES:
        return Message("this photo is still in the cloud; download it, and add it again")
    if suffix in _ARCHIVE_SUFFIXES:
        return Message("this is an archive; unpack it, and add the photos that it holds")
    if suffix in RAW_SUFFIXES:
        return Message("not used, since it is the raw file of another photo; it can be left out")
    if suffix == ".pdf":
        return Message("a PDF cannot be graded; set the scanner to save JPEG, PNG or TIFF")
    return Message("not used, since it is not a photo; it can be left out")


def sort_by_capture(pieces: Sequence[PieceFiles]) -> list[int]:
    """Return the indexes of `pieces`, with each directory's unnamed photos in the order of capture.

    That is the order of their EXIF times, and else that of the numbers in their names.
    """
    order, by_directory = list(range(len(pieces))), dict[str, list[int]]()
    for index, piece in enumerate(pieces):
        if not (piece.has_head_suffix or is_scan(piece.files[0])):
            by_directory.setdefault(_get_directory(piece.files[0]), []).append(index)
    for indexes in by_directory.values():
        names = _unwrap_counter([pieces[index].name for index in indexes])
        keys = {
            index: (
                _read_capture_time(pieces[index].files[0]) or "~",
                re.sub(r"\d+", lambda digits: digits[0].zfill(20), name),
            )
            for index, name in zip(indexes, names, strict=True)
        }
        for slot, index in zip(indexes, sorted(indexes, key=keys.__getitem__), strict=True):
            order[slot] = index
    return order


def _unwrap_counter(names: Sequence[str]) -> list[str]:
    """Return `names` with `IMG_0001` as `IMG_10001`, if a camera's counter has just wrapped."""
    matches = [_CAMERA_COUNTER.fullmatch(name) for name in names]
    wrapped = {m[1] for m in matches if m and int(m[2]) >= _COUNTER_RANGE * 9 // 10}
    return [
        f"{m[1]}1{m[2]}" if m and m[1] in wrapped and int(m[2]) < _COUNTER_RANGE // 2 else name
        for m, name in zip(matches, names, strict=True)
    ]


def _read_capture_time(file: str) -> str | None:
    """Return a string that sorts by the EXIF time of `file`, without decoding its pixels."""
    # A bad file is reported later, when it is decoded.
    with suppress(Exception), Image.open(file, formats=FORMATS) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif) if "exif" in image.info else {}
        if time := tags.get(ExifTags.Base.DateTimeOriginal):
            return f"{time}.{tags.get(ExifTags.Base.SubsecTimeOriginal, '')}"
    return None


def _split_suffix(file: str) -> tuple[str, str]:
    # A dataset has up to 50,000 files, and pathlib takes several times as long over them.
    name = file[len(_get_directory(file)) :]
    stem, dot, suffix = name.rpartition(".")
    return (stem, dot + suffix.lower()) if stem else (name, "")


def _get_directory(file: str) -> str:
    return file[: max(file.rfind("/"), file.rfind(os.sep)) + 1]


def _split_head_suffix(file: str) -> tuple[str, str]:
    stem = unicodedata.normalize("NFC", _split_suffix(file)[0])
    match = _HEAD_SUFFIX.fullmatch(stem)
    return (match[1], match[2].lower()) if match else (stem, "")


def _pair_files(name: str, heads: dict[str, str]) -> Iterator[PieceFiles]:
    """Yield the pieces called `name` in one directory. `heads` maps each file to "a", "b" or ""."""
    # A camera can save each shot twice, as a raw file and as a JPEG.
    raw_files = {file for file in heads if _split_suffix(file)[1] in RAW_SUFFIXES}
    non_raw_heads = {head for file, head in heads.items() if file not in raw_files}
    selected_files = sorted(
        (head, file)
        for file, head in heads.items()
        if file not in raw_files or head not in non_raw_heads
    )
    yield from (PieceFiles(name, (file,)) for head, file in selected_files if not head)
    if files := tuple(file for head, file in selected_files if head):
        error = None
        if len({heads[file] for file in files}) < len(files):
            message = Message(
                "one head has several files; keep one for each head", id="photo.ambiguous_files"
            )
            error = InputRejectedError(message, ", ".join(files))
        yield PieceFiles(name, files, error)


def _disambiguate_ids(pieces: Sequence[PieceFiles]) -> list[PieceFiles]:
    indices_by_name: dict[str, list[int]] = {}
    for index, piece in enumerate(pieces):
        indices_by_name.setdefault(normalize_name(piece.id), []).append(index)
    unique_pieces = list(pieces)
    for indices in (group for group in indices_by_name.values() if len(group) > 1):
        ids = _make_unique_ids([pieces[index] for index in indices])
        for index, unique_id in zip(indices, ids, strict=True):
            unique_pieces[index] = replace(pieces[index], id=unique_id)
    return unique_pieces


def _make_unique_ids(pieces: Sequence[PieceFiles]) -> list[str]:
    """Return the shortest path suffixes that distinguish `pieces`, with file names if needed."""
    file_paths = [Path(piece.files[0]).absolute().parts for piece in pieces]
    piece_paths = [(*parts[:-1], piece.id) for parts, piece in zip(file_paths, pieces, strict=True)]
    for paths in piece_paths, file_paths:
        for depth in range(1, max(map(len, paths)) + 1):
            ids = ["/".join(parts[-depth:]) for parts in paths]
            if len(set(ids)) == len(ids):
                return ids
    return [piece.files[0] for piece in pieces]


def estimate_frame_bytes(*pieces: PieceFiles) -> int:
    """Return the approximate memory size of the decoded photos, from the files' headers."""
    total = 0
    for file in (file for piece in pieces for file in piece.files if not is_scan(file)):
        # A bad file is reported later, when it is decoded.
        with suppress(Exception), Image.open(file, formats=FORMATS) as image:
            pixels = image.width * image.height
            total += 3 * (pixels if pixels <= MAX_FULL_SIZE_PIXELS else MAX_REDUCED_PIXELS)
    return total


def open_photos(piece: PieceFiles) -> tuple[Photo, ...]:
    if piece.error:
        raise piece.error
    for file in filter(is_scan, piece.files):
        raise InputRejectedError(
            Message(
                "this is a 3D scan, where photos are needed; keep them apart", id="photo.is_scan"
            ),
            file,
        )
    return tuple(map(open_photo, piece.files))


def read_frames(piece: PieceFiles) -> tuple[Frame, ...]:
    return tuple(photo.frame for photo in open_photos(piece))
