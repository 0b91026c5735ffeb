"""A tray's template: A4 sheets for drilling, or SVG or DXF for a cutter. Lengths are in mm."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from cork_shared.core.errors import CorkError
from cork_shared.trays.registration import format_tray_position
from cork_shared.vision.detection.tray import MAX_HEAD_COUNT

# A cork must slide in its hole, and the wood between two holes must not break.
CLEARANCE_MM, DEFAULT_WALL_MM, MIN_WALL_MM = 1, 5, 2
MAX_PITCH_MM = 140
# The width of the board outside the cells of its outer holes.
BORDER_MM = 8

_A4_MM = (210, 297)
_MM_PER_INCH = 25.4
# The margin that printers leave blank, and the height of the caption above the drawing.
_MARGIN_MM, _HEADING_MM = 12, 17
_RULER_MM = 100
_POINTS_PER_MM = 72 / _MM_PER_INCH
_LINE_STYLE: dict[str, Any] = {"color": "black", "linewidth": 0.5}


@dataclass(frozen=True)
class TrayLayout:
    """A grid of holes. The first corner has none, which shows how the tray was turned over."""

    rows: int
    columns: int
    hole_mm: float
    pitch_mm: float

    def __post_init__(self) -> None:
        if self.hole_count > MAX_HEAD_COUNT:
            raise CorkError(
                f"{self.hole_count:,} holes are over the limit of {MAX_HEAD_COUNT:,}; "
                "choose fewer rows or columns"
            )
        min_pitch_mm = self.hole_mm + MIN_WALL_MM
        if not min_pitch_mm <= self.pitch_mm <= MAX_PITCH_MM:
            raise CorkError(
                f"holes of {self.hole_mm:g} mm cannot be {self.pitch_mm:g} mm apart; "
                f"choose a pitch from {min_pitch_mm:g} to {MAX_PITCH_MM} mm"
            )

    @property
    def hole_count(self) -> int:
        return self.rows * self.columns - 1

    @property
    def size_mm(self) -> tuple[float, float]:
        return self.get_edge_mm(self.columns, self.columns), self.get_edge_mm(self.rows, self.rows)

    def get_center_mm(self, index: int) -> float:
        """Return the center of column or row `index`, from the board's left or top edge."""
        return BORDER_MM + (index + 0.5) * self.pitch_mm

    def get_edge_mm(self, index: int, count: int) -> float:
        """Return the position of the cut before column or row `index` of `count`."""
        return index * self.pitch_mm + BORDER_MM * ((index > 0) + (index == count))

    @property
    def label_height_mm(self) -> float:
        return min(BORDER_MM * 0.6, self.pitch_mm * 0.4)

    def list_holes(self, rows: range, columns: range) -> list[tuple[float, float]]:
        """Return the centers of the holes in `rows` and `columns`, with y downwards."""
        cells = (cell for cell in product(rows, columns) if cell != (0, 0))
        return [(self.get_center_mm(column), self.get_center_mm(row)) for row, column in cells]

    def list_labels(self, rows: range, columns: range) -> list[tuple[float, float, str]]:
        """Return the center and text of each row letter and column number in the board's border."""
        inset = BORDER_MM * 0.6
        letters = [
            (inset, self.get_center_mm(row), format_tray_position(row, 0)[:-1]) for row in rows
        ]
        numbers = [(self.get_center_mm(column), inset, str(column + 1)) for column in columns]
        return (letters if 0 in columns else []) + (numbers if 0 in rows else [])


@dataclass(frozen=True)
class _Sheet:
    paper: tuple[int, int]
    name: str
    rows: range
    columns: range


def render_drilling_template(layout: TrayLayout) -> tuple[bytes, int]:
    """Return the PDF for `layout` and its sheet count."""
    sheets = min(
        (list(_split_into_sheets(layout, paper)) for paper in (_A4_MM, _A4_MM[::-1])), key=len
    )
    buffer = io.BytesIO()
    with PdfPages(buffer, metadata={"Title": "Corkgrade tray", "CreationDate": None}) as pages:
        for sheet in sheets:
            pages.savefig(_draw_sheet(layout, sheet))
    return buffer.getvalue(), len(sheets)


def render_svg(layout: TrayLayout) -> bytes:
    """Return the board for a cutter: red lines are cut, and blue text is engraved."""
    (width, height), grid = layout.size_mm, (range(layout.rows), range(layout.columns))
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}mm" height="{height:g}mm" '
        f'viewBox="0 0 {width:g} {height:g}">',
        '<g id="cut" fill="none" stroke="red" stroke-width="0.1">',
        *(
            f'<circle cx="{x:g}" cy="{y:g}" r="{layout.hole_mm / 2:g}"/>'
            for x, y in layout.list_holes(*grid)
        ),
        f'<rect width="{width:g}" height="{height:g}"/>',
        "</g>",
        '<g id="engrave" fill="blue" font-family="sans-serif" text-anchor="middle" '
        f'font-size="{layout.label_height_mm:g}">',
        *(
            f'<text x="{x:g}" y="{y + layout.label_height_mm / 3:g}">{text}</text>'
            for x, y, text in layout.list_labels(*grid)
        ),
        "</g>",
        "</svg>\n",
    ]
    return "\n".join(lines).encode()


def render_dxf(layout: TrayLayout) -> bytes:
    """Return the board for a cutter, in the layers CUT and ENGRAVE. A DXF's y axis points up."""
    from ezdxf import colors, units
    from ezdxf.enums import TextEntityAlignment
    from ezdxf.filemanagement import new

    (width, height), grid = layout.size_mm, (range(layout.rows), range(layout.columns))
    document = new("R2000", units=units.MM)
    document.layers.add("CUT", color=colors.RED)
    document.layers.add("ENGRAVE", color=colors.BLUE)
    space, cut = document.modelspace(), {"layer": "CUT"}
    for x, y in layout.list_holes(*grid):
        space.add_circle((x, height - y), layout.hole_mm / 2, cut)
    outline = (0, 0), (width, 0), (width, height), (0, height)
    space.add_lwpolyline(outline, close=True, dxfattribs=cut)
    # A DXF text's height is that of a capital letter.
    attributes = {"layer": "ENGRAVE", "height": 0.7 * layout.label_height_mm}
    for x, y, text in layout.list_labels(*grid):
        label = space.add_text(text, dxfattribs=attributes)
        label.set_placement((x, height - y), align=TextEntityAlignment.MIDDLE_CENTER)
    stream = io.StringIO()
    document.write(stream)
    return document.encode(stream.getvalue())


def _split_into_sheets(layout: TrayLayout, paper: tuple[int, int]) -> Iterator[_Sheet]:
    """Yield sheets that meet between holes, so that no center lies on a joint."""
    width, height = (side - 2 * (_MARGIN_MM + BORDER_MM) for side in paper)
    columns_per_sheet, rows_per_sheet = (
        int(width // layout.pitch_mm),
        int((height - _HEADING_MM) // layout.pitch_mm),
    )
    tops, lefts = range(0, layout.rows, rows_per_sheet), range(0, layout.columns, columns_per_sheet)
    for (row, top), (column, left) in product(enumerate(tops, 1), enumerate(lefts, 1)):
        name = f"Sheet {column} of {len(lefts)} across, {row} of {len(tops)} down"
        rows, columns = (
            range(layout.rows)[top : top + rows_per_sheet],
            range(layout.columns)[left : left + columns_per_sheet],
        )
        yield _Sheet(paper, name, rows, columns)


def _draw_sheet(layout: TrayLayout, sheet: _Sheet) -> Figure:
    width, height = sheet.paper
    left, right = (
        layout.get_edge_mm(index, layout.columns)
        for index in (sheet.columns.start, sheet.columns.stop)
    )
    top, bottom = (
        layout.get_edge_mm(index, layout.rows) for index in (sheet.rows.start, sheet.rows.stop)
    )
    figure = Figure((width / _MM_PER_INCH, height / _MM_PER_INCH))
    page_left, page_top = left - _MARGIN_MM, top - _MARGIN_MM - _HEADING_MM
    axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    axes.set(xlim=(page_left, page_left + width), ylim=(page_top + height, page_top))
    axes.add_patch(
        Rectangle((left, top), right - left, bottom - top, fill=False, ls="--", **_LINE_STYLE)
    )
    if sheet.rows.start == sheet.columns.start == 0:
        center = layout.get_center_mm(0)
        axes.text(center, center, "KEY\nno hole", ha="center", va="center", size=8)
    for x, y, text in layout.list_labels(sheet.rows, sheet.columns):
        size = layout.label_height_mm * _POINTS_PER_MM
        axes.text(x, y, text, ha="center", va="center", size=size)
    arm = layout.hole_mm / 6
    for x, y in layout.list_holes(sheet.rows, sheet.columns):
        axes.add_patch(Circle((x, y), layout.hole_mm / 2, fill=False, **_LINE_STYLE))
        axes.plot([x - arm, x + arm, x, x, x], [y, y, y, y - arm, y + arm], **_LINE_STYLE)
    caption = (
        "{}. Board {:g} x {:g} mm; ".format(sheet.name, *layout.size_mm)
        + f"{layout.hole_count} holes of {layout.hole_mm:g} mm, {layout.pitch_mm:g} mm apart.\n"
        'Print at 100% ("actual size"). Cut on the dashed lines, and lay the sheets edge to edge.'
    )
    axes.text(left, top - _HEADING_MM, caption, va="top", size=8)
    axes.plot([left, left + _RULER_MM], [top - 5] * 2, marker="|", **_LINE_STYLE)
    axes.text(
        left + _RULER_MM + 3,
        top - 5,
        f"This line must be {_RULER_MM} mm long.",
        va="center",
        size=8,
    )
    return figure
