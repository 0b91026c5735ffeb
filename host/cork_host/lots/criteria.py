"""Acceptance criteria to and from English, Portuguese or Spanish text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from unicodedata import normalize

from cork_host.lots.sampling_plans import AQL_VALUES
from cork_host.util.text_input import parse_decimal
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.defect_types import DEFECT_LABELS, REJECTION_LABELS
from cork_shared.events.schema import (
    MAX_CRITERION_COUNT,
    AcceptanceCriterion,
    CountedDefect,
    CriterionKind,
    CriterionOperator,
)
from cork_shared.i18n import LANGUAGES, Language, load_language
from cork_shared.util.names import find_grade

CRITERIA_EXAMPLE = "at least 65% Extra or better, at most 5% below 2nd"
_MINIMUM = r"(?:(?:a|um|un|no|como) )?m[ií]n(?:imum|imo|\.)?"
_MAXIMUM = r"(?:(?:a|um|un|no|como) )?m[aá]x(?:imum|imo|\.)?"
_AT_LEAST = rf"at least|(?:not?|n[aã]o) (?:less|menos)|(?:pelo|ao|al|por lo) menos|{_MINIMUM}|>=|≥"
_AT_MOST = (
    rf"at most|(?:not?|n[aã]o) (?:more|mais|m[aá]s)|up to|at[eé]|hasta|como mucho|{_MAXIMUM}|<=|≤"
)
# "Of", "than", "the" and "to", in the three languages, alone or run together as in "da" and "del".
_FUNCTION_WORDS = r"(?: (?:of|than|the|que|del?|d?[oa]s?|el|las?|los|un|um|al|à|ao))*"
_NUMBER = r"\d{1,3}(?:[.,]\d+)?"
_BOUND = (
    rf"(?:(?P<at_least>{_AT_LEAST})|{_AT_MOST}){_FUNCTION_WORDS}:? ?"
    rf"(?P<percent>{_NUMBER}) ?(?:%|percent|por cie?nto|por cento) ?"
)
_AQL = rf"(?:AQL|NQA|NCA):? ?(?P<aql>{_NUMBER}) ?%? ?"
_NO_POORER = r"(?P<sample>(?:not?|n[aã]o) (?:poorer|worse|pior|peor)\b)"
_TERM_START_PATTERN = re.compile(
    rf"(?:^|[,;]? (?:and|e|y) |[,;] ?| )(?:{_BOUND}|{_AQL}|{_NO_POORER})", re.IGNORECASE
)
_SAMPLE_PATTERN = (
    r"\D*(?:sample|amostra|muestra)\D*"
    rf"(?:({_NUMBER}) ?(?:%|points?|p[ou]ntos?)?\D*)?"
)
_PLAN_PATTERN = r"[ ,(]*\bn ?=? ?([1-9]\d{0,5})[ ,;]*(?:Ac|c) ?=? ?(\d{1,6})\)?$"
_FACE_PATTERNS: dict[CriterionKind, str] = {
    "better_face": r"(?:better|best) (?:face|head)|(?:melhor|mejor) (?:face|cara|topo)",
    "poorer_face": r"(?:poorer|worse|other|both|each) (?:face|head)s?"
    r"|(?:pior|peor|outra|otra|cada|ambas(?: as)?) (?:face|cara)s?",
}
_SIZE_PATTERNS: dict[CriterionKind, str] = {"diameter": r"di[aâá]met", "ovality": r"oval"}
_UNDER = r"\b(?:under|below|less|abaixo|debajo|inferior|menor|menos)\b|<"
_OVER = r"\b(?:over|above|more|acima|encima|superior|maior|mayor|mais|m[aá]s)\b|>"
_OUTSIDE = r"\b(?:outside|fora|fuera)\b"
COUNTED_DEFECT_LABELS: dict[CountedDefect, Message] = {
    "any": Message("any defect"),
    **{defect: label for defect, label in DEFECT_LABELS.items()},  # noqa: C416
    "body": Message("any fault of the body"),
    **{reason: label for reason, label in REJECTION_LABELS.items()},  # noqa: C416
}
# Words that do not help to tell one defect from another.
_FILLER_WORDS = (
    "a an any as com con de del do el en for in la no o of on para the um uma un una with"
)
_BETTER = r"better|above|higher|melhor(?:es)?|mejor(?:es)?|superior(?:es)?|acima|por encima"
_WORSE = r"worse|below|under|lower|pior(?:es)?|peor(?:es)?|inferior(?:es)?|abaixo|(?:por )?debajo"
_OPERATOR_PATTERNS: dict[CriterionOperator, str] = {
    "or better": rf"(.+) (?:or|and|ou|o|e|y) (?:{_BETTER})",
    "or worse": rf"(.+) (?:or|and|ou|o|e|y) (?:{_WORSE})",
    "above": rf"(?:{_BETTER}) (.+)",
    "below": rf"(?:{_WORSE}) (.+)",
    "only": r"(?:only|s[oó]|apenas|somente|s[oó]lo|solamente) (.+)",
}


def get_covered_range(operator: CriterionOperator, named: range, grade_count: int) -> range:
    """Return the grade indices that `operator` covers, relative to the indices `named`."""
    return {
        "or better": range(named.stop),
        "or worse": range(named.start, grade_count),
        "above": range(named.start),
        "below": range(named.stop, grade_count),
        "only": named,
    }[operator]


def find_covered_range(criterion: AcceptanceCriterion, grades: Sequence[str]) -> range:
    """Return the indices of `grades` that `criterion` covers: none if it names another grade."""
    if (index := find_grade(criterion.grade, grades)) is None:
        return range(0)
    return get_covered_range(criterion.reach, range(index, index + 1), len(grades))


def divides_grades(criterion: AcceptanceCriterion, grades: Sequence[str]) -> bool:
    """Return whether `criterion` covers some of `grades`, but not all."""
    return 0 < len(find_covered_range(criterion, grades)) < len(grades)


def parse_criteria(text: str, grades: Sequence[str]) -> list[AcceptanceCriterion]:
    """Return the criteria that `text` states. `grades` are the lot's, best first."""
    if not grades:
        raise CorkError("--agreed: no piece of this lot has a grade; leave the terms out")
    text = " ".join(normalize("NFC", text).split())
    starts = list(_TERM_START_PATTERN.finditer(text))
    if not 0 < len(starts) <= MAX_CRITERION_COUNT or starts[0].start():
        raise CorkError(
            f"--agreed: cannot read '{text[:60]}'; "
            f"write 1 to {MAX_CRITERION_COUNT} terms like: {_format_example(grades)}"
        )
    ends = [start.start() for start in starts[1:]] + [len(text)]
    return [
        _parse_term(start, text[start.end() : end], grades)
        for start, end in zip(starts, ends, strict=True)
    ]


def find_criterion_problem(criterion: AcceptanceCriterion, grades: Sequence[str]) -> Message | None:
    """Return why `criterion` cannot be evaluated for a lot with `grades`, if it cannot."""
    if criterion.has_grade and not divides_grades(criterion, grades):
        return Message("a term takes in every grade or none; choose another grade")
    if criterion.at_least and not criterion.has_grade:
        return Message("a term on a defect or a size is an upper limit; write 'at most'")
    if criterion.kind in _SIZE_PATTERNS:
        min_um, max_um = criterion.min_um, criterion.max_um
        if not (min_um or max_um) or (max_um is not None and (min_um or 0) >= max_um):
            return Message("a term on a size lacks its limits; give them in mm, the smaller first")
    if not criterion.is_aql:
        return None
    if criterion.has_grade or criterion.kind == "sample":
        return Message("an AQL counts defects or sizes; name one of those")
    size, number = criterion.sample_size, criterion.acceptance_number
    is_tabulated = size is None and number is None and criterion.percent in AQL_VALUES
    if is_tabulated or (size and number is not None and number < size):
        return None
    return Message(
        "this AQL has no sampling plan; use a standard one such as 0.65, 1.5 or 4, "
        "or give the sample size n and a smaller acceptance number Ac"
    )


def format_criterion(criterion: AcceptanceCriterion, language: Language) -> str:
    _ = language.format_text

    def format_decimal(value: float) -> str:
        return f"{value:g}".replace(".", language.decimal_mark)

    number, grade = format_decimal(criterion.percent), criterion.grade
    low, high = (format_decimal((um or 0) / 1000) for um in (criterion.min_um, criterion.max_um))
    if criterion.kind == "sample":
        return _("no poorer than the agreed sample, within {number} points", number=number)
    if criterion.kind == "defect":
        label = language.format_message(COUNTED_DEFECT_LABELS[criterion.defect])
        subject = _("with {name}", name=label)
    elif criterion.kind == "ovality":
        subject = _("with ovality over {high} mm", high=high)
    elif criterion.kind == "diameter" and criterion.max_um is None:
        subject = _("with diameter under {low} mm", low=low)
    elif criterion.kind == "diameter" and not criterion.min_um:
        subject = _("with diameter over {high} mm", high=high)
    elif criterion.kind == "diameter":
        subject = _("with diameter outside {low} to {high} mm", low=low, high=high)
    else:
        subject = {
            "or better": _("{grade} or better", grade=grade),
            "or worse": _("{grade} or worse", grade=grade),
            "above": _("above {grade}", grade=grade),
            "below": _("below {grade}", grade=grade),
            "only": _("only {grade}", grade=grade),
        }[criterion.reach]
    if criterion.kind == "better_face":
        subject = _("{grades} on the better face", grades=subject)
    elif criterion.kind == "poorer_face":
        subject = _("{grades} on the poorer face", grades=subject)
    if criterion.is_aql:
        size, acceptance_number = criterion.sample_size, criterion.acceptance_number
        plan = f" (n = {size}, Ac = {acceptance_number})" if size else ""
        return _("AQL {number} {name}", number=number, name=subject) + plan
    if criterion.at_least:
        return _("at least {share} {grades}", share=f"{number}%", grades=subject)
    return _("at most {share} {grades}", share=f"{number}%", grades=subject)


def _parse_term(start: re.Match[str], text: str, grades: Sequence[str]) -> AcceptanceCriterion:
    number, subject = start["percent"] or start["aql"], text.rstrip(",;. ")
    if start["sample"]:
        if not ((match := re.fullmatch(_SAMPLE_PATTERN, subject, re.IGNORECASE)) and match[1]):
            raise CorkError(
                "--agreed: a term on the agreed sample needs a margin; "
                "write it like: no poorer than the agreed sample, within 10 points"
            )
        number = match[1]
    if (percent := parse_decimal(number)) > 100:
        raise CorkError(f"--agreed: {number}% is more than the whole lot; give 0 to 100")
    criterion = AcceptanceCriterion(bool(start["at_least"]), percent, is_aql=bool(start["aql"]))
    if start["sample"]:
        return replace(criterion, kind="sample")
    if start["aql"] and (plan := re.search(_PLAN_PATTERN, subject, re.IGNORECASE)):
        criterion = replace(criterion, sample_size=int(plan[1]), acceptance_number=int(plan[2]))
        text = subject = subject[: plan.start()]
    # A grade may have the name of a defect, so grades come first.
    try:
        criterion = _parse_grade_term(criterion, text, grades)
    except CorkError:
        if not (measured := _parse_size(criterion, subject) or _parse_defect(criterion, subject)):
            raise
        criterion = measured
    if problem := find_criterion_problem(criterion, grades):
        raise CorkError(f"--agreed: {problem}")
    return criterion


def _parse_size(criterion: AcceptanceCriterion, text: str) -> AcceptanceCriterion | None:
    text = text.lower()
    kind = next((k for k, pattern in _SIZE_PATTERNS.items() if re.search(pattern, text)), None)
    if kind is None:
        return None
    sizes_um = [round(1000 * parse_decimal(number)) for number in re.findall(_NUMBER, text)]
    if len(sizes_um) == 1 and re.search(_OVER, text):
        return replace(criterion, kind=kind, max_um=sizes_um[0])
    if kind == "diameter" and len(sizes_um) == 1 and re.search(_UNDER, text):
        return replace(criterion, kind=kind, min_um=sizes_um[0])
    if kind == "diameter" and len(sizes_um) == 2 and re.search(_OUTSIDE, text):
        first, second = sizes_um
        limits = (first - second, first + second) if re.search(r"±|\+/?-", text) else sizes_um
        return replace(criterion, kind=kind, min_um=max(0, limits[0]), max_um=limits[1])
    raise CorkError(
        f"--agreed: cannot read the size in '{text[:60]}'; write it like: "
        "at most 2% with diameter outside 23.5 to 24.5 mm, at most 2% with ovality over 0.6 mm"
    )


def _parse_defect(criterion: AcceptanceCriterion, text: str) -> AcceptanceCriterion | None:
    def get_key(phrase: str) -> str:
        words = re.findall(r"[^\W_]+", phrase.lower())
        return "".join(word.rstrip("s") for word in words if word not in _FILLER_WORDS.split())

    for defect, label in COUNTED_DEFECT_LABELS.items():
        labels = [load_language(code).format_message(label) for code in LANGUAGES]
        if get_key(text) in map(get_key, labels):
            return replace(criterion, kind="defect", defect=defect)
    return None


def _format_example(grades: Sequence[str]) -> str:
    good, poor = grades[len(grades) // 4], grades[(len(grades) - 1) * 2 // 3]
    return f"at least 65% {good} or better, at most 5% below {poor}"


def _parse_grade_term(
    criterion: AcceptanceCriterion, grade_text: str, grades: Sequence[str]
) -> AcceptanceCriterion:
    for kind, pattern in _FACE_PATTERNS.items():
        suffix = rf"(.+?) (?:on|na|no|em|en)(?: the| la)? (?:{pattern})[,;. ]*"
        if match := re.fullmatch(suffix, grade_text, re.IGNORECASE):
            criterion, grade_text = replace(criterion, kind=kind), match[1]
    grade, operator = _parse_grade_and_operator(grade_text, grades)
    if operator is None and grade not in (grades[0], grades[-1]):
        raise CorkError(
            f"--agreed: '{criterion.percent:g}% {grade}' can be read in two ways; "
            f"write '{grade} or {'better' if criterion.at_least else 'worse'}', or 'only {grade}'"
        )
    criterion = replace(criterion, grade=grade, reach=operator or "only")
    if not divides_grades(criterion, grades):
        raise CorkError(
            f"--agreed: '{grade_text}' takes in every grade or none, as the rig knows only "
            f"{', '.join(grades)}; name another grade"
        )
    return criterion


def _parse_grade_and_operator(
    grade_text: str, grades: Sequence[str]
) -> tuple[str, CriterionOperator | None]:
    for phrase in grade_text, *_strip_function_words(grade_text.rstrip(",;. ")):
        candidates: list[tuple[str, CriterionOperator | None]] = [(phrase, None)]
        for operator, pattern in _OPERATOR_PATTERNS.items():
            if match := re.fullmatch(pattern, phrase, re.IGNORECASE):
                candidates += [(name, operator) for name in _strip_function_words(match[1])]
        for name, candidate_operator in candidates:
            if (index := find_grade(name, grades)) is not None:
                return grades[index], candidate_operator
    raise CorkError(
        f"--agreed: '{grade_text[:60]}' names no grade of this lot, and no defect or size; "
        f"use one of {', '.join(grades)}, as in: {_format_example(grades)}"
    )


def _strip_function_words(grade_text: str) -> Iterator[str]:
    """Yield `grade_text`, then its suffixes without leading function words.

    The full text comes first, since a grade may be called `A` or `de luxe`.
    """
    yield grade_text
    first, _, rest = grade_text.partition(" ")
    if rest and re.fullmatch(_FUNCTION_WORDS, f" {first}", re.IGNORECASE):
        yield from _strip_function_words(rest)
