"""`cork measure --debug`, as a process."""

import numpy as np
from PIL import Image

from cork_host.synthetic import make_piece
from tests.support.command_line import run_cork


def test_measure_debug_saves_stages_of_every_readable_photo(tmp_path):
    photos = tmp_path / "photos"
    (photos / "blank").mkdir(parents=True)
    Image.fromarray(make_piece(0, 1, size=(320, 240))[0]).save(photos / "cork.png")
    Image.fromarray(np.zeros((60, 80), np.uint8)).save(photos / "blank" / "cork.png")
    (photos / "damaged.png").write_bytes(b"not a photo")
    arguments = "measure", "photos", "--features", "published", "--json"

    expected = run_cork(*arguments, status=1, cwd=tmp_path)
    actual = run_cork(*arguments, "--debug", "stages", status=1, cwd=tmp_path)

    assert (actual.records, actual.stderr) == (expected.records, expected.stderr)
    directories = sorted((tmp_path / "stages").iterdir())
    assert [directory.name for directory in directories] == ["cork", "cork-2"]
    for directory in directories:
        names = sorted(path.name for path in directory.iterdir())
        assert names[0] == "01-pass1-frame-thumbnail.png"
        assert names[-1] == f"{len(names):02}-final-circles.png"


def test_measure_debug_rejects_directory_among_photos(tmp_path):
    Image.new("L", (80, 60)).save(tmp_path / "cork.png")
    result = run_cork("measure", ".", "--debug", "stages", status=2, cwd=tmp_path)
    assert "choose a folder outside it" in result.stderr
    assert not (tmp_path / "stages").exists()
