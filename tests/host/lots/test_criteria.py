"""Parsing of acceptance criteria."""

import pytest

from cork_host.lots.criteria import find_covered_range, parse_criteria
from cork_shared.core.errors import CorkError
from cork_shared.events.schema import AcceptanceCriterion
from tests.support.event_logs import ACCEPTANCE_CRITERIA, GRADES


@pytest.mark.parametrize(
    "text",
    [
        ACCEPTANCE_CRITERIA,
        " At least 65 % extra or better and at most 5% below 2ND. ",
        "min 65% of grade Extra and above; max. 5,0% worse than 2nd",
        ">=65% Extra or better,≤5% below 2nd",
        "pelo menos 65% Extra ou melhor e no máximo 5% abaixo de 2nd",
        "al menos 65\N{NO-BREAK SPACE}% de Extra o mejor, como máximo 5% por debajo de 2nd",
        "al menos el 65% Extra o mejor y no más del 5% por debajo de la 2nd",
        "un mínimo del 65% de clase Extra o superior; como mucho un 5% inferior a la segunda",
        "ao menos 65% de Extra ou melhores, ate 5% abaixo da 2nd",
        "um mínimo de 65% da classe Extra ou acima e não mais do que 5% pior que a 2ª",
        "pelo menos 65% Extra ou superior, no ma\N{COMBINING ACUTE ACCENT}ximo 5% inferior à 2.ª",
        "no less than 65% Extra or better, not more than 5% below the 2nd grade",
    ],
)
def test_parse_criteria_accepts_three_languages(text):
    expected = [
        AcceptanceCriterion(True, 65, "Extra", "or better"),
        AcceptanceCriterion(False, 5, "2nd", "below"),
    ]
    assert parse_criteria(text, GRADES) == expected


@pytest.mark.parametrize(
    ("grade_text", "covered"),
    [
        ("Extra or better", "Flor Extra"),
        ("above Extra", "Flor"),
        ("2nd or worse", "2nd 3rd 4th"),
        ("below 2nd", "3rd 4th"),
        ("only 1st", "1st"),
        ("4th", "4th"),
    ],
)
def test_find_covered_range_for_each_operator(grade_text, covered):
    (criterion,) = parse_criteria(f"at most 2.5% {grade_text}", GRADES)
    assert [GRADES[index] for index in find_covered_range(criterion, GRADES)] == covered.split()


@pytest.mark.parametrize("count", range(2, 13))
def test_parse_criteria_error_gives_valid_example(count):
    grades = [f"{n}ª" for n in range(1, count + 1)]
    with pytest.raises(CorkError) as error_info:
        parse_criteria(ACCEPTANCE_CRITERIA, grades)
    assert len(parse_criteria(str(error_info.value).partition("as in: ")[2], grades)) == 2


def test_parse_criteria_accepts_function_word_as_grade():
    criteria = parse_criteria("pelo menos 50% A ou melhor, até 5% abaixo de O", ("A", "O", "E"))
    assert criteria == [
        AcceptanceCriterion(True, 50, "A", "or better"),
        AcceptanceCriterion(False, 5, "O", "below"),
    ]


def test_parse_criteria_accepts_ascii_ordinal():
    assert parse_criteria("at most 5% below 2a", ("1ª", "2ª", "3ª"))[0].grade == "2ª"


def test_parse_criteria_accepts_commas_and_keywords_in_grade():
    grades = ("A, washed", "B and C", "below par")
    criteria = parse_criteria("at least 50% B and C or better, at most 1% below par", grades)
    assert criteria == [
        AcceptanceCriterion(True, 50, "B and C", "or better"),
        AcceptanceCriterion(False, 1, grades[2], "only"),
    ]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("", "cannot read"),
        ("65% Extra or better", "cannot read"),
        ("at least 165% Flor", "more than the whole lot"),
        ("at least 65% Extra", "two ways"),
        ("at least 65% Gold or better", "names no grade"),
        ("at least 65% Flor, 5% below 2nd", "names no grade"),
        ("at most 5% below 4th", "every grade or none"),
    ],
)
def test_parse_criteria_rejects_invalid_or_ambiguous_text(text, expected_error):
    with pytest.raises(CorkError, match=expected_error):
        parse_criteria(text, GRADES)
