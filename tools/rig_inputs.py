"""Synthetic photos and small models for the rig's tests and tools: `rig_inputs.py FOLDER`.

With `--references` after the folder, it makes reference corks, trays and their model instead.
"""

import contextlib
import io
import sys
from pathlib import Path

from PIL import Image

from cork_host.cli.verbs import cork
from cork_host.synthetic import make_piece, write_dataset
from cork_host.synthetic.trays import Board, make_tray, write_tray

PUBLISHED = ("--features", "published")


def train_model(dataset: Path, model: Path, *options: str) -> bytes:
    with contextlib.redirect_stdout(io.StringIO()):
        arguments = ["train", str(dataset), "-o", str(model), "--no-report", *options]
        cork.main(arguments, standalone_mode=False)
    return model.read_bytes()


def write_small_dataset(directory: Path, seed: int = 1, grades: int = 3) -> Path:
    return write_dataset(directory, 6, seed=seed, grades=grades, size=(320, 240))


def make_inputs(directory: Path) -> tuple[Path, dict[str, bytes]]:
    photos = write_small_dataset(directory / "photos")
    second_dataset = write_small_dataset(directory / "others", seed=2, grades=2)
    (second_dataset / "Flor").rename(second_dataset / "A")
    (second_dataset / "Extra").rename(second_dataset / "B")
    model_options = {
        "scaled": (photos, "--method", "scaled"),
        "simple": (photos, "--method", "simple"),
        "neural": (photos, "--method", "neural"),
        "disks": (photos, "--method", "scaled", "--diameter", "30"),
        "letters": (second_dataset, "--method", "scaled"),
    }
    return photos, {
        name: train_model(dataset, directory / f"{name}.cork", *PUBLISHED, *options)
        for name, (dataset, *options) in model_options.items()
    }


def make_reference_inputs(directory: Path) -> None:
    """Write `photos` (training camera), `darker` (another camera), two `trays` and their model."""
    photos, references = (
        write_small_dataset(directory / "photos"),
        [(n % 3, 900 + n) for n in range(4)],
    )
    (photos / "_reference").mkdir()
    for grade, seed in references:
        for side, frame in zip(
            "ab", make_piece(grade, seed, grades=3, size=(320, 240)), strict=True
        ):
            Image.fromarray(frame).save(photos / "_reference" / f"{seed}_{side}.png")
    for photo in photos.glob("*/*.png"):
        copy = directory / "darker" / photo.relative_to(photos)
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.open(photo).point(lambda level: 255 * (level / 255) ** 1.25).save(
            copy, compress_level=1
        )
    for number in 1, 2:
        load = references + [(n % 3, 100 * number + n) for n in range(6)]
        tray = make_tray(load, Board(3, 4), (1120, 840), number, grades=3)
        write_tray(directory / "trays" / f"tray-{number}", tray)
    train_model(photos, directory / "matched.cork")


if __name__ == "__main__":
    (make_reference_inputs if "--references" in sys.argv else make_inputs)(Path(sys.argv[1]))
