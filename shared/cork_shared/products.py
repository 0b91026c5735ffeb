"""The identity of products and grades. An id never changes, and a name is an attribute.

A grade's id denotes a set of corks, so any two ids can be compared without a history of edits:

| edit | id |
|---|---|
| create | A root: `3fa85f64` |
| rename, reorder | Unchanged |
| merge | The union of the terms: `3fa85f64+9b1deb4d` |
| split | The id intersected with either side of a new split: `3fa85f64.c2d10`, `3fa85f64.c2d11` |

A root is a hash of the grade's first name. Rigs, datasets and models that were given the same
names therefore agree on ids without having met, and records without ids need no rewriting.
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Annotated, NamedTuple

from cork_shared.core.model import Model
from cork_shared.core.serialization import make_damage_error
from cork_shared.util.names import normalize_name
from cork_shared.util.typed_json import Int62, ValidationError, from_builtins, match_pattern

_TERM_PATTERN = r"[0-9a-f]{8}(?:\.[0-9a-f]{4}[01])*"
ProductId = Annotated[str, match_pattern(r"[0-9a-f]{12}")]
GradeId = Annotated[str, match_pattern(rf"{_TERM_PATTERN}(?:\+{_TERM_PATTERN})*")]


class _Term(NamedTuple):
    """The corks of grade `root` that lie on the given side of each split."""

    root: str
    # Each is a split's four hex digits, followed by 0 for its better side or 1 for its poorer.
    sides: frozenset[str]

    def overlaps(self, other: "_Term") -> bool:
        return self.root == other.root and self.sides.isdisjoint(map(_flip_side, other.sides))


@dataclass(frozen=True)
class Grade:
    id: GradeId
    name: str


@dataclass(frozen=True)
class ProductDefinition:
    id: ProductId
    name: str
    diameter_um: Int62
    # Best first. Their ids do not overlap.
    grades: tuple[Grade, ...]

    @property
    def grade_names(self) -> tuple[str, ...]:
        return tuple(grade.name for grade in self.grades)

    def get_grade(self, name: str) -> Grade | None:
        """Return the grade called `name`, ignoring case and spacing."""
        key = normalize_name(name)
        return next((grade for grade in self.grades if normalize_name(grade.name) == key), None)

    def find_overlapping_grades(self, grade_id: str) -> tuple[Grade, ...]:
        """Return the grades that hold corks of `grade_id`: several if split, none if dropped."""
        return tuple(grade for grade in self.grades if has_overlap(grade.id, grade_id))

    def with_grades(
        self, grades: Sequence[tuple[str, Sequence[str]]], seed: str | None = None
    ) -> "ProductDefinition":
        """Return the definition after any renames, merges, splits, additions and reordering.

        `grades` lists each new grade, best first, as its name and the ids of the present grades
        that it takes over. An id that several new grades list is split between them; a `seed`
        makes the parts' ids reproducible.
        """
        listed_ids = [grade_id for _, source_ids in grades for grade_id in source_ids]
        parts = {
            grade_id: iter(split_grade_id(grade_id, listed_ids.count(grade_id), seed))
            for grade_id in listed_ids
        }
        used_ids = [grade.id for grade in self.grades]
        new_grades = []
        for name, source_ids in grades:
            if source_ids:
                grade_id = merge_grade_ids(next(parts[source_id]) for source_id in source_ids)
            else:
                used_ids.append(grade_id := create_grade_id(name, used_ids))
            new_grades.append(Grade(grade_id, name))
        return replace(self, grades=tuple(new_grades))


@dataclass(frozen=True)
class ProductLink:
    """Product `source_id` is product `target_id`, which was defined independently of it."""

    source_id: ProductId
    target_id: ProductId
    # The target's id for each root of the source's grade ids that differs between the two.
    grade_ids: dict[str, GradeId]


class ProductLinks:
    """Translates ids through a sequence of `ProductLink`. A later link overrides an earlier one."""

    def __init__(self, links: Iterable[ProductLink] = ()) -> None:
        self._links: dict[str, ProductLink] = {}
        for link in links:
            self._links.pop(link.source_id, None)
            if link.source_id == link.target_id:
                continue
            # A link that closes a cycle makes its target the canonical product again.
            if self.resolve_product_id(link.target_id) == link.source_id:
                del self._links[link.target_id]
            self._links[link.source_id] = link

    def resolve_product_id(self, product_id: str) -> str:
        while link := self._links.get(product_id):
            product_id = link.target_id
        return product_id

    def resolve_grade_id(self, product_id: str, grade_id: str) -> str:
        """Return `grade_id` of product `product_id` as an id of the canonical product."""
        while link := self._links.get(product_id):
            product_id, grade_id = link.target_id, _substitute_roots(grade_id, link.grade_ids)
        return grade_id

    def resolve_definition(self, product: ProductDefinition) -> ProductDefinition:
        """Return `product` with canonical ids and its own names. Its grades may then overlap."""
        grades = (replace(g, id=self.resolve_grade_id(product.id, g.id)) for g in product.grades)
        return replace(product, id=self.resolve_product_id(product.id), grades=tuple(grades))


def get_model_definition(model: Model) -> ProductDefinition | None:
    """Return the product that `model` was trained on, or None if it carries no ids."""
    if model.product is None:
        return None
    product_id, name, grade_ids = model.product
    try:
        from_builtins(tuple[ProductId, list[GradeId]], (product_id, grade_ids))
    except ValidationError:
        raise make_damage_error("its product section has an invalid id") from None
    grades = tuple(map(Grade, grade_ids, model.grades))
    return ProductDefinition(product_id, name, model.feature_config.diameter_um, grades)


def create_product_id() -> str:
    return secrets.token_hex(6)


def derive_product_id(*attributes: object) -> str:
    """Return a reproducible id for a product that was stored without one."""
    return _hash_text(ascii(attributes))[:12]


def create_grades(names: Iterable[str]) -> tuple[Grade, ...]:
    """Return new grades called `names`, which are also those of a record without ids."""
    grades: list[Grade] = []
    for name in names:
        grades.append(Grade(create_grade_id(name, [grade.id for grade in grades]), name))
    return tuple(grades)


def create_grade_id(name: str, used_ids: Iterable[str] = ()) -> str:
    """Return a root for a new grade called `name` that none of `used_ids` contains."""
    used_roots = {root for grade_id in used_ids for root in get_roots(grade_id)}
    candidates = (_hash_text(f"{attempt} {normalize_name(name)}")[:8] for attempt in count())
    return next(root for root in candidates if root not in used_roots)


def merge_grade_ids(grade_ids: Iterable[str]) -> str:
    """Return the id of the union of `grade_ids`. Merging a split's parts restores its id."""
    return _format_id(term for grade_id in grade_ids for term in _parse_id(grade_id))


def split_grade_id(grade_id: str, part_count: int, seed: str | None = None) -> list[str]:
    """Return `part_count` disjoint ids whose union is `grade_id`, best first."""
    if part_count == 1:
        return [grade_id]
    seed = seed or secrets.token_hex(8)
    tokens = (_hash_text(f"{attempt} {seed}")[:4] for attempt in count())
    token = next(token for token in tokens if f".{token}" not in grade_id)
    better_id, poorer_id = (
        _format_id(_Term(root, sides | {token + side}) for root, sides in _parse_id(grade_id))
        for side in "01"
    )
    return [better_id, *split_grade_id(poorer_id, part_count - 1, seed)]


def has_overlap(first_id: str, second_id: str) -> bool:
    """Return whether a cork can be of both grades."""
    return any(a.overlaps(b) for a in _parse_id(first_id) for b in _parse_id(second_id))


def is_subset(grade_id: str, superset_id: str) -> bool:
    """Return whether every cork of `grade_id` is of `superset_id`."""
    return all(_is_covered(term, _parse_id(superset_id)) for term in _parse_id(grade_id))


def get_roots(grade_id: str) -> set[str]:
    return {term.root for term in _parse_id(grade_id)}


def _is_covered(term: _Term, cover: Iterable[_Term]) -> bool:
    overlapping = [other for other in cover if term.overlaps(other)]
    if not overlapping or any(other.sides <= term.sides for other in overlapping):
        return bool(overlapping)
    side = min(overlapping[0].sides - term.sides)
    halves = (_Term(term.root, term.sides | {half}) for half in (side, _flip_side(side)))
    return all(_is_covered(half, overlapping) for half in halves)


def _substitute_roots(grade_id: str, grade_ids: Mapping[str, str]) -> str:
    return _format_id(
        _Term(target.root, target.sides | term.sides)
        for term in _parse_id(grade_id)
        for target in _parse_id(grade_ids.get(term.root, term.root))
    )


@lru_cache(maxsize=1024)
def _parse_id(grade_id: str) -> tuple[_Term, ...]:
    fields = (term.split(".") for term in grade_id.split("+"))
    return tuple(_Term(root, frozenset(sides)) for root, *sides in fields)


def _format_id(terms: Iterable[_Term]) -> str:
    """Return the id of the union of `terms`, without the splits that make no difference to it."""
    union = set(terms)
    reduced = set()
    for root, sides in union:
        for side in sorted(sides):
            if _is_covered(_Term(root, sides - {side}), union):
                sides -= {side}
        reduced.add(_Term(root, sides))
    minimal = (
        a for a in reduced if not any(a.root == b.root and b.sides < a.sides for b in reduced)
    )
    return "+".join(sorted(".".join([root, *sorted(sides)]) for root, sides in minimal))


def _flip_side(side: str) -> str:
    return side[:-1] + ("1" if side[-1] == "0" else "0")


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
