"""The lots of one or more workspaces, selected by name, id or product."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import islice, takewhile
from math import ceil
from pathlib import Path

from cork_host.dataset.layout import list_product_directories
from cork_host.journal import Transaction, open_transaction
from cork_host.lots.counts import LotPieces
from cork_host.workspace.lot_state import Lot, LotDetails, LotPart, LotState
from cork_host.workspace.product_catalog import ProductCatalog
from cork_host.workspace.store import STORE_FILE_NAME, CombinedStore, WorkspaceStore, open_store
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import MAX_TEXT_LENGTH, Piece, PriceChange, parse_event_id
from cork_shared.util.names import normalize_name

# The rig's name in a lot that was graded from photos.
PHOTOS_RIG_NAME = "Photos"
ALL_PIECES = Lot(None, None, ())
_MAX_LISTED_LOT_COUNT = 8


class AmbiguousLotError(InputRejectedError):
    """Several lots have one name. `candidates` describes each, by its id."""

    def __init__(self, name: str, candidates: dict[str, str]) -> None:
        message = Message(
            "several lots are called '{lot}'; give the id of one: {name}",
            lot=name,
            name=", ".join(f"{lot_id} ({text})" for lot_id, text in candidates.items()),
        )
        super().__init__(message)
        self.lot_name, self.candidates = name, candidates


class LotRepository(LotState):
    def __init__(self, store: WorkspaceStore, roots: Sequence[Path]) -> None:
        super().__init__(store)
        self.store, self._roots = store, roots

    @cached_property
    def products(self) -> ProductCatalog:
        directories = (path for root in self._roots for path in list_product_directories(root))
        return ProductCatalog(directories, [self.store])

    @cached_property
    def price_changes(self) -> list[PriceChange]:
        pairs = self.store.list_records(PriceChange)
        return [transaction for event, transaction in pairs if event.id not in self.reverted_ids]

    def get_pieces(self, lot: Lot) -> LotPieces:
        if lot.name is None:
            removed_ids = self.reverted_ids.intersection(self.parts)
            return LotPieces(self.store, self.products, removed_ids, is_complement=True)
        return LotPieces(self.store, self.products, lot.part_ids)

    def get_rig_name(self, part: LotPart) -> str | None:
        """Return None for a part without pieces, since only those name the rig."""
        piece = self.store.get_first_piece(part.id)
        return self.store.require_setup(piece.setup).rig if piece else None

    def describe_lot(self, lot: Lot) -> str:
        """Return the date and the rigs, which tell lots of one name apart."""
        rigs = dict.fromkeys(filter(None, map(self.get_rig_name, lot.parts)))
        return " ".join([get_start_date(lot.parts[0]) or "?", *rigs])

    def find_lot(self, name_or_id: str) -> Lot:
        if lot := self.get_lot(name_or_id.strip()):
            return lot
        namesakes = self.find_by_name(name_or_id)
        if len(namesakes) > 1:
            candidates = {str(lot.id): self.describe_lot(lot) for lot in namesakes}
            raise AmbiguousLotError(name_or_id, candidates)
        if namesakes:
            return namesakes[0]
        if not self.lots:
            raise InputRejectedError(
                Message("these logs hold no lot; start one on the rig, then pull again")
            )
        latest = list(self.lots.values())[::-1][:_MAX_LISTED_LOT_COUNT]
        raise InputRejectedError(
            Message(
                "these logs hold no lot '{lot}'; the latest are {name}",
                lot=name_or_id[:60],
                name=", ".join(str(lot.name) for lot in latest),
            )
        )

    def require_unused_name(self, name: str) -> None:
        if self.find_by_name(name):
            raise InputRejectedError(
                Message("there is a lot {lot} already; choose another name", lot=name)
            )

    def get_reference_lot(self, lot: Lot) -> Lot | None:
        reference = self.get_lot(lot.details.reference_lot)
        return None if reference and reference.id == lot.id else reference

    def list_earlier_lots(self, lot: Lot) -> list[Lot]:
        """Return the earlier lots of the same supplier or customer, newest first."""
        party = normalize_name(lot.details.party)
        earlier = takewhile(lambda other: other.id != lot.id, self.lots.values())
        return [
            other for other in earlier if party and normalize_name(other.details.party) == party
        ][::-1]

    def find_latest_lot(self) -> Lot:
        """Return the lot that was started last and has pieces, or else all the pieces."""
        parts = list(self.parts.values())
        # One rig's log is in order whatever its clock says, so each rig has one latest lot.
        if not (is_dated := all(part.clock_trusted for part in parts)):
            parts.sort(key=lambda part: parse_event_id(part.id)[::-1])
        latest_by_rig: dict[str, Lot] = {}
        for part in reversed(parts):
            rig, lot = self.get_rig_name(part), self.get_lot_of_part(part.id)
            is_candidate = rig not in latest_by_rig
            if rig and lot and is_candidate and self.store.count_pieces("lot = ?", part.id).by_key:
                latest_by_rig[rig] = lot
                if is_dated:
                    break
        if len(names := {lot.id: str(lot.name) for lot in latest_by_rig.values()}) > 1:
            raise CorkError(
                "the rigs' clocks cannot tell which lot is the latest; "
                f"give --lot with one of {', '.join(names.values())}"
            )
        return next(iter(latest_by_rig.values()), ALL_PIECES)


def parse_lot_name(text: str) -> str:
    name = " ".join(text.split())
    if not (0 < len(name) <= MAX_TEXT_LENGTH and name.isprintable()):
        raise InputRejectedError(
            Message(
                "this cannot name a lot; use 1 to {count} letters, digits or signs",
                count=MAX_TEXT_LENGTH,
            )
        )
    return name


def combine_lots(lots: Sequence[Lot]) -> Lot:
    """Return `lots` as one, without an id. The details of one do not hold for the whole."""
    first, *others = distinct = {lot.id: lot for lot in lots}.values()
    if not others:
        return first
    origins = {lot.origin for lot in distinct}
    origin = origins.pop() if len(origins) == 1 else None
    parts = tuple(part for lot in distinct for part in lot.parts)
    name = " + ".join(str(lot.name) for lot in distinct)
    return Lot(None, name, parts, LotDetails(origin=origin or "unknown"))


def format_date(time_ms: int | None) -> str | None:
    """Return the ISO date in the laptop's time zone."""
    return None if time_ms is None else date.fromtimestamp(time_ms // 1000).isoformat()


def get_start_date(part: LotPart) -> str | None:
    return format_date(part.started_ms if part.clock_trusted else None)


@contextmanager
def open_repository(roots: Iterable[Path]) -> Iterator[LotRepository]:
    """Yield a snapshot of the workspaces `roots`. An event that is in several counts once."""
    distinct = list(dict.fromkeys(root.resolve() for root in roots))
    with ExitStack() as stack:
        stores = [stack.enter_context(open_store(root)) for root in distinct]
        for store in stores:
            # A pull waits for the end of this transaction.
            store.database.execute("BEGIN")
        if len(stores) > 1:
            stores = [CombinedStore(stack.enter_context(closing(sqlite3.connect(""))), stores)]
        yield LotRepository(stores[0], distinct)


@contextmanager
def edit_repository(
    root: Path, label: Message, create: bool = False
) -> Iterator[tuple[LotRepository, Transaction]]:
    """Yield the lots of workspace `root` inside a journal transaction and a write transaction."""
    if not create:
        with open_store(root):
            pass
    with open_store(root, create=True) as store, open_transaction(root, label) as transaction:
        store.database.execute("BEGIN IMMEDIATE")
        yield LotRepository(store, [root]), transaction


MAX_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class RecentLot:
    name: str
    piece_count: int
    # For an even sample of its pieces: the feature values of both heads, and the canonical id of
    # the final grade.
    heads: list[list[dict[str, int]]]
    grade_ids: list[str | None]


def list_recent_lots(root: Path, product_id: str, max_count: int = 5) -> list[RecentLot]:
    """Return the latest lots that hold pieces of product `product_id`, newest first."""
    if not (root / STORE_FILE_NAME).exists():
        return []
    with open_repository([root]) as repository:
        lots = (
            _sample_lot(repository, lot, product_id) for lot in reversed(repository.lots.values())
        )
        return list(islice((lot for lot in lots if lot.heads), max_count))


def _sample_lot(repository: LotRepository, lot: Lot, product_id: str) -> RecentLot:
    pieces = repository.get_pieces(lot)
    products = {
        key.setup: product
        for setup, product in pieces.summary.definitions.items()
        for key in pieces.summary.counts_by_setup[setup]
        if product.id == repository.products.links.resolve_product_id(product_id)
    }
    counted = pieces.counted if products else []
    measured = [p for p in counted if p.status != "refused" and p.setup in products]
    sample = RecentLot(str(lot.name), len(measured), [], [])
    for piece in measured[:: ceil(len(measured) / MAX_SAMPLE_SIZE) or 1]:
        if isinstance(record := repository.store.get_record(piece.id), Piece):
            grade = products[piece.setup].get_grade(piece.final_grade or "")
            sample.heads.append([head.values for head in record.heads])
            sample.grade_ids.append(grade.id if grade else None)
    return sample
