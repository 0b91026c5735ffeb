"""The owner's changes to lots. Each is one undoable transaction, and returns its label.

A `lot_key` is a lot's id or its name.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from cork_host.journal import Transaction
from cork_host.lots.acceptance import count_checked_pieces
from cork_host.lots.counts import LotSummary
from cork_host.lots.criteria import find_criterion_problem
from cork_host.lots.repository import ALL_PIECES, LotRepository, edit_repository, parse_lot_name
from cork_host.util.progress import Progress
from cork_host.workspace.lot_repeats import link_joined_lots
from cork_host.workspace.lot_state import Lot, LotDetails
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.defect_types import RejectionReason
from cork_shared.events.schema import (
    Correction,
    GradePrice,
    LotEdit,
    LotJoin,
    LotSeparation,
    PartMove,
    PriceChange,
    Record,
    Rejection,
    Revert,
    Undo,
)
from cork_shared.events.state import PieceState
from cork_shared.util.names import normalize_name
from cork_shared.util.typed_json import from_builtins

_CONFLICT_MESSAGE = Message("another change was made meanwhile; look again, and then choose")


def rename_lot(root: Path, lot_key: str, new_name: str) -> Message:
    new_name = parse_lot_name(new_name)
    with edit_repository(root, _CONFLICT_MESSAGE) as (repository, transaction):
        lot = repository.find_lot(lot_key)
        name = str(lot.name)
        if normalize_name(new_name) != normalize_name(name):
            repository.require_unused_name(new_name)
        transaction.label = Message(
            "Renamed lot {lot} to {name}", id="lot.renamed", lot=name, name=new_name
        )
        if new_name != name:
            transaction.append_events(repository.store, [LotEdit((str(lot.id),), name=new_name)])
    return transaction.label


def join_lots(root: Path, lot_key: str, other_key: str) -> Message:
    """Make lot `other_key` a member of lot `lot_key`, whose details take precedence."""
    with edit_repository(root, _CONFLICT_MESSAGE) as (repository, transaction):
        lot, other_lot = repository.find_lot(lot_key), repository.find_lot(other_key)
        if lot is other_lot:
            raise InputRejectedError(_CONFLICT_MESSAGE)
        transaction.label = Message(
            "Joined lot {name} to lot {lot}",
            id="lot.joined",
            lot=str(lot.name),
            name=str(other_lot.name),
        )
        if repeat_count := link_joined_lots(repository.store, lot, other_lot):
            transaction.label = Message(
                "Joined lot {name} to lot {lot}; corks that were in both count once: {count:,}",
                id="lot.joined_with_repeats",
                lot=str(lot.name),
                name=str(other_lot.name),
                count=repeat_count,
            )
        transaction.append_events(repository.store, [LotJoin(str(lot.id), str(other_lot.id))])
    return transaction.label


def get_joined_member_id(lot: Lot, part_id: str) -> str | None:
    """Return the joined lot that separating part `part_id` gives back, if `lot` has several."""
    member_ids = {part.id: part.member_id for part in lot.parts}
    return member_ids[part_id] if len(set(member_ids.values())) > 1 else None


def separate_part(root: Path, lot_key: str, part_id: str, new_name: str | None = None) -> Message:
    """Give back the joined lot that holds part `part_id`, or else make that part a lot."""
    with edit_repository(root, _CONFLICT_MESSAGE) as (repository, transaction):
        lot = repository.find_lot(lot_key)
        if len(lot.parts) < 2 or part_id not in lot.part_ids:
            raise InputRejectedError(_CONFLICT_MESSAGE)
        member_id = get_joined_member_id(lot, part_id)
        own_name = lot.members[member_id or repository.parts[part_id].member_id]
        name = own_name if new_name is None else parse_lot_name(new_name)
        if normalize_name(name) != normalize_name(own_name):
            repository.require_unused_name(name)
        records: list[Record]
        if member_id:
            records = [LotSeparation(member_id)]
            records += [LotEdit((member_id,), name=name)] if name != own_name else []
        else:
            # The rest of the lot keeps its id, even if its first part leaves.
            is_id_used = any(part.member_id == part_id for part in repository.parts.values())
            records = [PartMove(part_id, None if is_id_used else part_id, name)]
        transaction.label = Message(
            "Parted lot {name} from lot {lot}", id="lot.separated", lot=str(lot.name), name=name
        )
        transaction.append_events(repository.store, records)
    return transaction.label


def change_details(root: Path, lot_key: str, changes: Mapping[str, Any]) -> Message:
    """Set the fields of `LotDetails` in `changes`. Concurrent edits of other fields are kept."""
    with edit_repository(root, _CONFLICT_MESSAGE) as (repository, transaction):
        lot = repository.find_lot(lot_key)
        stated = {f.name: changes[f.name] for f in fields(LotDetails) if f.name in changes}
        if stated.keys() & {"party", "party_is"}:
            # Stated together, so that a joined lot never shows one's party in the other's role.
            stated = {"party": lot.details.party, "party_is": lot.details.party_is} | stated
        if reference_key := stated.get("reference_lot"):
            stated["reference_lot"] = repository.find_lot(str(reference_key)).id
        edit = from_builtins(LotEdit, stated | {"lots": list(lot.members), "parts": lot.part_ids})
        summary = repository.get_pieces(lot).summary
        count_checked_pieces(summary, edit.size or None)
        if edit.agreed:
            for criterion in edit.agreed:
                if problem := find_criterion_problem(criterion, list(summary.count_grades())):
                    raise InputRejectedError(problem)
            edit = replace(edit, agreed=tuple(map(summary.bind_criterion, edit.agreed)))
        transaction.label = Message(
            "Changed the details of lot {lot}", id="lot.details_changed", lot=str(lot.name)
        )
        transaction.append_events(repository.store, [edit] if stated else [])
    return transaction.label


def apply_initial_details(
    root: Path, lot_id: str, details: Mapping[str, Any], progress: Progress
) -> None:
    """Set the `details` of a lot that was just graded, leaving out terms or a size that misfit."""
    for omitted in (), ("size",), ("agreed",), ("size", "agreed", "reference_lot"):
        try:
            change_details(root, lot_id, {k: v for k, v in details.items() if k not in omitted})
        except InputRejectedError as error:
            if not omitted:
                progress.warn(error)
        else:
            return


def resolve_pieces(
    root: Path,
    piece_ids: Sequence[str],
    grade: str,
    add_steps: Callable[[LotRepository, Transaction], None] = lambda *_: None,
) -> Message:
    """Give the pieces the grade that their lot shows as `grade`. `add_steps` extends the change."""
    label = Message(
        "Pieces graded as {grade}: {count:,}",
        id="lot.pieces_settled",
        grade=grade,
        count=len(piece_ids),
    )
    with edit_repository(root, label) as (repository, transaction):
        corrections: list[Record] = []
        for piece, summary in iter_pieces_with_summary(repository, piece_ids):
            if piece.undone or piece.status == "refused":
                raise InputRejectedError(
                    Message("a refused or undone piece takes no grade; show it again")
                )
            setup = repository.store.require_setup(piece.setup)
            names = [name for name in setup.grades if summary.get_grade_name(setup, name) == grade]
            if not names:
                raise InputRejectedError(
                    Message("this piece's product has no grade {grade}", grade=grade)
                )
            name = piece.grade if piece.grade and piece.grade in names else names[0]
            if piece.rejection:
                corrections.append(Rejection(piece.id, None, by_owner=True))
            corrections.append(Correction(piece.id, name, sampled=False, by_owner=True))
        transaction.append_events(repository.store, corrections)
        add_steps(repository, transaction)
    return label


def reject_pieces(root: Path, piece_ids: Sequence[str], reason: RejectionReason | None) -> Message:
    """Reject the pieces for their body, or accept them again if `reason` is None."""
    count = len(piece_ids)
    label = Message("Pieces rejected: {count:,}", id="lot.pieces_rejected", count=count)
    if reason is None:
        label = Message("Pieces accepted again: {count:,}", id="lot.pieces_accepted", count=count)
    with edit_repository(root, label) as (repository, transaction):
        pieces = [piece for piece, _ in iter_pieces_with_summary(repository, piece_ids)]
        rejections = [Rejection(piece.id, reason, by_owner=True) for piece in pieces]
        transaction.append_events(repository.store, rejections)
    return label


def iter_pieces_with_summary(
    repository: LotRepository, piece_ids: Sequence[str]
) -> Iterator[tuple[PieceState, LotSummary]]:
    """Yield each piece with the summary of its lot, which names its grades."""
    summaries: dict[str | None, LotSummary] = {}
    for piece_id in dict.fromkeys(piece_ids):
        if (piece := repository.store.get_piece(piece_id)) is None:
            raise InputRejectedError(_CONFLICT_MESSAGE)
        lot = repository.get_lot_of_part(piece.lot) or ALL_PIECES
        if lot.id not in summaries:
            summaries[lot.id] = repository.get_pieces(lot).summary
        yield piece, summaries[lot.id]


def set_prices(
    root: Path, prices: Mapping[str, Mapping[str, float | None]], lot_key: str | None = None
) -> Message:
    """Set `prices`, keyed by product and grade name as lot `lot_key` or all lots show them.

    None removes a price. Prices that are not in `prices` are kept.
    """
    label = Message("Changed the prices", id="lot.prices_changed")
    with edit_repository(root, label) as (repository, transaction):
        summary = repository.get_pieces(
            repository.find_lot(lot_key) if lot_key else ALL_PIECES
        ).summary
        stated: dict[GradePrice, None] = {}
        for setup, scale in summary.scales.items():
            product_id, product = summary.definitions[setup].id, summary.get_product_name(setup)
            changed = prices.get(product, {})
            # All of a product's prices are stated, since some may have been found by name only.
            for recorded_name, grade in scale.items() if changed else ():
                old_price = summary.find_price(setup, recorded_name, repository.price_changes)
                if grade.name in changed or not summary.has_own_prices(
                    setup, repository.price_changes
                ):
                    price = changed.get(grade.name, old_price)
                    stated[GradePrice(product_id, grade.id, product, grade.name, price)] = None
        transaction.append_events(repository.store, [PriceChange(tuple(stated))] if stated else [])
    return label


def remove_lot(root: Path, lot_key: str, part_id: str | None = None) -> Message:
    """Stop counting a lot, or only its part `part_id`. The events and the samples stay."""
    with edit_repository(root, _CONFLICT_MESSAGE) as (repository, transaction):
        lot = repository.find_lot(lot_key)
        name = str(lot.name)
        if part_id is None:
            transaction.label = Message("Removed lot {lot}", id="lot.removed", lot=name)
        elif part_id in lot.part_ids:
            transaction.label = Message(
                "Removed a part of lot {lot}", id="lot.part_removed", lot=name
            )
        else:
            raise InputRejectedError(_CONFLICT_MESSAGE)
        part_ids = [part_id] if part_id else lot.part_ids
        transaction.append_events(repository.store, (Revert(part_id, ()) for part_id in part_ids))
    return transaction.label


def remove_pieces(root: Path, lot_key: str, event_ids: Sequence[str]) -> Message:
    """Stop counting the lot's pieces and trays with `event_ids`. Their samples stay."""
    with edit_repository(root, _CONFLICT_MESSAGE) as (repository, transaction):
        lot, selected = repository.find_lot(lot_key), set(event_ids)
        pieces, store = repository.get_pieces(lot), repository.store
        # A cork leaves with all its readings, or the next one would count. A tray takes its own.
        readings = store.list_readings(
            "id IN (SELECT value FROM json_each(?))", json.dumps(list(selected))
        )
        selected.update(reading.id for reading in readings)
        stored = [*pieces.counted, *filter(None, map(store.get_piece, pieces.repeat_ids))]
        piece_ids = tuple(p.id for p in stored if p.id in selected or p.tray in selected)
        if not piece_ids:
            raise InputRejectedError(_CONFLICT_MESSAGE)
        transaction.label = Message(
            "Pieces removed from lot {lot}: {count:,}",
            id="lot.pieces_removed",
            lot=str(lot.name),
            count=len(piece_ids),
        )
        transaction.append_events(repository.store, [Undo(piece_ids, by_owner=True)])
    return transaction.label
