"""The tray's map: its photo with each cork's grade written on it, for picking it into bins.

The words carry the meaning. Colours only repeat it, and run from light to dark with the grade, so
the map can be read in grey print and by the colour-blind.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cork_shared.scene import PieceResult, Scene
from cork_shared.types import PIXEL, Frame

Color = tuple[int, int, int]

# In pixels of the map, at the least.
_MIN_RADIUS_PX = 36
_MIN_WIDTH_PX = 640
_LEGEND_ROW_PX = 44
_MAX_LABEL_LENGTH = 8
_FONT_PATH = Path(__file__).with_name("font") / "DejaVuSans-Bold-subset.ttf"
# The font holds Latin, Greek and Cyrillic letters, and punctuation.
_MISSING_GLYPH = re.compile(
    r"[^\x20-\x7e\xa0-\u017f\u0391-\u03a1\u03a3-\u03ce\u0400-\u045f\u2010-\u2026]"
)
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
# Stops of the viridis colour scale, from the best grade to the worst.
_COLOR_STOPS = np.array([(253, 231, 37), (94, 201, 98), (33, 145, 140), (59, 82, 139), (68, 1, 84)])


class _Tag(NamedTuple):
    text: str
    color: Color
    # Corks that go to no bin have square tags.
    rounded: bool


def draw_map(frame: Frame, tray: Scene, grades: Sequence[str]) -> Image.Image:
    """Return the map of the graded `tray`, drawn on its second `frame`.

    "?" marks an unsure cork, "X" a refused one and "REF" a reference cork.
    """
    corks = [piece.cork for piece in tray.pieces if piece.cork]
    circles = np.array([cork.location for cork in corks]) / PIXEL
    radius = float(np.median(circles[:, 2]))
    corner = np.floor(circles[:, :2].min(axis=0) - 1.4 * radius).astype(int)
    end = np.ceil(circles[:, :2].max(axis=0) + 1.4 * radius).astype(int)
    photo, scale = _render_background(frame, corner, end, radius)
    labels = _choose_labels(grades)
    tags = [_create_tag(piece, labels) for piece in tray.pieces]
    legend = _render_legend(tags, tray, max(photo.width, _MIN_WIDTH_PX))
    picture = Image.new("RGB", (legend.width, photo.height + legend.height), _WHITE)
    picture.paste(photo)
    picture.paste(legend, (0, photo.height))
    size = round(radius * scale)
    for cork, tag, (x, y) in zip(corks, tags, (circles[:, :2] - corner) * scale, strict=True):
        grade = _render_tag(tag, size * 9 // 5, size * 3 // 4)
        position_tag = _render_tag(_Tag(cork.place, _WHITE, False), size * 11 // 10, size * 9 // 20)
        picture.paste(grade, (round(x - grade.width / 2), round(y - size / 4)), grade)
        picture.paste(position_tag, (round(x - position_tag.width / 2), round(y - size * 0.8)))
    return picture


def _render_background(
    frame: Frame, corner: np.ndarray, end: np.ndarray, radius: float
) -> tuple[Image.Image, float]:
    """The part of the frame between two corners, which may lie outside it, and its scale."""
    step = max(int(radius // _MIN_RADIUS_PX), 1)
    left, top = np.maximum(corner, 0).tolist()
    rows = Image.fromarray(frame[top : end[1] : step, left : end[0]].squeeze())
    subsampled = rows.resize((max(rows.width // step, 1), rows.height), Image.Resampling.NEAREST)
    photo = Image.new("RGB", tuple(((end - corner) // step).tolist()), _BLACK)
    photo.paste(subsampled, tuple((((left, top) - corner) // step).tolist()))
    if radius >= _MIN_RADIUS_PX:
        return photo, 1 / step
    scale = _MIN_RADIUS_PX / radius
    return photo.resize((round(photo.width * scale), round(photo.height * scale))), scale


def _choose_labels(grades: Sequence[str]) -> list[str]:
    """The grades' names, or their numbers where the names would not fit or be told apart."""
    names = [_drop_missing_glyphs(grade) for grade in grades]
    fit = all(0 < len(name) <= _MAX_LABEL_LENGTH for name in names)
    if fit and len({*names, "?", "X", "REF"}) == len(names) + 3:
        return names
    return [f"#{index + 1}" for index in range(len(names))]


def _drop_missing_glyphs(name: str) -> str:
    return _MISSING_GLYPH.sub("", unicodedata.normalize("NFC", name)).strip()


def _create_tag(piece: PieceResult, labels: Sequence[str]) -> _Tag:
    if piece.status != "graded" or piece.grade_index is None:
        text = {"unsure": "?", "reference": "REF"}.get(piece.status, "X")
        return _Tag(text, _BLACK if text == "X" else _WHITE, False)
    scale_position = piece.grade_index * (len(_COLOR_STOPS) - 1) / max(len(labels) - 1, 1)
    red, green, blue = (
        round(np.interp(scale_position, range(len(_COLOR_STOPS)), band)) for band in _COLOR_STOPS.T
    )
    return _Tag(labels[piece.grade_index], (red, green, blue), True)


def _render_legend(tags: Sequence[_Tag], tray: Scene, width: int) -> Image.Image:
    """Each tag that is used, best grade first, with its count."""
    pieces_by_tag = dict(zip(tags, tray.pieces, strict=True))
    counts, entries = Counter(tags), []
    for tag in sorted(
        counts, key=lambda tag: (not tag.rounded, pieces_by_tag[tag].grade_index or 0)
    ):
        name = (
            f"{_drop_missing_glyphs(pieces_by_tag[tag].grade or '')[:24]} "
            if tag.text.startswith("#")
            else ""
        )
        entries.append((tag, f"{name}x {counts[tag]}"))
    font = _load_font(_LEGEND_ROW_PX // 2)
    pitch = 2 * _LEGEND_ROW_PX + 24 + max(round(font.getlength(text)) for _, text in entries)
    column_count = max(width // pitch, 1)
    legend = Image.new(
        "RGB", (width, -(-len(entries) // column_count) * _LEGEND_ROW_PX + 8), _WHITE
    )
    for index, (tag, text) in enumerate(entries):
        x, y = 8 + index % column_count * pitch, 8 + index // column_count * _LEGEND_ROW_PX
        tag_image = _render_tag(tag, 2 * _LEGEND_ROW_PX - 8, _LEGEND_ROW_PX - 8)
        legend.paste(tag_image, (x, y), tag_image)
        ImageDraw.Draw(legend).text(
            (x + tag_image.width + 6, y + tag_image.height / 2), text, _BLACK, font, "lm"
        )
    return legend


@lru_cache(maxsize=2048)
def _render_tag(tag: _Tag, width: int, height: int) -> Image.Image:
    image = Image.new("RGBA", (width, height))
    draw, text_color = ImageDraw.Draw(image), _BLACK if tag.color[1] > 150 else _WHITE
    draw.rounded_rectangle(
        (0, 0, width - 1, height - 1), tag.rounded * height // 2, tag.color, text_color
    )
    size = height * 9 // 10
    size = min(size, int(size * 0.88 * width / _load_font(size).getlength(tag.text)))
    draw.text((width / 2, height / 2), tag.text, text_color, _load_font(size), "mm")
    return image


@lru_cache(maxsize=64)
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_FONT_PATH, max(size, 1))
