"""Validation of output paths, before the long work, so that a typo overwrites nothing."""

from pathlib import Path

from cork_shared.core.errors import CorkError
from cork_shared.photos.discovery import SUFFIXES

# The file types that a workshop keeps beside its results, or that people expect of a report.
_KNOWN_SUFFIXES = SUFFIXES | {
    *(".cork", ".csv", ".db", ".html", ".htm", ".sqlite", ".toml", ".txt", ".zip"),
    *(".docx", ".pdf", ".xlsx"),
}


def check_output_path(
    path: Path, description: str, *suffixes: str, magic: bytes | None = None
) -> None:
    """Raise `CorkError` if `path` is unsuitable for the file that `description` names.

    Any name is accepted unless it has the suffix of another file type. The error recommends the
    first of `suffixes`. Under an unknown suffix, an existing file must be empty or start with
    `magic`.
    """
    if not path.parent.is_dir():
        raise CorkError(f"{path.parent}: no such folder; create it or choose another")
    if path.suffix.lower() in suffixes:
        return
    if path.suffix.lower() in _KNOWN_SUFFIXES:
        raise CorkError(f"{path}: not a name for {description}; end it in {suffixes[0]}")
    if path.exists() and not _is_replaceable(path, magic):
        raise CorkError(f"{path}: this would overwrite another file; end the name in {suffixes[0]}")


def check_html_output_path(path: Path) -> None:
    description = "a web page, which a browser prints"
    check_output_path(path, description, ".html", ".htm", magic=b"<!doctype html>")


def _is_replaceable(path: Path, magic: bytes | None) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(magic) if magic else 1) in (b"", magic)
