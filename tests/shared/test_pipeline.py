from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from PIL import Image

from cork_host.synthetic import make_piece
from cork_host.synthetic.trays import Board
from cork_shared import trays, vision
from cork_shared.camera_normalization.references import learn_references
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import load_model
from cork_shared.events.from_result import build_scene_records
from cork_shared.pipeline import (
    FeatureExtractor,
    Grader,
    detect_head_rois,
    detect_pieces,
    extract_features,
)
from cork_shared.scene import Scene
from cork_shared.trays.drawing import draw_map
from cork_shared.trays.pairing import DIFFERENT_TRAYS, SAME_SIDE
from cork_shared.trays.tray import LOW_CONTRAST, OUT_OF_VIEW
from tests.support.frozen_models import FOLDER
from tests.support.trays import compute_position_errors, make_tray_load, render_tray

LANCZOS = Image.Resampling.LANCZOS
ROBUST = FeatureConfig("robust")


@pytest.fixture(scope="module")
def grader():
    return Grader(load_model((FOLDER / "format-1/ordinal.cork").read_bytes()))


@pytest.fixture(scope="module")
def graded(grader):
    return grader.grade(render_tray().frames)


def in_load_order(corks, photos):
    return [
        min(corks, key=lambda c: compute_position_errors([c.cork.circles], [both])[0])
        for both in photos.circles
    ]


def test_detect_pieces_gives_single_cork_as_scene_of_one_piece():
    scene = detect_pieces(make_piece(2, 5))
    assert [(piece.status, len(piece.rois)) for piece in scene.pieces] == [("detected", 2)]
    assert not scene.is_tray


def test_grade_refuses_unpaired_tray_whole(grader):
    scene = grader.grade([render_tray().frames[0]] * 2)
    assert (scene.piece.status, scene.piece.reason) == ("refused", SAME_SIDE)
    assert scene.is_refused_tray


def test_build_scene_records_keeps_refused_tray_out_of_lot(grader, graded):
    setup_id, lot_id = "a" * 12 + "-000001", "a" * 12 + "-000002"
    blank = np.zeros((100, 100), np.uint8)
    refused_tray, refused_piece = (
        grader.grade([frame] * 2) for frame in (render_tray().frames[0], blank)
    )
    lot_ids = [
        [piece.lot for piece in build_scene_records(scene, setup_id, lot_id).pieces]
        for scene in (refused_tray, refused_piece, graded)
    ]
    assert lot_ids == [[None], [lot_id], [lot_id] * 19]


def test_each_cork_measures_as_it_does_alone(grader, graded):
    for cork, piece in zip(
        in_load_order(graded.pieces, render_tray()), make_tray_load(19), strict=True
    ):
        alone = grader.grade(make_piece(*piece, size=(270, 200))).piece.heads
        for head, own in zip(cork.heads, alone, strict=True):
            assert head.values["darkness"] == pytest.approx(own.values["darkness"], rel=0.06)


def test_json_names_each_cork_and_places_its_heads(graded):
    lines = graded.to_json("mon/tray", ["a.jpg", "b.jpg"])
    assert len({line["piece"] for line in lines}) == 19
    assert all(line["piece"] == f"mon/tray/{line['place']}" for line in lines)
    assert (
        compute_position_errors(
            np.array([line["heads"] for line in lines]) * 256, render_tray().circles
        ).max()
        < 0.03
    )


def test_a_cork_that_the_frame_cuts_is_refused_alone(grader):
    (first, second), circles = render_tray()
    cut = second[:, : round(max(x + 0.5 * radius for _, (x, _, radius) in circles))]
    corks = grader.grade([first, cut]).pieces
    refused = [cork for cork in corks if cork.status == "refused"]
    assert {(cork.tray_position[1:], cork.reason) for cork in refused} == {("5", OUT_OF_VIEW)}
    assert len(corks) == 19


def test_a_board_of_the_cork_s_colour_makes_the_tray_unsure(grader):
    board = Board(4, 5, proud_mm=6, colour=(175, 135, 90))
    corks = grader.grade(render_tray(board=board).frames).pieces
    assert {c.reason for c in corks if c.status != "refused"} == {LOW_CONTRAST}


def test_a_doubt_about_many_heads_holds_for_the_whole_tray(grader):
    doubt, heads = Message("too soft"), count()

    class Doubting(Grader):
        def measure(self, view, match=None):
            return replace(
                super().measure(view, match), abstain_reason=doubt if next(heads) < 16 else None
            )

    corks = Doubting(grader.model).grade(render_tray().frames).pieces
    assert {cork.reason for cork in corks} == {doubt}


def test_heads_that_are_seen_as_ovals_measure_as_round_ones(grader):
    images = [
        Image.fromarray(frame) for frame in render_tray(board=Board(proud_mm=3), view=2).frames
    ]
    wide = [np.array(each.resize((each.width * 11 // 10, each.height), LANCZOS)) for each in images]
    both = [grader.grade(each) for each in (wide, list(map(np.array, images)))]
    darkness = [
        [head.values["darkness"] for cork in each.pieces for head in cork.heads] for each in both
    ]
    ratios = np.divide(*darkness)
    assert np.quantile(abs(ratios - 1), 0.9) < 0.03


def test_a_crop_shows_one_head_that_measures_as_in_the_tray(graded):
    frame = render_tray().frames[0]
    for cork in graded.pieces:
        crop = trays.crop_cork(frame, cork.rois[0].circle)
        (again,) = vision.measure(crop, "robust")
        assert vision.unfit_reason(crop, again.circle) is None
        darkness = cork.heads[0].values["darkness"]
        assert again.values["darkness"] == pytest.approx(darkness, rel=0.02)


def test_teaching_leaves_out_the_reference_corks_and_notices_when_they_moved():
    photos, chosen = render_tray(), [3, 4, 5, 6]
    pieces = {str(n): detect_head_rois(make_piece(*make_tray_load(19)[n])) for n in chosen}
    references = learn_references(pieces, ROBUST)
    corks = in_load_order(detect_pieces(photos.frames).pieces, photos)
    extractor = FeatureExtractor(ROBUST, references)
    measured = extract_features(Scene(tuple(corks), is_tray=True), extractor).pieces
    assert [n for n, piece in enumerate(measured) if piece.status == "reference"] == chosen
    pairs = zip(corks, corks[::-1], strict=True)
    mixed = tuple(replace(a, rois=(a.rois[0], b.rois[1])) for a, b in pairs)
    refused = extract_features(Scene(mixed, is_tray=True), extractor).pieces
    assert {piece.reason for piece in refused} == {DIFFERENT_TRAYS}


@pytest.mark.parametrize("name", ["{}", "Qualidade média, número {}", "级"])
def test_in_grey_print_a_worse_grade_has_a_darker_tag(graded, name):
    grades, greys = [name.format(number) for number in range(7)], []
    for index, grade in enumerate(grades):
        cork = replace(graded.pieces[0], status="graded", grade_index=index, grade=grade)
        picture = draw_map(
            render_tray().frames[1][..., 0] * 0, replace(graded, pieces=(cork,)), grades
        )
        levels = np.array(picture.convert("L"))[:140, :140]
        greys.append(np.bincount(levels[(levels > 0) & (levels < 255)]).argmax())
    assert (np.diff(greys) < -15).all()


@pytest.mark.parametrize(("name", "lookalike"), [("1º", "1o"), ("2.ª", "2.a"), ("Média", "Media")])
def test_draw_map_keeps_ordinal_signs_and_accents(graded, name, lookalike):
    def draw_grade(grade):
        cork = replace(graded.pieces[0], status="graded", grade_index=0, grade=grade)
        return draw_map(render_tray().frames[1], replace(graded, pieces=(cork,)), [grade]).tobytes()

    # A private-use character is in no font, and would be drawn as the missing glyph.
    assert len({draw_grade(grade) for grade in (name, lookalike, name[:-1] + "\ue000")}) == 3
