"""Datasets of synthetic pieces, in the directory layout that `cork train` reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from cork_host.synthetic.photos import make_piece
from cork_host.util.parallel import map_in_threads

TRADE_NAMES = ("Flor", "Extra", "Superior", "1st", "2nd", "3rd", *(f"{n}th" for n in range(4, 10)))
PIECES_PER_SEED = 1_000_000


def grade_names(grades: int = 7) -> tuple[str, ...]:
    """Return the trade names of `grades` grades, best first."""
    return TRADE_NAMES[:grades]


def write_dataset(
    directory: Path | str, per_grade: int, *, seed: int, grades: int = 7, **options: Any
) -> Path:
    """Write `per_grade` pieces of each grade as `<grade>/<piece>_a.png` and `_b.png`.

    Returns `directory`. `options` are passed to `make_piece`.
    """

    def write_piece(piece: tuple[int, int, list[Path]]) -> None:
        grade, piece_seed, stems = piece
        frames = make_piece(grade, piece_seed, grades=grades, **options)
        for frame, stem in zip(frames, stems, strict=True):
            Image.fromarray(frame).save(f"{stem}.png", compress_level=1)

    list(map_in_threads(write_piece, _iter_piece_specs(Path(directory), per_grade, seed, grades)))
    return Path(directory)


def write_scan_dataset(
    directory: Path | str, per_grade: int, *, seed: int, grades: int = 7, **options: Any
) -> Path:
    """Write the pieces of `write_dataset` as .3pi scans, and return `directory`.

    `options` are passed to `make_scans`.
    """
    from cork_host.synthetic.scans import make_scans, write_3pi  # SciPy is slow to load

    for grade, piece_seed, stems in _iter_piece_specs(Path(directory), per_grade, seed, grades):
        scans = make_scans(grade, piece_seed, grades=grades, **options)
        for scan, stem in zip(scans, stems, strict=True):
            write_3pi(Path(f"{stem}.3pi"), scan)
    return Path(directory)


def _iter_piece_specs(
    directory: Path, per_grade: int, seed: int, grades: int
) -> Iterator[tuple[int, int, list[Path]]]:
    """Yield each piece's grade, seed and two path stems. Ids alternate among the grades."""
    for grade, name in enumerate(grade_names(grades)):
        (directory / name).mkdir(parents=True, exist_ok=True)
        for number in range(grade, per_grade * grades, grades):
            stems = [directory / name / f"cork{seed}-{number:04}_{head}" for head in "ab"]
            yield grade, seed * PIECES_PER_SEED + number, stems
