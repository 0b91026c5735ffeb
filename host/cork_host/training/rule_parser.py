"""Workshop rules as a technician writes them, in English, Portuguese or Spanish."""

import re
import unicodedata
from collections.abc import Sequence

from cork_host.util import text_input
from cork_shared.core.errors import CorkError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.message import Message
from cork_shared.core.rules import MAX_RULES, Rule
from cork_shared.feature_registry import FeatureSet
from cork_shared.util.names import find_grade

EXAMPLE_RULE = "a pore over 4 mm is at best grade {grade}"
# The features that a rule can name, each with its synonyms. `format_rule` writes the first.
DEFECT_PATTERNS = {
    "largest_pore": "pore|poro|lenticel[ao]?",
    "longest_crack": "crack|channel|canal|canai|canale|fenda|fissura|fisura|racha|gri?eta",
    "largest_hole": "hole|furo|buraco|agujero",
    "largest_worm_hole": (
        "worm hole|worm[_-]?hole|(?:furo|buraco|agujero|galer[ií]a)s? de (?:insec?to|bicho|gusano)"
    ),
    "largest_chip": "chip|lasca|mella|desconchado",
}
# The limit of a rule for any worm hole. None that is detected is as small.
ANY_WORM_HOLE_MM = 1.5
_ARTICLE = "an?|any|uma?|una?|qualquer|cualquier"
_OVER = (
    "over|above|>|(?:more|larger|longer|wider|bigger) than|acima de|por encima de|superior(?:es)? a"
    "|(?:com |con |de )?m(?:ais|[aá]s) de|ma[iy]or(?:es)? (?:do que|que|de|a)"
)
_DEFECT = "|".join(DEFECT_PATTERNS.values())
_IS = "is|are|[eé]|s[aã]o|es|son"
_AT_BEST = (
    "at best|(?:no|como) m[aá]ximo|na melhor das hip[oó]teses"
    "|como mucho|a lo sumo|en el mejor de los casos"
)
_RULE = re.compile(
    rf"(?:(?:{_ARTICLE}) )?(?:rim |largest[ _]|longest[ _])?({_DEFECT})s? ?"
    rf"(?:(?:{_OVER}) ?{text_input.MILLIMETERS_PATTERN} ?)?"
    rf"(?::|(?:(?:{_IS}),? )?(?:{_AT_BEST}),?) ?"
    "(?:(?:d[ae]|de la) (?=classe |clase ))?(.+)",
    re.IGNORECASE,
)


def format_rule(feature: str, limit_mm: float, grade: str) -> str:
    """Return the sentence that `parse_rules` reads as this rule, for a key of `DEFECT_PATTERNS`."""
    defect = DEFECT_PATTERNS[feature].partition("|")[0]
    return f"a {defect} over {round(limit_mm, 2):g} mm is at best grade {grade}"


def parse_rules(
    texts: Sequence[str], location: object, grades: Sequence[str], feature_set: FeatureSet
) -> list[Rule]:
    """Return the rule in each of `texts`. A `CorkError` starts with `location`."""
    # The command line and the dataset each get a quarter, which leaves room for the prefilter.
    if len(texts) > MAX_RULES // 4:
        raise CorkError(
            Message(
                "{path}: too many rules; keep at most {count}",
                path=str(location),
                count=MAX_RULES // 4,
            )
        )
    return [_parse_rule(text, f"{location}: '{text}'", grades, feature_set) for text in texts]


def _parse_rule(text: str, location: str, grades: Sequence[str], feature_set: FeatureSet) -> Rule:
    match = _RULE.fullmatch(unicodedata.normalize("NFC", " ".join(text.split())))
    defect, size, name = match.groups() if match else ("", None, "")
    features = (key for key, words in DEFECT_PATTERNS.items() if re.fullmatch(words, defect, re.I))
    feature = next(features, None)
    if feature is None or (size is None and feature != "largest_worm_hole"):
        example = EXAMPLE_RULE.format(grade=grades[-1])
        raise CorkError(
            Message(
                "{line} is not a rule; write '{example}', or crack, hole, worm hole or chip",
                line=location,
                example=example,
            )
        )
    limit_mm = text_input.parse_decimal(size) if size else ANY_WORM_HOLE_MM
    if all(known.name != feature for known in feature_set.features):
        raise CorkError(
            f"{location} needs sizes in mm, which the '{feature_set.name}' features lack; "
            "leave out the rule or --features"
        )
    # The grade's own name may begin with "grade" too.
    for grade_name in re.sub("^grade ", "", name, flags=re.I), name:
        if (grade := find_grade(grade_name, grades)) is not None:
            return Rule(feature, "mm", round(limit_mm * ONE), grade)
    raise CorkError(
        Message(
            "{line} names no grade of this dataset; use one of {grades}",
            line=location,
            grades=", ".join(grades),
        )
    )
