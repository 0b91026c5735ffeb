import pytest

from cork_host.training.rule_parser import DEFECT_PATTERNS, format_rule, parse_rules
from cork_shared.core.errors import CorkError
from cork_shared.core.fixed_point import ONE
from cork_shared.feature_registry import FEATURE_SETS

GRADES = ("Flor", "Grade B", "4")


def parse_one_rule(text, features="robust"):
    (rule,) = parse_rules([text], "--rule", GRADES, FEATURE_SETS[features])
    return rule.feature, rule.limit / ONE, rule.grade


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a pore over 2 mm is at best grade 4", ("largest_pore", 2, 2)),
        ("A  channel over 12,5mm is at best Grade B.", ("longest_crack", 12.5, 1)),
        ("hole>.5:4", ("largest_hole", 0.5, 2)),
        ("rim chips above 3 mm are at best flor", ("largest_chip", 3, 0)),
        ("um poro com mais de 2,5 mm é no máximo da classe 4", ("largest_pore", 2.5, 2)),
        ("Fendas acima de 10 mm sao, no maximo, Flor", ("longest_crack", 10, 0)),
        ("un agujero de más de 1 mm es como mucho clase B", ("largest_hole", 1, 1)),
        ("a worm hole is at best grade 4", ("largest_worm_hole", 1.5, 2)),
        ("furos de inseto acima de 3 mm: B", ("largest_worm_hole", 3, 1)),
        ("un agujero de gusano es como mucho clase B", ("largest_worm_hole", 1.5, 1)),
        *((format_rule(name, 2.25, "Grade B"), (name, 2.25, 1)) for name in DEFECT_PATTERNS),
    ],
)
def test_parse_rules_accepts_wording_variants(text, expected):
    assert parse_one_rule(text) == expected


@pytest.mark.parametrize(
    ("text", "features", "cause"),
    [
        ("a pore under 2 mm is at best grade 4", "robust", "is not a rule"),
        ("a pore is at best grade 4", "robust", "is not a rule"),
        ("a pore over 2 cm is at best grade 4", "robust", "is not a rule"),
        ("a pore over 2 mm is at best grade 9", "robust", "names no grade"),
        ("a pore over 2 mm is at best grade 4", "published", "needs sizes in mm"),
    ],
)
def test_parse_rules_rejects_invalid_rule(text, features, cause):
    with pytest.raises(CorkError, match=cause):
        parse_one_rule(text, features)
