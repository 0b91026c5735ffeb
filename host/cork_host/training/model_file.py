"""Loading of a `.cork` file, with its path in every error."""

from pathlib import Path
from typing import TYPE_CHECKING

from cork_shared.core.errors import ModelError
from cork_shared.core.model import Model, load_model
from cork_shared.core.serialization import MAX_MODEL_BYTES

if TYPE_CHECKING:
    from cork_shared.pipeline import Grader


def read_model(path: Path) -> tuple[bytes, Model]:
    """Return the bytes of the file at `path`, and the model in them."""
    with path.open("rb") as file:
        blob = file.read(MAX_MODEL_BYTES + 1)
    try:
        return blob, load_model(blob)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def open_grader(path: Path) -> "Grader":
    """Return a grader for the model at `path`, after it has passed its self-test."""
    _, model = read_model(path)
    from cork_shared.pipeline import Grader

    grader = Grader(model)
    try:
        grader.run_self_test()
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    return grader
