"""The content of a lot report, independent of its output format."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cork_host.lots.acceptance import (
    UNDECIDED,
    CriterionResult,
    Verdict,
    evaluate_criteria,
    find_sample_problem,
)
from cork_host.lots.comparison import LotComparison, compare_lots
from cork_host.lots.counts import Amendments, LotPieces, LotSummary
from cork_host.lots.gauges import Inspection, has_measured_error
from cork_host.lots.repository import (
    PHOTOS_RIG_NAME,
    LotRepository,
    format_date,
    get_start_date,
    open_repository,
)
from cork_host.training.metrics import Metrics
from cork_host.workspace.lot_state import Lot
from cork_shared.core.message import Message
from cork_shared.events.schema import Event, Piece, ReferenceCheck, TrayRecord, parse_event_id
from cork_shared.events.state import PieceState
from cork_shared.events.store import EncodedImages

STATE_ORIGIN_ADVICE = Message(
    "say whether you are buying this lot as it came, or selling one that the model sorted"
)
USE_MODEL_ADVICE = Message("agree with the other party to use the model's grades")
# A full rig drops the thumbnails of old pieces, so the most typical piece may have none.
_MAX_THUMBNAIL_ATTEMPTS = 200
_MAX_RULED_PIECE_COUNT = 1000


@dataclass(frozen=True)
class LotReport:
    """The report of one lot. Properties are lazy, so the repository must stay open."""

    catalogue: LotRepository
    lot: Lot
    pieces: LotPieces
    against: "LotReport | None" = None

    @property
    def summary(self) -> LotSummary:
        return self.pieces.summary

    @cached_property
    def inspection(self) -> Inspection:
        """The agreed sample is the lot `against`, or else the lot's reference lot."""
        details, reference = self.lot.details, self.catalogue.get_reference_lot(self.lot)
        sample = self.against or (build_report(self.catalogue, reference) if reference else None)
        basis = details.basis or "sorter"
        agreed_sample = (
            Inspection(sample.summary, None, sample.lot.origin, basis) if sample else None
        )
        return Inspection(
            *(self.summary, details.size, self.lot.origin, basis, self.pieces, agreed_sample),
            camera_change_fraction=self._find_camera_change() if basis == "model" else 0,
        )

    def _find_camera_change(self) -> float:
        """Return the largest fraction of changed grades that a camera match of the lot expects."""
        setups = self.summary.counts_by_setup
        check_ids = {setup.reference_check for setup in setups}
        sessions = {parse_event_id(part_id)[0] for part_id in self.lot.part_ids}
        changes = (
            check.expected_changes or 0
            for event, check in self.catalogue.store.list_records(ReferenceCheck)
            if event.id in check_ids or (check.rig == PHOTOS_RIG_NAME and event.boot in sessions)
        )
        return max(changes, default=0)

    @cached_property
    def verdict(self) -> Verdict:
        return evaluate_criteria(self.inspection, self.lot.details.agreed)

    @property
    def findings(self) -> Sequence[CriterionResult]:
        return self.verdict.results

    @property
    def origin_matters(self) -> bool:
        """Whether the origin is unknown, and an undecided term depends on it."""
        undecided = (result for result in self.findings if result.outcome == UNDECIDED)
        return not self.lot.origin and any(result.basis == "sorter" for result in undecided)

    @cached_property
    def comparison(self) -> LotComparison | None:
        return compare_lots(self.pieces, self.against.pieces) if self.against else None

    @cached_property
    def amendments(self) -> Amendments:
        return self.pieces.find_amendments(self.lot.parts)

    @property
    def missing_count(self) -> int:
        """The number of pieces that the rig counted for the lot, but that no log holds."""
        counts = self.pieces.counts_by_part
        return sum(
            max(0, (part.pieces_taken or 0) - counts.get(part.id, (0, 0))[0])
            for part in self.lot.parts
        )

    def find_typical_thumbnails(self) -> dict[str, EncodedImages]:
        """Return the thumbnails of each grade's piece of median porosity, an unbiased choice."""
        thumbnails = {}
        for grade, piece_ids in self.pieces.sort_by_typicality(_MAX_THUMBNAIL_ATTEMPTS).items():
            if heads := next(
                filter(None, map(self.catalogue.store.get_thumbnails, piece_ids)), None
            ):
                thumbnails[grade] = heads
        return thumbnails

    @cached_property
    def rules(self) -> list[Message]:
        """The workshop's rules that the lot's models apply."""
        store, summary = self.catalogue.store, self.summary
        rules = [
            summary.rename_message(setup, rule.describe(list(setup.model.grades)))
            for setup in summary.counts_by_setup
            if setup.model
            for rule in setup.model.build_rules()
        ]
        # A log of format 1 names a rule only as the reason of the pieces that it overruled.
        overruled = defaultdict[str | None, list[PieceState]](list)
        for piece in self.pieces.counted:
            if (
                piece.ruled
                and (model := store.require_setup(piece.setup).model)
                and not model.rules
            ):
                overruled[piece.grade_cap].append(piece)
        for pieces in overruled.values():
            for piece in pieces[:_MAX_RULED_PIECE_COUNT]:
                if isinstance(record := store.get_record(piece.id), Piece):
                    rules.append(
                        summary.rename_message(store.require_setup(piece.setup), record.reason)
                    )
        return sorted(set(filter(None, rules)), key=str)

    @cached_property
    def reference_checks(self) -> dict[str, Event | None]:
        """The last passed check before the lot ended, by rig whose model has references."""
        store, last_ms = self.catalogue.store, self.pieces.time_span.last_ms or 0
        passed = []
        for event, check in store.list_records(ReferenceCheck):
            time_ms, is_trusted = store.correct_time(event.id, event.time_ms, event.clock_trusted)
            if check.passed:
                passed.append((replace(event, time_ms=time_ms, clock_trusted=is_trusted), check))
        by_rig: dict[str, list[Event]] = {}
        for setup in self.summary.counts_by_setup:
            if setup.model and setup.model.references and setup.rig != PHOTOS_RIG_NAME:
                by_rig.setdefault(setup.rig, []).extend(
                    event
                    for event, check in passed
                    if event.id == setup.reference_check
                    or (
                        (check.rig, check.model_id) == (setup.rig, setup.model.model_id)
                        and event.clock_trusted
                        and event.time_ms <= last_ms
                    )
                )
        return {
            rig: max(checks, key=lambda check: (check.clock_trusted, check.time_ms), default=None)
            for rig, checks in sorted(by_rig.items())
        }

    @property
    def photos_matched(self) -> bool:
        """Whether reference corks matched the camera for every part that is from photos."""
        checked = {event.boot for event, _ in self.catalogue.store.list_records(ReferenceCheck)}
        from_photos = [
            p for p in self.lot.parts if self.catalogue.get_rig_name(p) == PHOTOS_RIG_NAME
        ]
        return bool(from_photos) and all(
            parse_event_id(part.id)[0] in checked for part in from_photos
        )

    def iter_warnings(self) -> Iterator[Message]:
        """Yield what the owner should know of the lot. None of it goes on the customer's page."""
        name = self.lot.name or ""
        if any(part.name is None for part in self.lot.parts):
            yield Message(
                "the record that started lot {lot} is damaged, so its first name is lost; "
                "check that this is the lot that you mean",
                lot=name,
            )
        if self.lot.is_open:
            yield Message(
                "lot {lot} was still open at the last pull; pull again once it has ended", lot=name
            )
        stored = self.catalogue.get_lot(self.lot.id)
        if stored and (size := stored.details.size) and size < self.summary.inspected_count:
            yield Message(
                "more pieces were checked than the lot's size of {size:,}, "
                "so that size is not used; correct it",
                size=size,
            )
        if self.missing_count:
            yield Message(
                "{count:,} pieces of the lot are missing; add the other pull folders",
                count=self.missing_count,
            )

    def list_advice(self) -> list[Message]:
        """Return what would decide a lot that is too close to call, the likeliest help first."""
        if self.verdict.outcome != UNDECIDED:
            return []
        undecided = [result for result in self.findings if result.outcome == UNDECIDED]
        is_by_sorter = any(result.basis == "sorter" for result in undecided)
        if is_by_sorter and not all(map(has_measured_error, self.summary.count_models())):
            return [
                Message(
                    "the model's error is unknown, because its samples were graded by a line; "
                    "do a test under Sorters and train again, or grade this lot's pieces by eye"
                ),
                USE_MODEL_ADVICE,
            ]
        unread_count = max(result.unread_count for result in undecided)
        has_sample_term = any(result.clause.kind == "sample" for result in undecided)
        is_helpful = {
            find_sample_problem(self.inspection): has_sample_term,
            Message("give the lot's size, which sets the sampling plan of an AQL"): any(
                result.clause.is_aql and not result.plan for result in undecided
            ),
            STATE_ORIGIN_ADVICE: self.origin_matters,
            USE_MODEL_ADVICE: is_by_sorter,
            Message("grade the whole lot again with one model"): self.verdict.basis == "model"
            and not all(map(self.inspection.has_agreed_model, self.summary.counts_by_setup)),
            Message("settle the unsure pieces"): self.summary.counts.unsure_count > 0,
            Message(
                "photograph again the pieces that were not read or measured: {count:,}",
                count=unread_count,
            ): unread_count > 0,
            Message(
                "measure the model's error more closely, which may not lower it: grade more "
                "samples by eye, train again, and grade the lot again"
            ): is_by_sorter,
        }
        return [advice for advice, helps in is_helpful.items() if advice and helps]

    def list_trays(self) -> list[dict[str, Any]]:
        """Return the id, the name and the piece count of each tray that still counts."""
        trays = []
        counts = Counter((p.tray, p.lot) for p in self.pieces.counted if p.tray)
        for (tray_id, part_id), count in counts.items():
            record = self.catalogue.store.get_record(tray_id)
            name = record.name if isinstance(record, TrayRecord) else None
            trays.append({"id": tray_id, "name": name, "part": part_id, "pieces": count})
        return trays

    def summary_to_json(self) -> dict[str, Any]:
        """Return the lot's row in the list of lots."""
        lot = self.lot
        return self.summary.counts_to_json() | {
            "lot": lot.name,
            "lot_id": lot.id,
            "date": format_date(self.pieces.time_span.first_ms),
            "products": self.summary.list_products(),
            "rigs": sorted({setup.rig for setup in self.summary.counts_by_setup}),
            "party": lot.details.party or None,
            "party_is": lot.details.party_is if lot.details.party else None,
            "origin": lot.origin or "unknown",
            "verdict": self.verdict.outcome,
            "basis": self.verdict.basis,
            "worth_per_thousand": self.summary.compute_worth(self.catalogue.price_changes),
            "open": lot.is_open,
        }

    def to_json(self) -> dict[str, Any]:
        summary = self.summary
        prices, sample = self.catalogue.price_changes, self.inspection.agreed_sample
        defect_counts, inspected_count = self.pieces.count_defects()
        fields = self.summary_to_json() | self._summarize_measurements()
        fields |= {
            "lot_size": self.lot.details.size,
            "pieces_needed": self.verdict.pieces_needed,
            "rejections": summary.count_rejections(),
            "defects": defect_counts,
            "defects_inspected": inspected_count,
            "worth_range": summary.compute_worth_range(prices, self.lot.details.size),
            "price_paid": self.lot.details.price_paid,
            "sample_worth": sample.summary.compute_worth(prices) if sample else None,
            "corrected": summary.counts.corrected_count,
            "settled": summary.counts.resolved_count,
            "correction_rate": summary.counts.corrected_count
            / max(1, summary.counts.count(lambda key: key.status == "graded")),
            "terms": [result.to_json() for result in self.findings],
            "models": [
                {"model_id": model.model_id, "method": model.method, "graded": count}
                | Metrics.from_confusion(model.confusion).to_json()
                for model, count in summary.count_models().items()
            ],
            "rules": list(map(str, self.rules)),
            "reference_checks": [
                {"rig": rig, "passed": bool(check), "date": _format_check_date(check)}
                for rig, check in self.reference_checks.items()
            ],
            "photos_matched": self.photos_matched,
            "damaged": len(self.catalogue.store.list_damaged_ids()),
            "missing": self.missing_count,
            "amended": self.amendments.piece_count,
            "amended_on": format_date(self.amendments.last_ms),
            "starts": sum(part.id in self.pieces.counts_by_part for part in self.lot.parts),
        }
        if self.against and self.comparison:
            fields["against"] = {
                "lot": self.against.lot.name
            } | self.against.summary.counts_to_json()
            fields["comparison"] = self.comparison.difference
            fields["compared_by"] = self.comparison.basis
        return fields

    def parts_to_json(self) -> list[dict[str, Any]]:
        """Return the parts, numbered as `cork report --part` takes them."""
        counts = self.pieces.counts_by_part
        return [
            {
                "part": number,
                "id": part.id,
                "date": get_start_date(part),
                "rig": self.catalogue.get_rig_name(part),
                "product": self._get_product_name(part.id) or part.product,
                "pieces": counts.get(part.id, (0, 0))[1],
            }
            for number, part in enumerate(self.lot.parts, 1)
        ]

    def _get_product_name(self, part_id: str) -> str | None:
        store = self.catalogue.store
        piece = store.get_first_piece(part_id)
        return self.summary.get_product_name(store.require_setup(piece.setup)) if piece else None

    def _summarize_measurements(self) -> dict[str, Any]:
        pieces = self.pieces.counted
        diameters: dict[int, list[float]] = defaultdict(list)
        for piece in pieces:
            if piece.diameter_um is not None:
                nominal_um = self.catalogue.store.require_setup(piece.setup).diameter_um
                diameters[nominal_um].append(piece.diameter_um / 1000)
        return {
            "porosity": _compute_statistics(self.pieces.list_porosities()),
            "diameter": {
                f"{um / 1000:g}": _compute_statistics(diameters[um]) for um in sorted(diameters)
            },
            "ovality": _compute_statistics(
                [p.ovality_um / 1000 for p in pieces if p.ovality_um is not None]
            ),
        }


def build_report(repository: LotRepository, lot: Lot, against: Lot | None = None) -> LotReport:
    against_report = build_report(repository, against) if against else None
    pieces = repository.get_pieces(lot)
    if lot.details.size and lot.details.size < pieces.summary.inspected_count:
        # The lot has grown since its size was noted.
        lot = lot.with_details(size=None)
    return LotReport(repository, lot, pieces, against_report)


def get_lot_status(root: Path, lot_key: str) -> dict[str, Any]:
    """Return a lot's running mix and verdict, with `next_step` as a `Message` or None."""
    with open_repository([root]) as repository:
        report = build_report(repository, repository.find_lot(lot_key))
        return report.summary_to_json() | {
            "terms": [result.to_json() for result in report.findings],
            "pieces_needed": report.verdict.pieces_needed,
            "next_step": report.verdict.next_step,
        }


def _format_check_date(check: Event | None) -> str | None:
    return format_date(check.time_ms if check and check.clock_trusted else None)


def _compute_statistics(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    ordered = np.sort(values)
    statistics = {
        "mean": ordered.mean(),
        "sd": ordered.std(),
        "min": ordered[0],
        "max": ordered[-1],
    }
    return {name: round(float(value), 3) for name, value in statistics.items()}
