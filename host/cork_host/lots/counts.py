"""A lot's counts and pieces, in the grades of their time and by their current names."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import Any, Literal, NamedTuple

from cork_host.lots.defect_examples import group_by_defect, select_examples
from cork_host.workspace.lot_state import LotPart, LotState
from cork_host.workspace.product_catalog import ProductCatalog
from cork_host.workspace.store import WorkspaceStore
from cork_shared.core.message import Message
from cork_shared.defect_types import DEFECT_TYPES
from cork_shared.events.schema import (
    AcceptanceCriterion,
    GradePrice,
    ModelRecord,
    PriceChange,
    Setup,
)
from cork_shared.events.state import (
    CountKey,
    LotCounts,
    PieceState,
    fold_piece_edits,
    get_final_grade,
)
from cork_shared.events.store import COUNTED_CONDITION
from cork_shared.products import Grade, ProductDefinition, has_overlap, is_subset, merge_grade_ids
from cork_shared.util.names import find_grade, normalize_name


class LotSummary:
    """Grades of one product that overlap within the lot are counted together, as one grade."""

    def __init__(
        self,
        counts_by_setup: dict[Setup, Counter[CountKey]],
        catalog: ProductCatalog | None = None,
        repeat_count: int = 0,
    ) -> None:
        # The setup with the most pieces first, whatever the order of the logs.
        self.counts_by_setup = dict(
            sorted(counts_by_setup.items(), key=lambda item: (-item[1].total(), repr(item[0])))
        )
        self.counts = LotCounts(sum(counts_by_setup.values(), Counter()), repeat_count)
        self.catalog = catalog or ProductCatalog((), ())
        # With canonical ids, and the names of their time.
        self.definitions = {
            setup: self.catalog.links.resolve_definition(setup.definition)
            for setup in self.counts_by_setup
        }

    @property
    def piece_count(self) -> int:
        return self.counts.piece_count

    @property
    def inspected_count(self) -> int:
        """The piece count without refused pieces, which may have been shown again."""
        return self.piece_count - self.counts.refused_count

    def get_product_name(self, setup: Setup) -> str:
        current = self.catalog.get_current(setup.definition.id)
        return current.name if current and current.name else setup.product

    def get_grade_name(self, setup: Setup, recorded_name: str) -> str:
        """Return the name that the lot shows for a grade of `setup`."""
        grade = self.scales.get(setup, {}).get(recorded_name)
        return grade.name if grade else recorded_name

    def rename_message(self, setup: Setup, message: Message | None) -> Message | None:
        """Return `message` with today's name for the grade that it names, if any."""
        if message is None or "grade" not in message.values:
            return message
        renamed, name = copy(message), self.get_grade_name(setup, str(message.values["grade"]))
        renamed.values = message.values | {"grade": name}
        return renamed

    @cached_property
    def scales(self) -> dict[Setup, dict[str, Grade]]:
        """The grade of the lot that each recorded name counts under."""
        by_product: dict[str, list[Grade]] = {}
        for product in self.definitions.values():
            by_product.setdefault(product.id, []).extend(product.grades)
        combined = {
            product_id: _combine_grades(grades, self.catalog.get_current(product_id))
            for product_id, grades in by_product.items()
        }
        return {
            setup: {
                grade.name: next(g for g in combined[product.id] if has_overlap(g.id, grade.id))
                for grade in product.grades
            }
            for setup, product in self.definitions.items()
        }

    def list_products(self) -> list[str]:
        return list(dict.fromkeys(map(self.get_product_name, self.counts_by_setup)))

    def count_grades(self, include_unsure: bool = False) -> dict[str, int]:
        """Return counts, best grade first. Another product's grades follow their better neighbor.

        `include_unsure` counts each unsure piece under its predicted grade.
        """
        names: list[str] = []
        counts: Counter[str] = Counter()
        for setup, key_counts in self.counts_by_setup.items():
            recorded = (
                *setup.grades,
                *sorted({key.final_grade or "" for key in key_counts} - {""}),
            )
            setup_names = [self.get_grade_name(setup, name) for name in recorded]
            is_unrelated = set(map(normalize_name, setup_names)).isdisjoint(
                map(normalize_name, names)
            )
            index = len(names) if is_unrelated else 0
            for name in setup_names:
                if normalize_name(name) in (keys := list(map(normalize_name, names))):
                    index = keys.index(normalize_name(name)) + 1
                else:
                    names.insert(index, name)
                    index += 1
            for key, piece_count in key_counts.items():
                if grade := key.final_grade or (include_unsure and not key.rejection and key.grade):
                    counts[normalize_name(self.get_grade_name(setup, grade))] += piece_count
        return {name: counts[normalize_name(name)] for name in names}

    def count_models(self) -> Counter[ModelRecord]:
        models: Counter[ModelRecord] = Counter()
        for setup, key_counts in self.counts_by_setup.items():
            if setup.model:
                models[setup.model] += key_counts.total()
        return models

    def count_rejections(self) -> dict[str, int]:
        reasons = {key.rejection for key in self.counts.by_key if key.rejection}
        by_key = self.counts.by_key.items()
        return {r: sum(n for key, n in by_key if key.rejection == r) for r in sorted(reasons)}

    def counts_to_json(self) -> dict[str, Any]:
        return {
            "pieces": self.piece_count,
            "grades": self.count_grades(),
            "unsure": self.counts.unsure_count,
            "refused": self.counts.refused_count,
            "rejected": self.counts.rejected_count,
            "seen_before": self.counts.repeat_count,
        }

    def bind_criterion(self, criterion: AcceptanceCriterion) -> AcceptanceCriterion:
        """Return `criterion` with the ids of the lot's grade that it names."""
        for setup, scale in self.scales.items():
            for grade in scale.values():
                if normalize_name(grade.name) == normalize_name(criterion.grade):
                    return replace(
                        criterion, product_id=self.definitions[setup].id, grade_id=grade.id
                    )
        return replace(criterion, product_id=None, grade_id=None)

    def resolve_criterion(self, criterion: AcceptanceCriterion) -> AcceptanceCriterion:
        """Return `criterion` with canonical ids, and today's name for its grade."""
        if not (criterion.product_id and criterion.grade_id):
            return criterion
        product_id = self.catalog.links.resolve_product_id(criterion.product_id)
        grade_id = self.catalog.links.resolve_grade_id(criterion.product_id, criterion.grade_id)
        current = self.catalog.get_current(product_id)
        grades = current.grades if current else ()
        name = next((grade.name for grade in grades if grade.id == grade_id), criterion.grade)
        return replace(criterion, grade=name, product_id=product_id, grade_id=grade_id)

    def find_criterion_grade_id(self, setup: Setup, criterion: AcceptanceCriterion) -> str | None:
        """Return the id, among the grades of `setup`, of the grade that `criterion` names."""
        if criterion.product_id == self.definitions[setup].id:
            return criterion.grade_id
        grades = list(dict.fromkeys(self.scales[setup].values()))
        index = find_grade(criterion.grade, [grade.name for grade in grades])
        return None if index is None else grades[index].id

    def has_own_prices(self, setup: Setup, changes: Sequence[PriceChange]) -> bool:
        """Return whether any price was stated under the id of the product of `setup`."""
        stated_ids = {price.product_id for change in changes for price in change.prices}
        return self.definitions[setup].id in map(self.catalog.links.resolve_product_id, stated_ids)

    def find_price(
        self, setup: Setup, recorded_name: str, changes: Sequence[PriceChange]
    ) -> float | None:
        """Return the latest price that was stated for all of a grade of `setup`."""
        product, links = self.definitions[setup], self.catalog.links
        if (grade := product.get_grade(recorded_name)) is None:
            return None
        own_id = setup.definition.id
        prices: list[GradePrice] = [
            price
            for change in reversed(changes)
            for price in sorted(change.prices, key=lambda price: price.product_id != own_id)
        ]
        if own_prices := [
            p for p in prices if links.resolve_product_id(p.product_id) == product.id
        ]:
            candidates = (
                p
                for p in own_prices
                if is_subset(grade.id, links.resolve_grade_id(p.product_id, p.grade_id))
            )
        else:
            names = self.get_product_name(setup), self.get_grade_name(setup, recorded_name)
            candidates = (p for p in prices if (p.product, p.grade) == names)
        return next((price.price for price in candidates), None)

    def compute_worth(self, changes: Sequence[PriceChange]) -> float | None:
        """Return the mean price of the pieces that were not refused, or None if one has none."""
        counts = self._count_by_price(changes)
        return sum(price * n for price, n in counts.items()) / counts.total() if counts else None

    def compute_worth_range(
        self, changes: Sequence[PriceChange], lot_size: int | None
    ) -> tuple[float, float] | None:
        """Return the 95% interval of the lot's mean price, by the grades as they were counted.

        A piece that is refused, or unlike the samples, may be worth from nothing to the best price.
        """
        if self.compute_worth(changes) is None:
            return None
        counts, total = self._count_by_price(changes, skip_unreliable=True), self.piece_count
        scales = ((setup, name) for setup in self.counts_by_setup for name in setup.grades)
        prices = [p for scale in scales if (p := self.find_price(*scale, changes)) is not None]
        best = max(prices, default=0)
        if not counts:
            return 0, best
        mean = sum(price * n for price, n in counts.items()) / counts.total()
        # One more piece at each extreme keeps a small or uniform sample from looking exact.
        spread = counts + Counter([min(prices, default=0), best])
        variance = sum(n * (price - mean) ** 2 for price, n in spread.items()) / spread.total()
        unsampled = max(0, 1 - total / lot_size) if lot_size else 1
        margin, read = 1.96 * sqrt(variance * unsampled / counts.total()), counts.total() / total
        return read * max(0, mean - margin), min(best, read * (mean + margin) + (1 - read) * best)

    def _count_by_price(
        self, changes: Sequence[PriceChange], skip_unreliable: bool = False
    ) -> Counter[float]:
        """Return no counts if a piece's grade has no price. A rejected piece is worth nothing."""
        counts: Counter[float] = Counter()
        for setup, key_counts in self.counts_by_setup.items():
            prices = {name: self.find_price(setup, name, changes) for name in setup.grades}
            for key, piece_count in key_counts.items():
                if key.rejection:
                    counts[0] += piece_count
                elif skip_unreliable and not (key.final_grade or is_like_tested_pieces(key)):
                    continue
                elif grade := key.final_grade or key.grade:
                    if (price := prices.get(grade)) is None:
                        return Counter()
                    counts[price] += piece_count
        return counts


def is_like_tested_pieces(key: CountKey) -> bool:
    """Return whether the model's measured error says anything of such a piece."""
    return key.status == "graded" or (key.status == "unsure" and key.abstain_kind == "close")


def _combine_grades(recorded: Sequence[Grade], current: ProductDefinition | None) -> list[Grade]:
    """Return disjoint grades with distinct names that cover `recorded`."""
    groups: list[list[Grade]] = []
    for grade in dict.fromkeys(recorded):
        overlapping = [g for g in groups if any(has_overlap(grade.id, other.id) for other in g)]
        groups = [group for group in groups if group not in overlapping]
        groups.append([*(other for group in overlapping for other in group), grade])
    current_names = {grade.id: grade.name for grade in current.grades} if current else {}
    by_id = {merge_grade_ids(grade.id for grade in group): group for group in groups}
    grades: list[Grade] = []
    # A grade that was merged or split since keeps its old name, unless another has taken that.
    for grade_id in sorted(by_id, key=lambda grade_id: grade_id not in current_names):
        exact_names = [grade.name for grade in by_id[grade_id] if grade.id == grade_id][:1]
        old_name = " + ".join(exact_names or dict.fromkeys(g.name for g in by_id[grade_id]))
        name = current_names.get(grade_id, old_name)
        used_keys = {normalize_name(grade.name) for grade in grades}
        candidates = (f"{name} ({number})" if number > 1 else name for number in itertools.count(1))
        grades.append(
            Grade(grade_id, next(c for c in candidates if normalize_name(c) not in used_keys))
        )
    return grades


PieceOrder = Literal["grade", "worst", "unsure"]

# The verdict takes this many pieces that were checked singly as one tray.
_SINGLES_PER_BATCH = 100


@dataclass(frozen=True)
class PieceGroup:
    status: Literal["graded", "unsure", "refused", "rejected"]
    # None unless `status` is "graded".
    grade: str | None
    pieces: list[PieceState]


class TimeSpan(NamedTuple):
    """The time range of the pieces that have a trusted timestamp."""

    first_ms: int | None
    last_ms: int | None
    piece_count: int


class Amendments(NamedTuple):
    # The number of pieces whose state differs from that at the end of the lot.
    piece_count: int
    # None if the rig's clock was not set.
    last_ms: int | None


class LotPieces:
    """The pieces of some lot parts. Queries are lazy, so the store must stay open."""

    def __init__(
        self,
        store: WorkspaceStore,
        catalog: ProductCatalog | None,
        part_ids: Collection[str],
        is_complement: bool = False,
    ) -> None:
        """Select the pieces of `part_ids`, or with `is_complement` all the others."""
        self._part_indices: dict[str | None, int] = {id_: n for n, id_ in enumerate(part_ids)}
        self.store, self._catalog, self._part_ids = store, catalog, json.dumps(list(part_ids))
        operator = "IS NULL OR lot NOT IN" if is_complement else "IN"
        self._where = f"(lot {operator} (SELECT value FROM json_each(?)))"

    @cached_property
    def summary(self) -> LotSummary:
        key_counts: dict[Setup, Counter[CountKey]] = defaultdict(Counter)
        counts = self.store.count_pieces(self._where, self._part_ids)
        for key, count in counts.by_key.items():
            key_counts[self.store.require_setup(key.setup)][key] = count
        return LotSummary(key_counts, self._catalog, counts.repeat_count)

    @cached_property
    def repeat_ids(self) -> list[str]:
        """The pieces that do not count, because another reading of the same cork does."""
        return self.store.list_repeat_ids(self._where, self._part_ids)

    @cached_property
    def counted(self) -> list[PieceState]:
        where = f"{self._where} AND {COUNTED_CONDITION}"
        return self.store.select_pieces(where, self._part_ids, json.dumps(self.repeat_ids))

    @cached_property
    def batches(self) -> list[list[PieceState]]:
        """The counted pieces in the order of their checking, divided at the end of each tray."""
        ordered = sorted(self.counted, key=lambda p: (self._part_indices.get(p.lot, 0), p.position))
        batches = []
        for (_, tray), group in itertools.groupby(ordered, lambda piece: (piece.lot, piece.tray)):
            pieces = list(group)
            size = len(pieces) if tray else _SINGLES_PER_BATCH
            batches += [pieces[start : start + size] for start in range(0, len(pieces), size)]
        return batches

    def count_defects(self) -> tuple[dict[str, int], int]:
        """Return the number of pieces with each type of defect, and the number inspected."""
        inspected = [piece.defects.split() for piece in self.counted if piece.defects is not None]
        counts = Counter(itertools.chain.from_iterable(inspected))
        return {name: counts[name] for name in DEFECT_TYPES if inspected}, len(inspected)

    @cached_property
    def counts_by_part(self) -> dict[str, tuple[int, int]]:
        """The numbers of stored and of counted pieces, by part id."""
        columns = f"lot, count(*), sum({COUNTED_CONDITION})"
        query = f"SELECT {columns} FROM pieces WHERE {self._where} GROUP BY lot"
        rows = self.store.database.execute(query, (json.dumps(self.repeat_ids), self._part_ids))
        return {part_id: (stored, counted) for part_id, stored, counted in rows}

    @cached_property
    def time_span(self) -> TimeSpan:
        times, piece_count = [], 0
        for piece_id, is_trusted, first_ms, last_ms, count in self.store.database.execute(
            "SELECT id, clock_trusted, min(time_ms), max(time_ms), count(*) FROM pieces"
            f" WHERE {self._where} AND {COUNTED_CONDITION}"
            " GROUP BY substr(id, 1, 12), clock_trusted",
            (self._part_ids, json.dumps(self.repeat_ids)),
        ).fetchall():
            shift_ms, is_known = self.store.correct_time(piece_id, 0, is_trusted)
            if is_known:
                times += [first_ms + shift_ms, last_ms + shift_ms]
                piece_count += count
        return TimeSpan(min(times, default=None), max(times, default=None), piece_count)

    @cached_property
    def _grade_names(self) -> dict[tuple[str, str | None], str]:
        return {
            (key.setup, name): self.summary.get_grade_name(setup, name)
            for setup, key_counts in self.summary.counts_by_setup.items()
            for key in key_counts
            for name in (key.grade, key.correction)
            if name
        }

    def get_grade_name(self, piece: PieceState, recorded_name: str | None) -> str | None:
        """Return the name that the lot shows for the grade or the correction of `piece`."""
        return self._grade_names.get((piece.setup, recorded_name))

    def list_porosities(self) -> list[float]:
        return [piece.porosity for piece in self.counted if piece.porosity is not None]

    def group_by_grade(self) -> dict[str, list[PieceState]]:
        """Return the pieces of each grade, best grade first and lowest porosity first."""
        groups: dict[str, list[PieceState]] = {name: [] for name in self.summary.count_grades()}
        by_name_key = {normalize_name(name): pieces for name, pieces in groups.items()}
        by_recorded = {
            key: by_name_key.get(normalize_name(n), []) for key, n in self._grade_names.items()
        }
        for piece in self.counted:
            if (grade := piece.final_grade) and not piece.rejection:
                by_recorded[piece.setup, grade].append(piece)
        for pieces in groups.values():
            pieces.sort(key=lambda piece: (piece.porosity or 0, piece.id))
        return groups

    def sort_by_typicality(self, max_count: int) -> dict[str, list[str]]:
        """Return up to `max_count` piece ids of each grade, from the median porosity outward."""
        typical = {}
        for grade, pieces in self.group_by_grade().items():
            middle = len(pieces) // 2
            indices = range(max(0, middle - max_count), min(len(pieces), middle + max_count))
            nearest = sorted((abs(index - middle), index) for index in indices)[:max_count]
            typical[grade] = [pieces[index].id for _, index in nearest]
        return typical

    def list_sections(self, order: PieceOrder) -> list[PieceGroup]:
        """Return the non-empty groups in `order`. Unsure pieces go least confident first."""
        undecided = [p for p in self.counted if not (p.correction or p.rejection)]
        unsure = [p for p in undecided if p.status == "unsure"]
        sections = [PieceGroup("unsure", None, sorted(unsure, key=lambda p: p.confidence or 0))]
        if order != "unsure":
            step = -1 if order == "worst" else 1
            graded = [PieceGroup("graded", g, p[::step]) for g, p in self.group_by_grade().items()]
            refused = [p for p in undecided if p.status == "refused"]
            sections.append(PieceGroup("rejected", None, [p for p in self.counted if p.rejection]))
            sections = [*graded[::step], *sections, PieceGroup("refused", None, refused)]
        return [section for section in sections if section.pieces]

    def find_amendments(self, parts: Sequence[LotPart]) -> Amendments:
        """Compare each piece with its state at the end of its part. The owner's edits are later."""
        times = []
        for part in (part for part in parts if part.end_seq is not None):
            for piece in self.store.select_pieces(
                "lot = ? AND status != 'taught' AND EXISTS (SELECT 1 FROM piece_edits CROSS JOIN"
                " events USING (position) WHERE piece_id = pieces.id"
                " AND (seq > ? OR json_extract(body, '$.by_owner')))",
                part.id,
                part.end_seq,
            ):
                edits = self.store.list_piece_edits(piece.id)
                early_edits = [
                    e for e in edits if e.seq < (part.end_seq or 0) and not e.body.get("by_owner")
                ]
                end_state = fold_piece_edits(
                    (event.id, event.decode_record()) for event in early_edits
                )
                old_grade = get_final_grade(piece.status, piece.grade, end_state.correction)
                if (end_state.undone, end_state.rejection) != (
                    piece.undone,
                    piece.rejection,
                ) or not (end_state.undone or old_grade == piece.final_grade):
                    last_edit = [event for event in edits if event not in early_edits][-1]
                    time = self.store.correct_time(
                        last_edit.id, last_edit.time_ms, last_edit.clock_trusted
                    )
                    times.append(time[0] if time[1] else None)
        return Amendments(len(times), max(filter(None, times), default=None))


def list_typical_piece_ids(store: WorkspaceStore, first_seq: int, max_count: int) -> list[str]:
    """Return the pieces that the report of each part open after `first_seq` would show.

    They are up to `max_count` typical pieces per grade, and the examples of each defect.
    """
    piece_ids: list[str] = []
    for part in LotState(store).parts.values():
        if part.end_seq is None or part.end_seq > first_seq:
            pieces = LotPieces(store, None, [part.id])
            for typical_ids in pieces.sort_by_typicality(max_count).values():
                piece_ids += typical_ids
            for defect_type, ids in group_by_defect(pieces.counted).items():
                piece_ids += (head.piece_id for head in select_examples(store, ids, defect_type))
    return list(dict.fromkeys(piece_ids))
