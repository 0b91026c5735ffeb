"""Grade ids against an independent model: the set of simulated corks that each grade holds."""

import random
from itertools import combinations

import pytest

from cork_shared.products import (
    ProductDefinition,
    ProductLink,
    ProductLinks,
    create_grade_id,
    create_grades,
    has_overlap,
    is_subset,
    merge_grade_ids,
    split_grade_id,
)

CORK = ProductDefinition("a" * 12, "Cork", 24_000, create_grades(["Flor", "Extra", "Superior"]))
FLOR, EXTRA, SUPERIOR = (grade.id for grade in CORK.grades)


@pytest.mark.parametrize("seed", range(20))
def test_grade_ids_agree_with_sets_of_corks(seed):
    rng = random.Random(seed)
    corks = {grade.id: {(grade.name, number) for number in range(4096)} for grade in CORK.grades}
    for _ in range(7):
        first_id, second_id = rng.sample(sorted(corks), 2)
        if rng.random() < 0.5:
            corks[merge_grade_ids([first_id, second_id])] = corks[first_id] | corks[second_id]
        else:
            better = {cork for cork in sorted(corks[first_id]) if rng.random() < 0.5}
            better_id, poorer_id = split_grade_id(first_id, 2)
            corks |= {better_id: better, poorer_id: corks[first_id] - better}
    for first_id, second_id in combinations(corks, 2):
        assert has_overlap(first_id, second_id) == bool(corks[first_id] & corks[second_id])
        assert is_subset(first_id, second_id) == (corks[first_id] <= corks[second_id])
        assert is_subset(second_id, first_id) == (corks[second_id] <= corks[first_id])


@pytest.mark.parametrize("part_count", [2, 3, 5])
def test_merge_grade_ids_restores_split_id(part_count):
    grade_id = merge_grade_ids([FLOR, EXTRA])
    assert merge_grade_ids(split_grade_id(grade_id, part_count)) == grade_id


def test_with_grades_keeps_ids_when_names_are_swapped():
    swapped = CORK.with_grades([("Extra", [FLOR]), ("Flor", [EXTRA]), ("Superior", [SUPERIOR])])
    assert [grade.name for grade in swapped.find_overlapping_grades(FLOR)] == ["Extra"]


def test_with_grades_gives_reused_name_new_id():
    edited = CORK.with_grades([("Premium", [FLOR, EXTRA]), ("Extra", [])])
    assert [grade.name for grade in edited.find_overlapping_grades(EXTRA)] == ["Premium"]
    assert edited.find_overlapping_grades(SUPERIOR) == ()


def test_with_grades_splits_id_listed_twice():
    edited = CORK.with_grades([("Flor", [FLOR]), ("Good", [EXTRA]), ("Fair", [EXTRA, SUPERIOR])])
    assert [grade.name for grade in edited.find_overlapping_grades(EXTRA)] == ["Good", "Fair"]
    assert not has_overlap(edited.grades[1].id, edited.grades[2].id)


def test_product_links_translate_later_split():
    premium_id = create_grade_id("Premium")
    links = ProductLinks([ProductLink("b" * 12, CORK.id, {premium_id: EXTRA})])
    better_id, poorer_id = (
        links.resolve_grade_id("b" * 12, part_id) for part_id in split_grade_id(premium_id, 2)
    )
    assert merge_grade_ids([better_id, poorer_id]) == EXTRA
    assert not has_overlap(better_id, poorer_id)


def test_product_links_resolve_cycle_to_latest_target():
    first, second, third = "a" * 12, "b" * 12, "c" * 12
    pairs = (first, second), (second, third), (third, first)
    links = ProductLinks(ProductLink(*pair, {}) for pair in pairs)
    assert set(map(links.resolve_product_id, (first, second, third))) == {first}
