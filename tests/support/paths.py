"""The paths of the project and of its frozen fixtures, and a reader of directory trees."""

from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]
FROZEN_DIRECTORY = Path(__file__).with_name("frozen")


def read_visible_files(root):
    """Return the content of each file under `root` by its relative path, except hidden ones."""
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    visible = (path for path in files if not any(part.startswith(".") for part in path.parts))
    return {path.as_posix(): (root / path).read_bytes() for path in visible}
