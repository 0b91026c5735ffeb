"""A moved threshold's effect on a lot that was graded before the grades changed."""

from cork_host.lots.repository import RecentLot
from cork_host.product import grades, labeling, ranking
from cork_host.product.editing import DatasetContents
from tests.support.labeling import create_stub_product

SCORES = {letter: 10 * index for index, letter in enumerate("abcdef")}


def test_score_recent_lots_follows_rename_and_split(tmp_path, monkeypatch):
    product = create_stub_product(tmp_path, {"A": "ab", "B": "cdef"}, "AB")
    a, b = (grade.id for grade in DatasetContents(product).definition.grades)
    grades.rename_grade(product, "A", "Flor")
    grades.split_grade(product, "B", "C", SCORES)
    heads = [[{"score": score}] for score in (5, 22, 30, 45, 0)]
    lot = RecentLot("Bale 1", 5, heads, [a, b, b, b, None])
    monkeypatch.setattr(ranking, "list_recent_lots", lambda *_: [lot])
    contents = DatasetContents(product)
    (scored,) = ranking.score_recent_lots(
        product, contents, SCORES, lambda heads: heads[0]["score"]
    )
    proportions = scored.compute_proportions(
        labeling.plan_threshold_move(contents, SCORES, 1, -1), contents.grades
    )
    assert proportions.before == {"Flor": 0.25, "B": 0.5, "C": 0.25}
    assert proportions.after == {"Flor": 0.25, "B": 0.25, "C": 0.5}
