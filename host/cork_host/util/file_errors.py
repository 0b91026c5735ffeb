"""The errors that the readers of all stored files share."""

from pathlib import Path

from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message


def build_later_format_error(path: Path) -> CorkError:
    return CorkError(
        Message("{path}: a later Corkgrade wrote this; upgrade Corkgrade here", path=str(path))
    )


def build_damaged_file_error(path: Path, cause: Exception) -> CorkError:
    return CorkError(
        Message(
            "{path}: {cause}; restore the file from a copy, or delete it",
            path=str(path),
            cause=str(cause),
        )
    )
