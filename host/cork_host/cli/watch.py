"""`cork watch`: grade trays as their photos arrive in a directory."""

import time
from contextlib import suppress
from pathlib import Path

import click

from cork_host.cli import options
from cork_host.cli.first_run import announce_compiling
from cork_host.cli.output import print_line
from cork_host.dataset.photo_stream import SceneFiles
from cork_host.grading.files import grade_scene
from cork_host.grading.watch import POLL_INTERVAL_S, DirectoryWatcher
from cork_host.lots.photo_lots import require_lot_target, store_tray
from cork_host.training.model_file import open_grader
from cork_shared.core.errors import InputRejectedError
from cork_shared.photos.discovery import MAP_SUFFIX
from cork_shared.pipeline import Grader
from cork_shared.trays.drawing import draw_map
from cork_shared.util.terminal import print_error


@click.command("watch")
@click.argument("model", type=options.EXISTING_FILE)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--lot", metavar="NAME", required=True, help="The lot that the trays are added to.")
@click.option(
    "--into",
    "root",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder that keeps the lots.",
)
def command(model: Path, directory: Path, lot: str, root: Path) -> None:
    """Grade each tray whose photos arrive in DIRECTORY from now on, until Ctrl+C.

    The last tray's map is DIR/last.map.jpg, and every map is in the workbench.
    """
    watcher = DirectoryWatcher(directory)
    announce_compiling()
    grader = open_grader(model)
    require_lot_target(root, lot)
    print_error(f"Watching {directory} for new photos. Ctrl+C stops.")
    with suppress(KeyboardInterrupt):
        while True:
            for item in watcher.poll():
                if isinstance(item, InputRejectedError):
                    print_error(item)
                else:
                    _add_tray(root, lot, grader, item)
            time.sleep(POLL_INTERVAL_S)
    for error in watcher.list_unpaired():
        print_error(error)


def _add_tray(root: Path, lot_key: str, grader: Grader, detected: SceneFiles) -> None:
    files, scene, _ = grade_scene(grader, detected, None)
    if advice := scene.advice or (scene.is_refused_tray and scene.pieces[0].reason):
        print_error(f"{files.id}: {advice}")
    stored = store_tray(root, lot_key, grader.model, scene, files.files)
    for tray in stored.trays:
        draw_map(scene.frames[1], scene, grader.model.grades).save(
            path := root / f"last{MAP_SUFFIX}"
        )
        print_line(f"{files.id}: tray {tray.number}, {stored.added_count} new pieces; map: {path}")
