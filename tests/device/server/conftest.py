"""Fixtures for the panel's browser tests."""

import pytest
from PIL import Image

from tests.support.browser import launch_chromium
from tests.support.command_line import run_cork
from tests.support.panel import make_page_opener

GRADES = "Flor", "Extra", "Superior"


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    with make_page_opener(browser) as open_page:
        yield open_page


@pytest.fixture(scope="session")
def practice_directory(tmp_path_factory):
    """`pieces` with five reference corks, their `model.cork`, and `trays` that hold those five."""
    from cork_host.synthetic import Camera, make_piece
    from cork_host.synthetic.trays import make_tray, write_tray

    directory, camera = tmp_path_factory.mktemp("practice"), Camera(backdrop=(22, 22, 22), light=0)
    references = [(seed % 3, seed) for seed in range(50, 55)]
    pieces_by_class = {
        name: [(grade, seed) for seed in range(5 * grade, 5 * grade + 5)]
        for grade, name in enumerate(GRADES)
    }
    for class_name, pieces in (pieces_by_class | {"_reference": references}).items():
        (directory / "pieces" / class_name).mkdir(parents=True)
        for grade, seed in pieces:
            for side, frame in zip(
                "ab", make_piece(grade, seed, grades=3, camera=camera), strict=True
            ):
                Image.fromarray(frame).save(
                    directory / "pieces" / class_name / f"{seed}_{side}.bmp"
                )
    tray_pieces = [*references, *((seed % 3, seed) for seed in range(60, 74))]
    write_tray(directory / "trays" / "one", make_tray(tray_pieces, size=(1600, 1200), grades=3))
    assert (
        run_cork(
            "train", directory / "pieces", "-o", directory / "model.cork", "--no-report"
        ).exit_status
        == 0
    )
    return directory
