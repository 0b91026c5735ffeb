"""Draws each stage of head detection, to show why a head was found or missed."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image, ImageDraw

from cork_shared.core.errors import InputRejectedError
from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.detector import detect_heads
from cork_shared.vision.detection.geometry import find_nearest
from cork_shared.vision.detection.hough import EDGE_X, EDGE_Y
from cork_shared.vision.detection.trace import DetectionTrace, HoughPass, RimPoints, record_trace
from cork_shared.vision.detection.tray import Detections
from cork_shared.vision.jit.frames import PixelArray, to_pixel_array

Color = tuple[int, int, int]

# Cyan and magenta stand out from cork, and differ under the common kinds of color blindness.
ACCEPTED_COLOR, REJECTED_COLOR, HOLE_COLOR = (0, 255, 255), (255, 0, 160), (255, 230, 0)
# The bounds of a picture's longer side.
_MIN_SIZE_PX, _MAX_SIZE_PX = 960, 2400
_LINE_WIDTH_PX, _POINT_RADIUS_PX = 2, 2


def draw_detection_stages(frame: Frame) -> Iterator[tuple[str, Image.Image]]:
    """Detect the heads in `frame`, and yield a name and an RGB picture for each stage, in order.

    The pictures are also drawn if the frame shows no head, or too many.
    """
    pixels = to_pixel_array(frame)
    with record_trace() as trace:
        try:
            detections = detect_heads(pixels)
        except InputRejectedError:
            detections = Detections([], [])
    for number, hough_pass in enumerate(trace.passes, 1):
        for stage, image in _draw_pass(hough_pass):
            yield f"pass{number}-{hough_pass.kind}-{stage}", image
    canvas = _Canvas(pixels)
    canvas.draw_rims(_select_final_rims(trace, pixels, detections.heads))
    yield "final-rim-points", canvas.image
    canvas = _Canvas(pixels)
    canvas.draw_circles(detections.heads, ACCEPTED_COLOR)
    canvas.draw_circles(detections.empty_holes, HOLE_COLOR)
    yield "final-circles", canvas.image


def _draw_pass(hough_pass: HoughPass) -> Iterator[tuple[str, Image.Image]]:
    cell_size, canvas = hough_pass.cell_size, _Canvas(hough_pass.pixels)
    thumbnail = _create_thumbnail(hough_pass.pixels, cell_size)
    yield "thumbnail", canvas.enlarge_cells(thumbnail, cell_size)

    edges = thumbnail // 3
    edges[hough_pass.edges[:, EDGE_Y], hough_pass.edges[:, EDGE_X]] = 255
    yield "edges", canvas.enlarge_cells(edges, cell_size)

    votes = hough_pass.votes.reshape(*thumbnail.shape[:2], 1).astype(np.int64)
    levels = (255 * votes // int(votes.max(initial=1))).astype(np.uint8)
    yield "accumulator", canvas.enlarge_cells(levels, cell_size)

    for is_accepted, color in (False, REJECTED_COLOR), (True, ACCEPTED_COLOR):
        candidates = [item for item in hough_pass.candidates if item.is_accepted == is_accepted]
        canvas.draw_circles([candidate.circle for candidate in candidates], color)
    yield "candidates", canvas.image

    if rims := [candidate.rim for candidate in hough_pass.candidates if candidate.rim]:
        canvas = _Canvas(hough_pass.pixels)
        canvas.draw_rims(rims)
        yield "rim-points", canvas.image


def _create_thumbnail(pixels: PixelArray, cell_size: int) -> PixelArray:
    """Return the means of the 3 by 3 pixels per cell that `hough.detect_edges` samples."""
    offsets = np.array([1, 3, 5]) * cell_size // 6
    rows, columns = (
        np.arange(length // cell_size)[:, None] * cell_size + offsets for length in pixels.shape[:2]
    )
    thumbnail: PixelArray = pixels[rows][:, :, columns].mean(axis=(1, 3)).astype(np.uint8)
    return thumbnail


def _select_final_rims(
    trace: DetectionTrace, pixels: PixelArray, heads: Sequence[Circle]
) -> list[RimPoints]:
    """Return the last fit in `pixels` that is centered on each of `heads` and of about its size."""
    rims = [rim for rim in trace.rims if rim.pixels is pixels]
    if not (rims and heads):
        return []
    nearest_heads = find_nearest(np.array(heads), 1, np.array([rim.circle for rim in rims]))[:, 0]
    rim_by_head = {
        index: rim
        for index, rim in zip(nearest_heads.tolist(), rims, strict=True)
        if 4 * abs(np.subtract(rim.circle, heads[index])).max() < heads[index].radius
    }
    return list(rim_by_head.values())


def _to_image(pixels: PixelArray) -> Image.Image:
    return Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).convert("RGB")


class _Canvas:
    """A copy of `pixels` at a size for viewing, on which coordinates in 1/256 px are drawn."""

    def __init__(self, pixels: PixelArray) -> None:
        height, width = pixels.shape[:2]
        side = max(height, width)
        self._scale = min(max(side, _MIN_SIZE_PX), _MAX_SIZE_PX) / side
        self.image = _to_image(pixels).resize(self._scale_size(width, height))
        self._draw = ImageDraw.Draw(self.image)

    def enlarge_cells(self, cells: PixelArray, cell_size: int) -> Image.Image:
        """Return `cells` as squares at the scale of this canvas."""
        size = self._scale_size(cells.shape[1] * cell_size, len(cells) * cell_size)
        return _to_image(cells).resize(size, Image.Resampling.NEAREST)

    def draw_circles(self, circles: Sequence[Circle], color: Color) -> None:
        for x, y, radius in circles:
            center, radius_px = self._scale_point(x, y), max(radius, 0) / PIXEL * self._scale
            self._draw.circle(center, radius_px, outline=color, width=_LINE_WIDTH_PX)

    def draw_rims(self, rims: Sequence[RimPoints]) -> None:
        for rim in rims:
            for point, is_inlier in zip(rim.points.tolist(), rim.is_inlier, strict=True):
                color = ACCEPTED_COLOR if is_inlier else REJECTED_COLOR
                self._draw.circle(self._scale_point(*point), _POINT_RADIUS_PX, fill=color)

    def _scale_size(self, width: int, height: int) -> tuple[int, int]:
        return max(round(width * self._scale), 1), max(round(height * self._scale), 1)

    def _scale_point(self, x: int, y: int) -> tuple[float, float]:
        # Both systems put integer coordinates at the centers of pixels.
        return (x / PIXEL + 0.5) * self._scale - 0.5, (y / PIXEL + 0.5) * self._scale - 0.5
