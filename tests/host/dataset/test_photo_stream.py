"""Pairing tray photos by their content."""

import io

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from cork_host.dataset import photo_stream
from cork_host.dataset.photo_stream import PhotoStream
from cork_host.util.progress import Progress
from cork_shared.core.message import Message
from cork_shared.photos.discovery import find_pieces, list_unused_files
from tests.support.command_line import run_cork
from tests.support.trays import render_tray

EDITS = {
    "": lambda image: image,
    "turned": lambda image: image.rotate(90, expand=True),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "small": lambda image: image.resize((image.width // 2, image.height // 2)),
}


class WarningRecorder(Progress):
    def __init__(self):
        self.files = []

    def warn(self, warning):
        self.files.append(warning.file)


def encode_shot(shot, time=None):
    """Return the JPEG of a shot such as `a1` or `b2 blurred`. All trays have the same gaps."""
    frame = render_tray(seed=int(shot[1]), empty=(6, 8, 12)).frames["ab".index(shot[0])]
    file, exif = io.BytesIO(), Image.Exif()
    if time is not None:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
            f"2027:01:01 0{time}:00:00"
        )
    EDITS[shot[3:]](Image.fromarray(frame)).save(file, "JPEG", quality=92, exif=exif)
    return file.getvalue()


def match_shots(directory, shots_by_name, times=None):
    """Return the shots of each detected tray, the refused shots and the unused shots."""
    shots = {str(directory / f"{name}.jpg"): shot for name, shot in shots_by_name.items()}
    for name, shot in shots_by_name.items():
        (directory / f"{name}.jpg").write_bytes(encode_shot(shot, (times or {}).get(name)))
    progress = WarningRecorder()
    stream = PhotoStream(
        lambda found: (bool(found.scene.tray), [shots[file] for file in found.files.files]),
        match_named=True,
    )
    results = list(stream.run(find_pieces([directory]), progress, Message("Grading")))
    return (
        [" ".join(names) for is_tray, names in results if is_tray],
        sorted(name for is_tray, names in results if not is_tray for name in names),
        sorted(shots[file] for file in progress.files),
    )


@pytest.mark.parametrize(
    ("shots", "trays", "refused", "unused"),
    [
        ("a1,b1,a2,b2", ["a1 b1", "a2 b2"], [], []),
        ("b1,a2,b2", ["a2 b2"], ["b1"], []),
        ("b1,a2", [], ["a2", "b1"], []),
        ("a1,a2,a3,b3,b1,b2", ["a1 b1", "a2 b2", "a3 b3"], [], []),
        ("a1,b1 blurred,b1,a2,b2", ["a1 b1", "a2 b2"], [], ["b1 blurred"]),
        ("a1,b1,a2,b2,a1 turned", ["a1 b1", "a2 b2"], [], ["a1 turned"]),
        ("a1 small,b1 small,a1,b1", ["a1 b1"], [], ["a1 small", "b1 small"]),
    ],
)
def test_run_pairs_trays_by_content(tmp_path, shots, trays, refused, unused):
    names = {f"IMG_{1001 + index}": shot for index, shot in enumerate(shots.split(","))}
    assert match_shots(tmp_path, names) == (trays, refused, unused)


def test_run_repairs_wrongly_named_pairs(tmp_path):
    names = {"x_a": "a1", "x_b": "b2", "y_a": "a2", "y_b": "b1"}
    assert match_shots(tmp_path, names) == (["a1 b1", "b2 a2"], [], [])


def test_run_orders_sides_by_exif_time_or_wrapped_counter(tmp_path_factory):
    wrapped = match_shots(tmp_path_factory.mktemp("a"), {"IMG_9999": "a1", "IMG_0001": "b1"})
    timed = match_shots(tmp_path_factory.mktemp("b"), {"z": "a1", "c": "b1"}, {"z": 1, "c": 2})
    assert wrapped == timed == (["a1 b1"], [], [])


@pytest.mark.parametrize(("max_held_bytes", "reopened_count"), [(10**9, 0), (0, 1)])
def test_run_decodes_again_only_past_memory_budget(
    tmp_path, monkeypatch, max_held_bytes, reopened_count
):
    reopened, open_photo = [], photo_stream.open_photo
    monkeypatch.setattr(photo_stream, "open_photo", lambda f: reopened.append(f) or open_photo(f))
    monkeypatch.setattr(photo_stream, "_MAX_HELD_BYTES", max_held_bytes)
    assert match_shots(tmp_path, {"1": "a1", "2": "a2", "3": "b1"}) == (["a1 b1"], ["a2"], [])
    assert len(reopened) == reopened_count


def test_grade_names_unused_files_and_counts_none_in_lot(model, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    contents = {"1.jpg": encode_shot("a1"), "2.jpg": encode_shot("b1"), "3.jpg": encode_shot("a2")}
    others = ["1.dng", "empty.jpg", "scan.pdf", "all.zip", ".4.jpg.icloud"]
    for name, content in (contents | dict.fromkeys(others, b"")).items():
        (photos / name).write_bytes(content)
    Image.fromarray(np.full((480, 640), 90, np.uint8)).save(photos / "stray.png")
    assert len({error.message for error in list_unused_files([photos], find_pieces([photos]))}) == 4
    ran = run_cork("grade", model, photos, "--lot", "Bale", "--into", tmp_path / "work", status=1)
    assert all(name in ran.stdout + ran.stderr for name in [*others, "3.jpg", "stray.png"])
    assert run_cork("lots", tmp_path / "work", "--json").record["pieces"] == 16
