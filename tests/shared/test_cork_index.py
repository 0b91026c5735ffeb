"""The search for a cork among many."""

import hashlib

import numpy as np
from PIL import Image, ImageDraw

from cork_host.synthetic import make_piece
from cork_shared.cork_index import CorkIndex, Reading
from cork_shared.testcard import draw_test_card
from cork_shared.types import PIXEL
from cork_shared.vision import find_heads
from cork_shared.vision.quality.descriptor import compute_descriptor


def describe_head(frame, is_printed=False, quarter_turns=0):
    if is_printed:
        (circle,) = find_heads(frame)
        image, (x, y, radius) = Image.fromarray(frame), (value / PIXEL for value in circle)
        style = {"font_size": 0.75 * radius, "anchor": "mm", "stroke_width": 2}
        ImageDraw.Draw(image).text((x, y), "2019", (50, 35, 20), **style)
        frame = np.array(image)
    frame = np.rot90(frame, quarter_turns)
    return compute_descriptor(frame, *find_heads(frame))


def test_compute_descriptor_is_unchanged():
    """Logs and models store descriptors."""
    assert hashlib.sha256(describe_head(draw_test_card())).hexdigest()[:16] == "81f1e0b9a0f99330"


def test_find_matches_accepts_swapped_heads_and_one_head_among_many():
    index, rng = CorkIndex(), np.random.default_rng(0)
    for cork_id in range(5000):
        index.add(cork_id, Reading(rng.bytes(512)))
    index.add(5000, Reading(b"".join(map(describe_head, make_piece(3, 1)))))
    first, second = map(describe_head, make_piece(3, 1, showing=1))
    stranger = describe_head(make_piece(3, 2)[0])
    readings = [second + first, first + stranger], [second, first + stranger, stranger]
    queries = [*map(Reading, readings[0]), *(Reading(data, False) for data in readings[1])]
    rows = [match and match.row for match in index.find_matches(queries)]
    assert rows == [5000, None, 5000, 5000, None]


def test_find_matches_separates_corks_with_the_same_print():
    def read_cork(seed, quarter_turns):
        heads = make_piece(0, seed)
        return Reading(b"".join(describe_head(frame, True, quarter_turns) for frame in heads))

    index = CorkIndex()
    for seed in range(6):
        assert index.find_matches([read_cork(seed, 0)]) == [None]
        index.add(seed, read_cork(seed, 0))
    assert index.find_matches([read_cork(4, 1)])[0].row == 4
