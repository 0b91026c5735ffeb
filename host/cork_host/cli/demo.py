"""`cork demo`: the real verbs, one after another, on synthetic cork and a simulated rig."""

import shlex
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import click

from cork_host.cli.output import print_line
from cork_host.cli.verbs import cork
from cork_host.sync.discovery import connect, run_simulated_rig
from cork_host.synthetic import grade_names, write_dataset
from cork_host.synthetic.datasets import PIECES_PER_SEED
from cork_host.synthetic.trays import make_tray, write_tray
from cork_shared.core.errors import CorkError
from cork_shared.util.names import REFERENCE_DIRECTORY

MARKER_FILE = ".cork-demo"
PHOTO_SIZE = (400, 300)
SAMPLES_PER_GRADE, LOT_PER_GRADE, PRINTED_PIECE_COUNT, TRAY_PIECE_COUNT = 15, 10, 5, 12
REFERENCE_SEED, TRAY_SEED = 3, 4
MODEL_FILE, LOT, TRAY_LOT = "demo.cork", "DEMO-1", "DEMO-TRAY"
ACCEPTANCE_CRITERIA = "at least 30% 1st or better, at most 40% below 3rd"
_PORT = click.IntRange(0, 65_535)


@click.command()
@click.argument(
    "directory",
    metavar="[DIR]",
    default="cork-demo",
    type=click.Path(file_okay=False, path_type=Path),
)
@click.option("--workbench", is_flag=True, help="Instead, try the whole job yourself in a browser.")
@click.option("--http-port", type=_PORT, help="The workbench's port.")
@click.option("--no-browser", is_flag=True, help="Only print the workbench's address.")
@click.option(
    "--panel", "keep_panel", is_flag=True, help="Stay up afterwards with the operator's panel."
)
@click.option("--panel-port", type=_PORT, help="The same, on this port.")
def command(
    directory: Path,
    workbench: bool,
    http_port: int | None,
    no_browser: bool,
    keep_panel: bool,
    panel_port: int | None,
) -> None:
    """Teach, train, grade and report, on synthetic cork, a simulated rig and a tray.

    Everything goes into DIR, by default cork-demo, replacing an earlier demo there.
    """
    keep_panel = keep_panel or panel_port is not None
    if (workbench and keep_panel) or (not workbench and (no_browser or http_port is not None)):
        raise click.UsageError(
            "--http-port and --no-browser go with --workbench; --panel does not."
        )
    # SIGTERM raises KeyboardInterrupt, so that the simulated rig is stopped with the demo.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _reset_directory(directory, "photos", "rig", "workshop" if workbench else "pulled")
    if workbench:
        from cork_host.cli.workbench import run_demo

        run_demo(directory, http_port, not no_browser)
    else:
        _teach_and_train(directory)
        _grade_tray(directory)
        _grade_bale(directory, (panel_port or 0) if keep_panel else None)


def _teach_and_train(directory: Path) -> None:
    _print_heading("Making synthetic cork.")
    photos = write_dataset(
        directory / "photos" / "sorted", SAMPLES_PER_GRADE, seed=1, size=PHOTO_SIZE
    )
    write_dataset(photos / REFERENCE_DIRECTORY, 1, seed=REFERENCE_SEED, size=PHOTO_SIZE)

    _print_heading("The operator feeds the rig pieces that were sorted by eye.")
    print_line("The first time, the rig compiles its vision code, which takes a while.")
    with run_simulated_rig(directory / "rig", photos) as rig:
        # The replay source visits the grade directories in name order.
        for grade in sorted(grade_names()):
            _run_verb("teach", grade, "--port", rig.link)
            _feed_pieces(rig.link, SAMPLES_PER_GRADE)
        _print_heading(
            "One cork of each grade is kept as a reference. They will match other cameras."
        )
        _run_verb("teach", "--references", "--port", rig.link)
        _feed_pieces(rig.link, len(grade_names()))
        _run_verb("teach", "--stop", "--port", rig.link)
        _print_heading("The technician fetches the samples, trains a model and flashes it.")
        _run_verb("pull", directory / "pulled", "--port", rig.link)
        _run_verb("train", directory / "pulled", "-o", directory / MODEL_FILE)
        _run_verb("flash", directory / MODEL_FILE, "--port", rig.link)


def _grade_tray(directory: Path) -> None:
    _print_heading(
        "With no rig, a phone photographs both sides of a tray. The references stand in it."
    )
    grade_count = len(grade_names())
    references = [(grade, REFERENCE_SEED * PIECES_PER_SEED + grade) for grade in range(grade_count)]
    others = [
        (3 * index % grade_count, TRAY_SEED * PIECES_PER_SEED + index)
        for index in range(TRAY_PIECE_COUNT)
    ]
    trays = directory / "photos" / "trays"
    write_tray(trays / "tray-1", make_tray([*references, *others]))
    lot = "--lot", TRAY_LOT, "--into", directory / "pulled", "--origin", "received"
    _run_verb("grade", directory / MODEL_FILE, trays, *lot)


def _grade_bale(directory: Path, panel_port: int | None) -> None:
    _print_heading("After a restart the rig still has its model, and grades a mixed bale.")
    bale = _flatten_dataset(
        write_dataset(directory / "photos" / "bale", LOT_PER_GRADE, seed=2, size=PHOTO_SIZE)
    )
    workspace, report = directory / "pulled", directory / "lot-report.html"
    panel = [] if panel_port is None else ["--panel-port", str(panel_port)]
    with run_simulated_rig(directory / "rig", bale, ["--listen", "0", *panel]) as rig:
        _run_verb("lot", "start", LOT, "--origin", "received", "--port", rig.link)
        _run_verb("trigger", "--count", PRINTED_PIECE_COUNT, "--port", rig.link)
        _feed_pieces(rig.link, LOT_PER_GRADE * len(grade_names()) - PRINTED_PIECE_COUNT)
        _run_verb("lot", "end", "--port", rig.link)
        _print_heading("The owner writes the report that goes with the bale.")
        _run_verb("pull", workspace, "--port", rig.link)
        _run_verb("lots", workspace)
        _run_verb("report", workspace, "-o", report, "--lot", LOT, "--agreed", ACCEPTANCE_CRITERIA)
        _print_heading(f"All figures above are from synthetic cork. Open {report} in a browser.")
        if panel:
            print_line(f"The operator's panel is at {rig.panel}. Press Ctrl+C to stop.")
            with suppress(KeyboardInterrupt):
                rig.process.wait()
        else:
            print_line("To try it yourself, run 'cork demo --workbench' or 'cork demo --panel'.")


def _reset_directory(directory: Path, *names: str) -> None:
    """Create `directory`, or delete its subdirectories `names` if an earlier demo wrote it."""
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()) and not (directory / MARKER_FILE).exists():
        raise CorkError(f"{directory}: holds other files; give the demo a new folder")
    (directory / MARKER_FILE).touch()
    for name in names:
        with suppress(FileNotFoundError):
            shutil.rmtree(directory / name)


def _flatten_dataset(dataset: Path) -> Path:
    """Move the photos out of their grade directories. In name order, the grades then alternate."""
    for grade in list(dataset.iterdir()):
        for photo in list(grade.iterdir()):
            photo.rename(dataset / photo.name)
        grade.rmdir()
    return dataset


def _feed_pieces(link: str, count: int) -> None:
    with connect(link) as rig:
        for _ in range(count):
            rig.capture_piece()


def _print_heading(text: str) -> None:
    print_line()
    print_line(f"== {text}")


def _run_verb(*arguments: object) -> None:
    command_line = [str(argument) for argument in arguments]
    print_line(f"$ cork {shlex.join(command_line)}")
    cork.main(command_line, "cork", standalone_mode=False)
