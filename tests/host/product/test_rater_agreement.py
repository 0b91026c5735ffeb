"""The blind test, and its statistics against independent references."""

import numpy as np
import pytest
from scipy.stats import binomtest

from cork_host import journal
from cork_host.product import grades, rater_agreement
from cork_host.product.editing import DatasetContents
from cork_host.product.rater_agreement import compare_with_sorters, compute_agreement
from cork_shared.core.errors import CorkError
from tests.support.labeling import create_stub_product

SCORES = {f"p{index:03}": index for index in range(150)}


@pytest.fixture
def product(tmp_path):
    names = list(SCORES)
    stub_product = create_stub_product(
        tmp_path, {"A": names[:50], "B": names[50:100], "C": names[100:]}, "ABC"
    )
    rater_agreement.start_sorter_test(stub_product, SCORES)
    return stub_product


def test_presentation_order_differs_by_sorter_and_separates_repeats(product):
    test = rater_agreement.read_sorter_test(product)
    ana, rui = test.get_presentation_order("Ana"), test.get_presentation_order("Rui")
    assert sorted(ana) == sorted(rui) and ana != rui
    assert sorted(set(ana)) == list(SCORES)[1::3]
    index_lists = [[index for index, name in enumerate(ana) if name == piece] for piece in set(ana)]
    gaps = [indexes[1] - indexes[0] for indexes in index_lists if len(indexes) == 2]
    assert len(gaps) == 15 and min(gaps) > 20


def test_record_answer_adds_no_undo_entry_and_blocks_none(product):
    test_id = rater_agreement.read_sorter_test(product).id
    rater_agreement.add_sorter(product, "Ana")
    entry, _ = journal.get_latest_entries(product.root)
    rater_agreement.record_answer(product, test_id, "Ana", 0, "B")
    journal.undo_entry(product.root, entry.id)
    assert rater_agreement.read_sorter_test(product).answers == {}
    journal.redo_entry(product.root, entry.id)
    assert rater_agreement.read_sorter_test(product).answers == {"Ana": ["B"]}


def test_sorter_grades_follow_rename_and_merge_but_not_split(product):
    test = rater_agreement.read_sorter_test(product)
    for sorter, count in ("Ana", 65), ("Rui", 3):
        rater_agreement.add_sorter(product, sorter)
        for index, piece in enumerate(test.get_presentation_order(sorter)[:count]):
            rater_agreement.record_answer(
                product, test.id, sorter, index, "ABC"[SCORES[piece] // 50]
            )
    grades.rename_grade(product, "A", "Flor")
    grades.merge_grades(product, "B", "Flor")
    grades.split_grade(product, "C", "D", SCORES)
    graded = rater_agreement.get_current_sorter_grades(
        rater_agreement.read_sorter_test(product), DatasetContents(product)
    )
    assert list(graded) == ["Ana"]
    assert graded["Ana"].first == dict.fromkeys(list(SCORES)[1:100:3], 0)
    assert 0 < len(graded["Ana"].repeated) < 15


def test_read_sorter_test_keeps_order_of_format_1(product):
    """The presentation order is not stored, so it must never change."""
    (product.directory / "sorter-test.json").write_text(
        '{"id": "0a1b2c3d", "grades": ["A", "B"], "pieces": ["a", "b", "c", "d", "e", "f"], '
        '"repeated": ["b", "e"], "answers": {"Ana": ["A", null]}, "format": 1}'
    )
    test = rater_agreement.read_sorter_test(product)
    assert ("".join(test.get_presentation_order("Ana")), test.answers) == (
        "ebdcabfe",
        {"Ana": ["A", None]},
    )


def test_record_answer_rejects_replaced_test_and_skipped_index(product):
    old_test = rater_agreement.read_sorter_test(product)
    rater_agreement.start_sorter_test(product, SCORES)
    rater_agreement.add_sorter(product, "Ana")
    for test, presentation_index in (old_test, 0), (rater_agreement.read_sorter_test(product), 1):
        with pytest.raises(CorkError, match="another change"):
            rater_agreement.record_answer(product, test.id, "Ana", presentation_index, "A")


@pytest.mark.parametrize("same", [0, 7, 31, 50])
def test_agreement_interval_is_clopper_pearson(same):
    first = dict.fromkeys(map(str, range(50)), 0)
    agreement = compute_agreement(first, {piece: 0 if int(piece) < same else 2 for piece in first})
    expected = binomtest(same, 50).proportion_ci(method="exact")
    assert (agreement.same.low, agreement.same.high) == pytest.approx(tuple(expected), abs=1e-9)
    assert agreement.within_one == agreement.same.share == same / 50


@pytest.mark.parametrize(
    ("model_noise", "min_fraction", "max_fraction"), [(0.5, 0, 0.05), (2.5, 0.9, 1)]
)
def test_compare_with_sorters_detects_only_real_difference(model_noise, min_fraction, max_fraction):
    rng = np.random.default_rng(1)

    def simulate_outcome():
        truth = rng.uniform(0, 5, 50)
        model, *sorters = (
            dict(enumerate(np.clip(truth + rng.normal(0, noise, 50), 0, 4).astype(int).tolist()))
            for noise in (model_noise, 0.5, 0.5, 0.5)
        )
        return compare_with_sorters(model, sorters).outcome

    assert (
        min_fraction
        <= np.mean([simulate_outcome() != "no clear difference" for _ in range(100)])
        <= max_fraction
    )


@pytest.mark.parametrize("model_grade", [0, 1])
def test_compare_gives_proper_intervals_when_all_pieces_agree(model_grade):
    sorter = dict.fromkeys(range(20), 0)
    comparison = compare_with_sorters(dict.fromkeys(sorter, model_grade), [sorter, sorter])
    for estimate, count in (
        (comparison.sorters_with_each_other, 20),
        (comparison.model_with_sorters, 0 if model_grade else 20),
    ):
        assert (estimate.low, estimate.high) == pytest.approx(binomtest(count, 20).proportion_ci())
    assert comparison.difference.high - comparison.difference.low > 0.2
    assert comparison.outcome == ("poorer" if model_grade else "no clear difference")
