"""The demo's synthetic photos, and the routes that serve them."""

import random
from pathlib import Path

from flask import Blueprint, Response, abort, send_from_directory
from PIL import Image

from cork_host.synthetic.photos import make_piece
from cork_host.synthetic.trays import Board, make_tray, write_tray
from cork_host.util.parallel import map_in_threads
from cork_host.workbench.context import get_workbench
from cork_shared.core.message import Message
from cork_shared.util.names import REFERENCE_DIRECTORY
from cork_shared.web.app import make_json_response

routes = Blueprint("demo", __name__)

SAMPLES, GOOD_LOT, POOR_LOT = "samples", "good-lot", "poor-lot"
_TITLES = {
    SAMPLES: Message("Two trays of unsorted corks, to teach the grades"),
    GOOD_LOT: Message("A tray from a good lot"),
    POOR_LOT: Message("A tray from a poorer lot"),
}
_BOARD, _TRAY_SIZE, _SINGLE_SIZE = Board(rows=6, columns=8), (2000, 1500), (400, 300)
_SINGLE_PIECE_COUNT = 120
# The relative frequency of each grade, from the best to the worst.
_EVEN, _GOOD, _POOR = (1, 1, 1, 1, 1, 1, 1), (5, 6, 5, 3, 2, 1, 1), (1, 1, 2, 3, 5, 5, 4)
_TRAYS = {
    f"{SAMPLES}/tray-1": _EVEN,
    f"{SAMPLES}/tray-2": _EVEN,
    f"{GOOD_LOT}/good": _GOOD,
    f"{POOR_LOT}/poor": _POOR,
}
# The grade and seed of each reference cork. They stand in every tray.
_REFERENCES = [(grade, grade) for grade in range(len(_EVEN))]


@routes.get("/demo")
def list_sets() -> Response:
    directory = get_workbench().demo_photos or abort(404)
    return make_json_response(
        sets=[
            {
                "title": title,
                "files": sorted(f"{name}/{file.name}" for file in (directory / name).iterdir()),
            }
            for name, title in _TITLES.items()
        ]
    )


@routes.get("/demo/<path:name>")
def get_photo(name: str) -> Response:
    return send_from_directory(get_workbench().demo_photos or abort(404), name)


def write_demo_photos(output_directory: Path) -> tuple[Path, Path]:
    """Write the photos. Return the directories of the trays and of the single corks."""
    trays, singles = output_directory / "trays", output_directory / "singles"
    (singles / REFERENCE_DIRECTORY).mkdir(parents=True, exist_ok=True)

    def write_tray_photos(seed_and_name: tuple[int, str]) -> None:
        seed, name = seed_and_name
        corks = _REFERENCES + _create_corks(
            _TRAYS[name], len(_BOARD.get_hole_centers_mm()) - len(_REFERENCES), seed
        )
        write_tray(trays / name, make_tray(corks, _BOARD, _TRAY_SIZE, seed))

    def write_piece_photos(cork: tuple[int, int]) -> None:
        directory = singles / REFERENCE_DIRECTORY if cork in _REFERENCES else singles
        for side, frame in zip("ab", make_piece(*cork, size=_SINGLE_SIZE), strict=True):
            Image.fromarray(frame).save(directory / f"{cork[1]}_{side}.jpg", quality=93)

    single_corks = _REFERENCES + _create_corks(_EVEN, _SINGLE_PIECE_COUNT, len(_TRAYS) + 1)
    list(map_in_threads(write_tray_photos, enumerate(_TRAYS, 1)))
    list(map_in_threads(write_piece_photos, single_corks))
    return trays, singles


def _create_corks(weights: tuple[int, ...], count: int, seed: int) -> list[tuple[int, int]]:
    grades = random.Random(seed).choices(range(len(weights)), weights, k=count)
    return [(grade, 1000 * seed + index) for index, grade in enumerate(grades)]
