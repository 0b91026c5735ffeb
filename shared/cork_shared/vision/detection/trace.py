"""Records the intermediate results of head detection, for `debug.py` to draw.

The detector records only inside `record_trace`. Elsewhere, each stage pays for one lookup.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cork_shared.types import Circle
from cork_shared.vision.jit.frames import PixelArray
from cork_shared.vision.jit.integer_math import IntArray


class RimPoints(NamedTuple):
    """The edge points of one rim fit in `pixels`, and the fitted circle."""

    pixels: PixelArray
    circle: Circle
    # Shape (n, 2): x and y in 1/256 px.
    points: IntArray
    is_inlier: NDArray[np.bool_]


class Candidate(NamedTuple):
    """A circle that was tested, with its last rim fit if the test made one."""

    circle: Circle
    is_accepted: bool
    rim: RimPoints | None = None


@dataclass
class HoughPass:
    """One Hough transform of a thumbnail of `pixels`, whose cells are `cell_size` px wide."""

    # "frame", "texture", "fixture", "smaller" or "tray"; see docs/reference/vision.md.
    kind: str
    pixels: PixelArray
    cell_size: int
    # As `hough.detect_edges` and `hough.accumulate_votes` return them.
    edges: IntArray
    votes: NDArray[np.int16]
    candidates: list[Candidate] = field(default_factory=list)


@dataclass
class DetectionTrace:
    """The Hough passes and rim fits of one frame, in the order of execution."""

    passes: list[HoughPass] = field(default_factory=list)
    rims: list[RimPoints] = field(default_factory=list)


active_trace: ContextVar[DetectionTrace | None] = ContextVar("active_trace", default=None)


@contextmanager
def record_trace() -> Iterator[DetectionTrace]:
    """Yield a trace that collects what the detector does in this thread."""
    trace = DetectionTrace()
    token = active_trace.set(trace)
    try:
        yield trace
    finally:
        active_trace.reset(token)
