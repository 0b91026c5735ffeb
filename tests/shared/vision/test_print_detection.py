"""A printed piece is held back with that reason, and plain cork is not."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from cork_host.synthetic import make_piece
from cork_shared.pipeline import measure_piece
from cork_shared.vision import find_heads
from cork_shared.vision.features.print_detection import PRINTED_HEAD
from tests.support.drawn_heads import ROBUST_CONFIG


def print_text(frame, text, ink):
    x, y, radius = np.array(find_heads(frame)[0]) / 256
    image, font = Image.fromarray(frame), ImageFont.load_default(0.5 * radius)
    ImageDraw.Draw(image).text((x, y), text, ink, font, "mm", stroke_width=round(radius / 60))
    return np.array(image)


@pytest.mark.parametrize(("text", "ink"), [("2024", (48, 28, 27)), ("DOURO", (70, 45, 25))])
@pytest.mark.parametrize("grade", [0, 4])
def test_measure_piece_flags_print(grade, text, ink):
    frames = [print_text(frame, text, ink) for frame in make_piece(grade, 1)]
    for head in measure_piece(frames, ROBUST_CONFIG):
        assert head.abstain_reason is PRINTED_HEAD
        assert head.defects is None


@pytest.mark.parametrize("kind", ["stopper", "disk"])
def test_measure_piece_accepts_plain_cork(kind):
    for grade in 0, 3, 6:
        heads = measure_piece(make_piece(grade, 2, kind=kind), ROBUST_CONFIG)
        assert [head.abstain_reason for head in heads] == [None, None]
