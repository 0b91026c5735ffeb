"""Validation of grade names, and inference of their order."""

import re
from collections.abc import Callable, Sequence

from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.core.predictor import MAX_GRADES, MIN_GRADES
from cork_shared.util.names import normalize_grade_name, normalize_name, parse_grade_number

MAX_GRADE_NAME_LENGTH = 100
# Best first, in English, Portuguese and Spanish. They all come before grade number 1.
_TOP_GRADE_RANKS = {"flor": -3, "flower": -3, "extra": -2, "super": -1, "superior": -1}


def _rank_by_trade_name(names: Sequence[str]) -> list[int] | None:
    ranks = [_TOP_GRADE_RANKS.get(name, parse_grade_number(name)) for name in names]
    known_ranks = [rank for rank in ranks if rank is not None]
    return known_ranks if len(known_ranks) == len(names) else None


def _rank_by_number(names: Sequence[str]) -> list[int] | None:
    """Rank names such as `C0`, `C1` with a common prefix, or `1 good`, `2 poor`."""
    matches = [m for name in names if (m := re.fullmatch(r"(\D*)(\d+)(?:[ _.-]+\D.*)?", name))]
    if len(matches) < len(names) or len({match[1] for match in matches}) > 1:
        return None
    return [int(match[2]) for match in matches]


def _rank_by_letter(names: Sequence[str]) -> list[int] | None:
    return list(map(ord, names)) if all(re.fullmatch("[a-z]", name) for name in names) else None


_RANKERS: tuple[Callable[[Sequence[str]], list[int] | None], ...] = (
    _rank_by_trade_name,
    _rank_by_number,
    _rank_by_letter,
)


def infer_grade_order(names: Sequence[str]) -> list[str] | None:
    """Return `names` best first, or None if they imply no order."""
    for rank_names in _RANKERS:
        ranks = rank_names([normalize_grade_name(name) for name in names])
        if ranks and len(set(ranks)) == len(names):
            return [name for _, name in sorted(zip(ranks, names, strict=True))]
    return None


def sort_grades(
    names: Sequence[str], location: object, build_error: Callable[[str], CorkError]
) -> list[str]:
    """Return `names` best first. If their order is unknown, raise `build_error` of their list.

    A single name is allowed, for a product whose samples are still being collected.
    """
    if len(names) == 1:
        return list(names)
    validate_grades(names, location)
    if order := infer_grade_order(names):
        return order
    raise build_error(", ".join(names))


def is_trade_name(name: str) -> bool:
    """Return whether `name` can only be a grade, as `Flor`, `2nd` and `Grade B`, but not `2`."""
    return is_possible_grade(name) and not re.fullmatch(r"[\d.,]+|[a-z]", normalize_name(name))


def is_possible_grade(name: str) -> bool:
    normalized = [normalize_grade_name(name)]
    return bool(_rank_by_trade_name(normalized) or _rank_by_letter(normalized))


def validate_grades(names: Sequence[str], location: object) -> None:
    """Raise `CorkError`, prefixed with `location`, for a bad count, a duplicate or a bad name."""
    if not MIN_GRADES <= len(names) <= MAX_GRADES:
        if len(names) == 1:
            raise CorkError(
                Message("{path}: found 1 grade; sort the pieces into 2 to 12", path=str(location))
            )
        raise CorkError(
            Message(
                "{path}: found {count} grades; sort the pieces into 2 to 12",
                path=str(location),
                count=len(names),
            )
        )
    keys = [normalize_name(name) for name in names]
    for name, key in zip(names, keys, strict=True):
        if keys.count(key) > 1:
            raise CorkError(
                Message(
                    "{path}: the grade '{grade}' stands twice; keep one",
                    path=str(location),
                    grade=name,
                )
            )
        if len(name) > MAX_GRADE_NAME_LENGTH or not key.isprintable():
            raise CorkError(
                Message(
                    "{path}: '{grade}' is too long or not plain text; rename it",
                    path=str(location),
                    grade=name[:40],
                )
            )
