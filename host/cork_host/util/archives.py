"""ZIP archives with a manifest, which names their kind and format and counts their files."""

import lzma
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import IO, Literal

import msgspec

from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.util.files import sync_file

ARCHIVE_FORMAT = 1
_MANIFEST_FILE = "corkgrade.json"
_MAX_MANIFEST_BYTES = 4096
_CONTENT_PREFIX = "files/"
_COMPRESSED_SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".webp", ".zip")
# `zipfile` raises RuntimeError for an encrypted member or an unknown compression method.
_FORMAT_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
    msgspec.DecodeError,
)

ArchiveKind = Literal["backup", "product"]


class _Header(msgspec.Struct):
    format: int


class Manifest(_Header):
    kind: ArchiveKind
    # Of the workspace or the product.
    name: str
    created_ms: int
    file_count: int


def write_archive(
    output: IO[bytes],
    kind: ArchiveKind,
    name: str,
    files: Mapping[str, Path | bytes],
    progress: Progress = NO_PROGRESS,
) -> Manifest:
    """Write `files`, which are keyed by relative POSIX path, to `output`."""
    manifest = Manifest(ARCHIVE_FORMAT, kind, name, time.time_ns() // 1_000_000, len(files))
    with zipfile.ZipFile(output, "w", compresslevel=1, strict_timestamps=False) as archive:
        archive.writestr(_MANIFEST_FILE, msgspec.json.encode(manifest))
        for path, source in progress.track(files.items(), Message("Copying the files"), len(files)):
            is_compressed = path.lower().endswith(_COMPRESSED_SUFFIXES)
            method = zipfile.ZIP_STORED if is_compressed else zipfile.ZIP_DEFLATED
            if isinstance(source, bytes):
                archive.writestr(_CONTENT_PREFIX + _to_unicode(path), source, method)
            else:
                archive.write(source, _CONTENT_PREFIX + _to_unicode(path), method)
    return manifest


@dataclass(frozen=True)
class Archive:
    manifest: Manifest
    _zip_file: zipfile.ZipFile

    def extract_files(self, scratch_directory: Path, progress: Progress = NO_PROGRESS) -> Path:
        """Extract, verify and sync every file. Return their root, inside `scratch_directory`."""
        members = [
            member
            for member in self._zip_file.infolist()
            if member.filename.startswith(_CONTENT_PREFIX) and not member.is_dir()
        ]
        if len(members) != self.manifest.file_count:
            raise zipfile.BadZipFile(f"expected {self.manifest.file_count} files")
        require_free_space(scratch_directory, sum(member.file_size for member in members))
        (root := scratch_directory / _CONTENT_PREFIX).mkdir()
        for member in progress.track(members, Message("Copying the files"), len(members)):
            # `extract` drops drive letters and `..`, creates no links, and checks the CRC.
            sync_file(Path(self._zip_file.extract(member, scratch_directory)))
        return root


@contextmanager
def open_archive(path: Path, kind: ArchiveKind) -> Iterator[Archive]:
    """Yield the archive at `path`. Damage, also in the block, raises `InputRejectedError`."""
    try:
        with zipfile.ZipFile(path) as zip_file:
            with zip_file.open(_MANIFEST_FILE) as file:
                content = file.read(_MAX_MANIFEST_BYTES)
            if msgspec.json.decode(content, type=_Header).format > ARCHIVE_FORMAT:
                message = Message("a later Corkgrade wrote this; upgrade Corkgrade here")
                raise InputRejectedError(message, str(path))
            manifest = msgspec.json.decode(content, type=Manifest)
            if manifest.kind != kind:
                raise build_invalid_archive_error(path, kind)
            yield Archive(manifest, zip_file)
    except _FORMAT_ERRORS:
        raise build_invalid_archive_error(path, kind) from None


def build_invalid_archive_error(path: Path, kind: ArchiveKind) -> InputRejectedError:
    messages = {
        "backup": Message("this file is damaged, or is no backup of a workbench; choose another"),
        "product": Message("this file is damaged, or is no exported product; export it again"),
    }
    return InputRejectedError(messages[kind], str(path))


def require_free_space(directory: Path, size_bytes: int) -> None:
    if (free_bytes := shutil.disk_usage(directory).free) < size_bytes:
        raise InputRejectedError(
            Message(
                "this needs {size} MB, and the disk has {free} MB free; make room on it",
                size=ceil(size_bytes / 1e6),
                free=free_bytes // 10**6,
            )
        )


def _to_unicode(path: str) -> str:
    """Return `path`, decoded as Latin-1 if its bytes are not the UTF-8 that ZIP requires."""
    try:
        return path.encode().decode()
    except UnicodeEncodeError:
        return path.encode(errors="surrogateescape").decode("latin-1")
