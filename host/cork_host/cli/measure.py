"""The `cork measure` command."""

from contextlib import suppress
from itertools import count
from pathlib import Path

import click

from cork_host.cli import options
from cork_host.cli.first_run import announce_compiling
from cork_host.cli.output import json_option, print_json, print_line, print_status, track_progress
from cork_host.dataset.scenes import create_feature_config, drop_traceback, measure_file
from cork_host.util.parallel import map_in_threads
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.inputs import STOPPER_DIAMETER_UM
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.photos.decoding import open_photo
from cork_shared.photos.discovery import find_files, is_scan
from cork_shared.types import Head
from cork_shared.util.terminal import print_error
from cork_shared.vision.detection.debug import draw_detection_stages


@click.command()
@click.argument("paths", nargs=-1, required=True)
@options.features_option
@options.diameter_option
@options.defect_gray_option
@click.option(
    "--debug",
    "debug_directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save a picture of each stage of head detection in this folder.",
)
@json_option
def command(
    paths: tuple[str, ...],
    features: str | None,
    diameter_um: int | None,
    defect_grey: int | None,
    debug_directory: Path | None,
    as_json: bool,
) -> int:
    """Print the features of each head in the photos or scans under PATHS."""
    files = find_files(paths)
    if not files:
        raise CorkError(f"{', '.join(paths)}: holds no photos or scans; check the path")
    if debug_directory:
        _check_debug_directory(debug_directory, paths, files)
    diameter_um = diameter_um or STOPPER_DIAMETER_UM
    recipes = {
        from_scan: create_feature_config(
            "scan" if from_scan else "photo", features, diameter_um, defect_grey
        )
        for from_scan in set(map(is_scan, files))
    }

    def try_measure(file: str) -> list[Head] | InputRejectedError:
        try:
            return measure_file(file, recipes[is_scan(file)])
        except InputRejectedError as error:
            return drop_traceback(error)

    announce_compiling()
    status = 0
    results = track_progress(map_in_threads(try_measure, files), "Measuring", len(files))
    for heads, file in zip(results, files, strict=True):
        if debug_directory and not is_scan(file):
            _save_debug_pictures(file, debug_directory)
        if isinstance(heads, InputRejectedError):
            print_error(heads)
            status = heads.exit_status
            continue
        for head in heads:
            _print_head(file, head, recipes[is_scan(file)].feature_set, as_json)
    return status


def _check_debug_directory(directory: Path, paths: tuple[str, ...], files: list[str]) -> None:
    if all(map(is_scan, files)):
        raise CorkError("--debug is for photos, and all the files are scans; leave it out")
    for path in paths:
        if directory.resolve().is_relative_to(Path(path).resolve()):
            raise CorkError(
                f"--debug {directory} is inside {path}, where its pictures would be taken for "
                "photos; choose a folder outside it"
            )


def _save_debug_pictures(file: str, debug_directory: Path) -> None:
    """Save the stages of detection in a new subdirectory that is named after `file`."""
    try:
        frame = open_photo(file).frame
    except InputRejectedError:
        return  # The measurement reports the unreadable file.
    debug_directory.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        directory = debug_directory / (Path(file).stem + (f"-{attempt}" if attempt > 1 else ""))
        with suppress(FileExistsError):
            directory.mkdir()
            break
    for index, (stage, image) in enumerate(draw_detection_stages(frame), 1):
        image.save(directory / f"{index:02}-{stage}.png", compress_level=1)
    print_status(f"{file}: the pictures of its detection are in {directory}")


def _print_head(file: str, head: Head, feature_set: str, as_json: bool) -> None:
    values, defects = head.features, head.format_defects(head.circle)
    if as_json:
        record = {"file": file, "x": head.x, "y": head.y, "radius": head.radius, "features": values}
        print_json(record | {"defects": None if head.defects is None else defects})
        return
    print_line(f"{file}: head at ({head.x:.1f}, {head.y:.1f}), radius {head.radius:.1f} px")
    for feature in FEATURE_SETS[feature_set].features:
        print_line(f"  {feature.name:<24}{values[feature.name]:>10.3f} {feature.unit}")
    for defect in defects:
        name = str(defect["type"]).replace("_", " ")
        print_line(f"  {name} of {defect['size_mm']} mm at ({defect['x']}, {defect['y']})")
