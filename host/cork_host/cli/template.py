"""`cork template`: write a drilling template for a tray."""

from pathlib import Path

import click

from cork_host.cli.output import json_option, print_json, print_line
from cork_host.reports.tray_template import (
    CLEARANCE_MM,
    DEFAULT_WALL_MM,
    TrayLayout,
    render_drilling_template,
    render_dxf,
    render_svg,
)
from cork_host.util import text_input
from cork_shared.core.errors import CorkError
from cork_shared.util.files import write_atomically

_COUNT = click.IntRange(2, 500)
_MIN_THICKNESS_MM, _MAX_THICKNESS_MM = 3, 100
_CUTTER_FORMATS = {".svg": render_svg, ".dxf": render_dxf}


@click.command()
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="tray-template.pdf",
    show_default=True,
    help="A .pdf to print, or an .svg or .dxf to have the board cut.",
)
@click.option("--rows", type=_COUNT, default=9, show_default=True)
@click.option("--columns", type=_COUNT, default=12, show_default=True)
@click.option("--diameter", metavar="MM", default="24", show_default=True, help="Of the corks.")
@click.option(
    "--pitch",
    metavar="MM",
    help=f"Between the holes' centres.  [default: the diameter + {CLEARANCE_MM + DEFAULT_WALL_MM}]",
)
@click.option("--thickness", metavar="MM", help="Of disks, such as 6, to be told the board's.")
@json_option
def command(
    output: Path,
    rows: int,
    columns: int,
    diameter: str,
    pitch: str | None,
    thickness: str | None,
    as_json: bool,
) -> None:
    """Write a tray's template, to print to scale on A4 sheets or to have the board cut."""
    render_for_cutter = _CUTTER_FORMATS.get(output.suffix.lower())
    if not render_for_cutter and output.suffix.lower() != ".pdf":
        raise CorkError(f"{output}: unknown format; give a name that ends in .pdf, .svg or .dxf")
    hole_mm = text_input.parse_diameter_um(diameter, "--diameter") / 1000 + CLEARANCE_MM
    pitch_mm = text_input.parse_millimeters(pitch) if pitch else hole_mm + DEFAULT_WALL_MM
    if pitch_mm is None:
        raise CorkError("--pitch: not a length; give millimetres, such as 30")
    board_mm = None if thickness is None else _compute_board_thickness(thickness)
    plan = TrayLayout(rows, columns, hole_mm, pitch_mm)
    content, sheet_count = (
        (render_for_cutter(plan), 1) if render_for_cutter else render_drilling_template(plan)
    )
    write_atomically(output, content)
    width, height = plan.size_mm
    if as_json:
        record = {
            "file": str(output),
            "sheets": sheet_count,
            "holes": plan.hole_count,
            "hole_mm": hole_mm,
            "board_thickness_mm": board_mm,
        }
        print_json(record | {"pitch_mm": pitch_mm, "width_mm": width, "height_mm": height})
        return
    print_line(
        f"{output}: {plan.hole_count} holes of {hole_mm:g} mm "
        f"in a board of {width:g} x {height:g} mm"
    )
    if board_mm:
        print_line(f"Use a board {board_mm:g} mm thick.")
    print_line(f"To measure diameters, give the product a pitch of {pitch_mm:g} mm.")
    if render_for_cutter:
        print_line("Cut the red lines, and engrave the blue text. The unit is the millimetre.")
    else:
        print_line(f"Print it on A4 at 100%, and check the 100 mm line. Sheets: {sheet_count}.")


def _compute_board_thickness(piece_thickness: str) -> int:
    """Return the thickness in mm of a board from which a piece stands out by up to 4 mm."""
    piece_mm = text_input.parse_millimeters(piece_thickness) or 0
    if not _MIN_THICKNESS_MM <= piece_mm <= _MAX_THICKNESS_MM:
        raise CorkError(
            f"--thickness: give millimetres from {_MIN_THICKNESS_MM} to {_MAX_THICKNESS_MM}, "
            "such as 6"
        )
    # A thin disk needs two thirds of its thickness in the hole, or it slips out in the turn.
    return round(max(piece_mm - 4, piece_mm * 2 / 3))
