"""`cork grade`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cork_host.cli import options
from cork_host.cli.allocator import reuse_large_blocks
from cork_host.cli.output import json_option, print_line, print_result
from cork_host.cli.terminal_progress import open_terminal_progress
from cork_host.dataset.prefetch import PhotoPrefetcher
from cork_host.util.text_input import parse_pitch_um
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.photos.discovery import MAP_SUFFIX, PieceFiles, find_pieces, list_unused_files
from cork_shared.util.files import write_atomically
from cork_shared.util.names import escape_path_component
from cork_shared.util.terminal import print_error

if TYPE_CHECKING:
    from cork_host.grading.batch import Graded, Grading
    from cork_host.lots.photo_lots import LotMode
    from cork_shared.events.schema import Origin

_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("model", type=options.EXISTING_FILE)
@click.argument("paths", nargs=-1, required=True)
@options.make_reference_option("The model's reference corks, through the camera that took PATHS.")
@click.option("--lot", metavar="NAME", help="Keep the pieces as this lot, or add them to it.")
@click.option("--new-lot", is_flag=True, help="Start a lot, even if a recent one has this name.")
@click.option("--continue-lot", is_flag=True, help="Add to the lot, however long ago it was begun.")
@click.option("--into", metavar="DIR", type=_FOLDER, help="The folder that keeps the lots.")
@click.option(
    "--origin",
    type=click.Choice(["received", "sorted"]),
    help="Whether the lot is as it was received, or was picked by this model's grades.",
)
@click.option("--product", metavar="NAME", help="What the lot's report calls the pieces.")
@click.option(
    "--maps",
    metavar="DIR",
    type=_FOLDER,
    help="Where to draw each tray's map.  [default: beside its photos; none with --json]",
)
@click.option("--no-maps", is_flag=True, help="Draw no maps of trays.")
@click.option(
    "--explain",
    metavar="DIR",
    type=_FOLDER,
    help="Draw each head with its defects outlined, and say what set the grade.",
)
@options.pitch_option
@json_option
def command(
    model: Path,
    paths: tuple[str, ...],
    reference: Path | None,
    lot: str | None,
    new_lot: bool,
    continue_lot: bool,
    into: Path | None,
    origin: "Origin | None",
    product: str | None,
    maps: Path | None,
    no_maps: bool,
    explain: Path | None,
    pitch: str | None,
    as_json: bool,
) -> int:
    """Grade the pieces and trays in the files and folders at PATHS with MODEL.

    A piece or a tray is two photos, NAME_a and NAME_b, one of each side. A tray's photos may
    have any names: they are paired by what they show, and the best shot of each side is used.
    """
    if (lot is None) != (into is None) or (
        into is None and (origin or product or new_lot or continue_lot)
    ):
        raise click.UsageError("To keep a lot, give both --lot NAME and --into DIR.")
    if new_lot and continue_lot:
        raise click.UsageError("Give --new-lot or --continue-lot, not both.")
    pieces = find_pieces(paths)
    for unused_file in list_unused_files(paths, pieces) if lot else ():
        print_error(unused_file)
    if not pieces:
        raise CorkError(f"{', '.join(paths)}: holds no photos or scans; check the path")

    reuse_large_blocks()
    with closing(PhotoPrefetcher(pieces)) as ahead:
        # These take as long to load as the first trays take to decode.
        from cork_host.cli.first_run import announce_compiling
        from cork_host.grading.batch import GradingOptions, LotTarget, grade_pieces
        from cork_host.training.model_file import open_grader

        announce_compiling()
        grader = open_grader(model)
        if pitch is not None:
            grader.pitch_um = parse_pitch_um(pitch, grader.feature_config.diameter_um, "--pitch")
        target = None
        if lot is not None and into:
            mode: LotMode = "new" if new_lot else "continue" if continue_lot else "auto"
            target = LotTarget(_choose_lot(into, lot, mode), into, origin, product, mode)
        draw_maps = not no_maps and bool(maps or not as_json)
        wanted = GradingOptions(reference, explain, draw_maps, target)
        show = partial(_show, maps=maps, as_json=as_json)
        with open_terminal_progress() as progress:
            grading = grade_pieces(grader, pieces, wanted, progress, show, ahead.open_photos)
    _conclude(grading, into, as_json)
    return InputRejectedError.exit_status if grading.counts["refused"] else 0


def _choose_lot(root: Path, lot_key: str, mode: "LotMode") -> str:
    """Return `lot_key`, or on a terminal the id that the user picks if the name is ambiguous."""
    from cork_host.lots.photo_lots import require_lot_target
    from cork_host.lots.repository import AmbiguousLotError
    from cork_host.workspace.log_copies import iter_copy_warnings

    for warning in iter_copy_warnings(root):
        print_error(str(warning))
    try:
        require_lot_target(root, lot_key, mode)
    except AmbiguousLotError as error:
        from cork_host.cli.lots import ask_for_lot

        return ask_for_lot(error)
    except InputRejectedError as error:
        raise CorkError(f"--lot: {error}") from None
    return lot_key


def _show(graded: "Graded", maps: Path | None, as_json: bool) -> None:
    for record in graded.records:
        print_result(record, as_json)
        for line in () if as_json else record.get("why", ()):
            print_line(f"  {line}")
    for notice in graded.notices:
        _remark(f"{graded.piece.id}: {notice}", as_json)
    if graded.map and (path := _write_map(graded.piece, graded.map, maps)):
        _remark(f"{graded.piece.id}: its map is {path}", as_json)


def _remark(line: str, as_json: bool) -> None:
    """With --json, stdout holds nothing else."""
    (print_error if as_json else print_line)(line)


def _write_map(tray: PieceFiles, picture: bytes, folder: Path | None) -> Path | None:
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / (escape_path_component(tray.id) + MAP_SUFFIX)
    else:
        path = Path(tray.files[0]).with_name(tray.name + MAP_SUFFIX)
    try:
        write_atomically(path, picture)
    except OSError as error:
        if folder:
            raise
        print_error(f"{path}: {error.strerror}; give --maps DIR to have the map elsewhere")
        return None
    return path


def _conclude(grading: "Grading", into: Path | None, as_json: bool) -> None:
    if grading.explanation:
        print_error(f"Pictures and reasons: {grading.explanation}")
    if kept := grading.kept:
        repeated = (
            f" It held the other {kept.duplicate_count} already." if kept.duplicate_count else ""
        )
        _remark(
            f"Pieces added to lot {kept.lot_name} in {into}: {kept.added_count}.{repeated}", as_json
        )
        if kept.message:
            _remark(str(kept.message), as_json)
