"""The kinds of event, whose field names are the stored and wire format.

An event's id is `<session id>-<seq>`. `seq`, never time, gives the order. Events are never changed:
an undo or a correction is a later event. A grade's name in an event is that in the piece's `Setup`,
which binds it to a stable id.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from cork_shared.core.message import Message
from cork_shared.core.rules import Rule
from cork_shared.defect_types import Defect, DefectType, HeadName, RejectionReason
from cork_shared.products import (
    Grade,
    GradeId,
    ProductDefinition,
    ProductId,
    ProductLink,
    create_grades,
    derive_product_id,
)
from cork_shared.util.names import normalize_name
from cork_shared.util.typed_json import Int62, from_builtins, get_message_id, match_pattern


def migrate_body(kind: str, body: dict[str, Any]) -> dict[str, Any]:
    return _piece_from_format_1(body) if kind == "piece" and "doubt" not in body else body


def _piece_from_format_1(body: dict[str, Any]) -> dict[str, Any]:
    """Format 1 recorded the kind of doubt, and that a rule applied, only in the reason."""
    reason = body.get("reason")
    reason_id = get_message_id(reason)
    doubt = "close" if reason is None or reason_id == "piece.close_call" else "unlike"
    unsure = body.get("status") == "unsure"
    return body | {"doubt": doubt if unsure else None, "ruled": reason_id == "rule.limit"}


SessionId = Annotated[str, match_pattern(r"[0-9a-f]{12}")]
EVENT_ID_PATTERN = r"[0-9a-f]{12}-[0-9]{6,18}"
EventId = Annotated[str, match_pattern(EVENT_ID_PATTERN)]
# A file in the workspace's `.photos` directory: its digest and its suffix.
PhotoName = Annotated[str, match_pattern(r"[0-9a-f]{32}\.[a-z0-9]{1,8}")]
EncodedDescriptors = Annotated[str, match_pattern(r"|[A-Za-z0-9+/]{342}==|[A-Za-z0-9+/]{683}=")]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Status = Literal["graded", "unsure", "refused", "taught"]
# What a piece is taught as when it is not taught as a grade.
Role = Literal["reference", "unsorted"]
# Whether a lot is as it was received, or was picked out by the rig's own grades.
Origin = Literal["received", "sorted"]
# Why a piece is unsure. The model's measured error holds only for a "close" call. It says nothing
# of a piece that is "unlike" those taught, whether by its own looks or through the camera.
AbstainKind = Literal["close", "unlike"]
# Which grades an acceptance criterion covers, relative to the grade that it names.
CriterionOperator = Literal["or better", "or worse", "above", "below", "only"]
# What a criterion counts. "better_face" and "poorer_face" are the grades of single heads, and
# "sample" is the largest shortfall from the agreed sample's mix, over all grade boundaries.
CriterionKind = Literal[
    "grade", "better_face", "poorer_face", "sample", "defect", "diameter", "ovality"
]
# "any" is a defect of any type or a rejection, and "body" a rejection for any reason.
CountedDefect = DefectType | RejectionReason | Literal["any", "body"]
# Whose grades the criteria are about: the agreed model's, or those that a person would give.
Basis = Literal["model", "sorter"]
PartyRole = Literal["supplier", "customer"]

MAX_CRITERION_COUNT = 12
MAX_LOT_SIZE = 10**9
MAX_TEXT_LENGTH = 100
ShortText = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
LotSize = Annotated[int, Meta(ge=1, le=MAX_LOT_SIZE)]
# For a thousand pieces, in any currency.
Price = Annotated[float, Meta(ge=0, le=1e9)]


def format_event_id(boot: str, seq: int) -> str:
    return f"{boot}-{seq:06d}"


def parse_event_id(identifier: str) -> tuple[str, int]:
    boot, seq = identifier.split("-")
    return boot, int(seq)


@dataclass(frozen=True)
class RuleRecord:
    """With `feature` over `limit` on either head, a piece is at best `grade`."""

    feature: str
    # In 1/65536 of the unit.
    limit: Int62
    unit: str
    # Its place among the model's grades.
    grade: int


@dataclass(frozen=True)
class ModelRecord:
    model_id: str
    method: str
    feature_set: str
    grades: tuple[str, ...]
    # Cross-validated counts; a row for each true grade.
    confusion: tuple[tuple[Int62, ...], ...]
    # None in a log of format 1, which did not record them.
    rules: tuple[RuleRecord, ...] | None = None
    # How many reference corks the model remembers.
    references: int = 0
    # Training found it no better than guessing.
    guessing: bool = False
    # It notices a change of camera, which no model of format 1 does.
    protected: bool = False

    def build_rules(self) -> list[Rule]:
        """Return the model's rules, leaving out any whose grade index is out of range."""
        rules = (rule for rule in self.rules or () if 0 <= rule.grade < len(self.grades))
        return [Rule(rule.feature, rule.unit, rule.limit, rule.grade) for rule in rules]


@dataclass(frozen=True)
class Setup:
    """How the rig stood for the pieces that name this entry."""

    rig: str
    product: str
    grades: tuple[str, ...]
    diameter_um: Int62
    calibration: str | None
    model: ModelRecord | None
    # The passed check whose camera match was in use.
    reference_check: EventId | None = None
    # Logs before format 3 have no ids. Read them through `definition`.
    product_id: ProductId | None = None
    grade_ids: tuple[GradeId, ...] = ()

    @cached_property
    def definition(self) -> ProductDefinition:
        """The product as it was defined when these pieces were taken."""
        if self.product_id is None:
            return derive_definition(self.rig, self.product, self.grades, self.diameter_um)
        grades = tuple(map(Grade, self.grade_ids, self.grades))
        return ProductDefinition(self.product_id, self.product, self.diameter_um, grades)


def derive_definition(
    rig: str, name: str, grades: tuple[str, ...], diameter_um: int
) -> ProductDefinition:
    """Return the definition, with reproducible ids, of a product that `rig` stored without ids."""
    product_id = derive_product_id(rig, normalize_name(name), grades, diameter_um)
    return ProductDefinition(product_id, name, diameter_um, create_grades(grades))


@dataclass(frozen=True)
class HeadRecord:
    # x, y and radius in 1/256 px.
    circle: tuple[Int62, ...]
    # In 1/65536 of each feature's unit.
    values: dict[str, Int62]
    # None if the head was not inspected for defects, as before format 3.
    defects: tuple[Defect, ...] | None = None


@dataclass(frozen=True)
class Piece:
    setup: EventId
    status: Status
    # The rig's grade, its best guess if unsure, or the operator's if taught.
    grade: str | None = None
    confidence: Fraction | None = None
    reason: Message | None = None
    bin: int | None = None
    lot: EventId | None = None
    heads: tuple[HeadRecord, ...] = ()
    diameter_um: Int62 | None = None
    ovality_um: Int62 | None = None
    # Of a piece that came from photo files.
    name: str | None = None
    # A piece that has a role is taught, and has no grade.
    role: Role | None = None
    doubt: AbstainKind | None = None
    # A rule lowered the grade. Format 1 did not record the grade that the classifier gave.
    ruled: bool = False
    grade_before_rule: str | None = None
    tray: EventId | None = None
    # In its tray, such as "C7".
    place: str | None = None
    # For each head, the grade of a piece whose two heads are like it.
    head_grades: tuple[str, ...] = ()
    better_head: HeadName | None = None
    # Of a single piece that came from photo files.
    photos: tuple[PhotoName, ...] = ()
    # Of a piece in a lot: the descriptors of the heads that were seen, concatenated, in base64.
    descriptors: EncodedDescriptors = ""


@dataclass(frozen=True)
class Repeats:
    """The two pieces of each pair are readings of one physical cork. It is never reverted."""

    pairs: tuple[tuple[EventId, EventId], ...]


@dataclass(frozen=True)
class TrayRecord:
    """Its pieces follow it. Its thumbnail is a picture of the side that was shown last."""

    pieces: int
    # The places of the reference corks that stood in it. They are not among its pieces.
    references: tuple[str, ...] = ()
    # Of a tray that came from photo files.
    name: str | None = None
    # The fields of its `MapGeometry`, from format 3 on.
    height: Int62 = 0
    circles: dict[str, tuple[Int62, Int62, Int62]] = field(default_factory=dict)
    # Of a tray that came from photo files: its number in its lot, from 1, and its two photos.
    number: Int62 | None = None
    photos: tuple[PhotoName, ...] = ()


@dataclass(frozen=True)
class Correction:
    piece: EventId
    grade: str
    # Whether the piece's pictures were still at hand to become a sample.
    sampled: bool
    # The piece's lot, if that had ended already.
    ended_lot: EventId | None = None
    # Made on the laptop, and not on the rig.
    by_owner: bool = False


@dataclass(frozen=True)
class Rejection:
    """A person rejected the piece for its body. It stays in its lot, below every grade."""

    piece: EventId
    # None accepts the piece again.
    reason: RejectionReason | None
    ended_lot: EventId | None = None
    by_owner: bool = False


@dataclass(frozen=True)
class Undo:
    pieces: tuple[EventId, ...]
    ended_lot: EventId | None = None
    # Made on the laptop, to remove the pieces from their lot. Their samples stay.
    by_owner: bool = False


@dataclass(frozen=True)
class Revert:
    """Cancels the event `entry` of any kind, which edited `pieces` if it edited any."""

    entry: EventId
    pieces: tuple[EventId, ...]
    ended_lot: EventId | None = None


@dataclass(frozen=True)
class LotStart:
    name: str
    product: str
    # None if nobody said.
    origin: Origin | None = None
    # The id of the lot that this part belongs to. A new lot has the id of its first part's start.
    lot: EventId | None = None
    # None before format 3, when every start of one name was a part of one lot.
    product_id: ProductId | None = None


@dataclass(frozen=True)
class LotEnd:
    lot: EventId
    # Undone ones included. A reader can tell from it whether it holds the whole lot.
    pieces: int


@dataclass(frozen=True)
class AcceptanceCriterion:
    """An acceptance criterion: a bound on the percentage of a lot that `kind` counts."""

    at_least: bool
    percent: Annotated[float, Meta(ge=0, le=100)]
    # The name counts only for pieces of another product than `product_id`.
    grade: str = ""
    reach: CriterionOperator = "only"
    product_id: ProductId | None = None
    grade_id: GradeId | None = None
    kind: CriterionKind = "grade"
    defect: CountedDefect = "any"
    # A diameter or an ovality counts if it lies outside these limits.
    min_um: Annotated[int, Meta(ge=0, le=10**6)] | None = None
    max_um: Annotated[int, Meta(ge=0, le=10**6)] | None = None
    # `percent` is an acceptance quality limit. Without the next two, the lot's size gives the plan.
    is_aql: bool = False
    sample_size: LotSize | None = None
    acceptance_number: Annotated[int, Meta(ge=0, le=MAX_LOT_SIZE)] | None = None

    @property
    def has_grade(self) -> bool:
        return self.kind in ("grade", "better_face", "poorer_face")


@dataclass(frozen=True)
class LotEdit:
    """The owner stated the fields that are set. `origin` and `size` are of all of `lots`.

    `lots` are the members of one joined lot, and the other fields are of the first. `parts` are the
    starts that they had at that time.
    """

    lots: Annotated[tuple[EventId, ...], Meta(min_length=1)]
    parts: tuple[EventId, ...] = ()
    name: str | UnsetType = UNSET
    party: ShortText | UnsetType = UNSET
    party_is: PartyRole | UnsetType = UNSET
    agreed: (
        Annotated[tuple[AcceptanceCriterion, ...], Meta(max_length=MAX_CRITERION_COUNT)] | UnsetType
    ) = UNSET
    size: LotSize | UnsetType | None = UNSET
    # None leaves it to each part's start.
    origin: Origin | Literal["unknown"] | UnsetType | None = UNSET
    # The lot that both parties agreed on as the sample.
    reference_lot: EventId | UnsetType | None = UNSET
    basis: Basis | UnsetType = UNSET
    price_paid: Price | UnsetType | None = UNSET
    # For the customer's report.
    checked_by: ShortText | UnsetType = UNSET
    made_for: ShortText | UnsetType = UNSET


@dataclass(frozen=True)
class LotJoin:
    """Lot `other`, and all that are joined to it, count as members of lot `lot`."""

    lot: EventId
    other: EventId


@dataclass(frozen=True)
class LotSeparation:
    """Lot `lot` stands alone again, with the name and details that it had as a member."""

    lot: EventId


@dataclass(frozen=True)
class PartMove:
    """The start `part` is a part of lot `lot`, which is this event's id if None.

    A lot that this creates is called `name`, and copies all details but the size.
    """

    part: EventId
    lot: EventId | None
    name: str | None = None


@dataclass(frozen=True)
class GradePrice:
    product_id: ProductId
    grade_id: GradeId
    # The names count only for a product that has no prices under its own id.
    product: str
    grade: str
    # None removes the price.
    price: Price | None


@dataclass(frozen=True)
class PriceChange:
    prices: tuple[GradePrice, ...]


@dataclass(frozen=True)
class ClockSet:
    """Adding `shift_ms` puts right the untrusted times of this boot."""

    shift_ms: Int62


@dataclass(frozen=True)
class ReferenceCheck:
    """The rig's camera was compared with the teaching camera, through the reference corks."""

    rig: str
    product: str
    model_id: str
    calibration: str | None
    passed: bool
    recognised: int = 0
    # The share of pieces that are expected to get another grade than through the teaching camera.
    expected_changes: Fraction | None = None
    # How well the camera matches, or why it does not.
    summary: Message | None = None
    # The corks that were left out, each with its cause.
    left_out: tuple[Message, ...] = ()


@dataclass(frozen=True)
class Renaming:
    """A product or its grades were renamed, merged, split or reordered.

    Samples follow it. The pieces of earlier lots keep the names that they were graded under.
    """

    product: str
    grades: tuple[str, ...]
    diameter_um: Int62
    new_product: str
    new_grades: tuple[str, ...]
    # What each old grade became, best first: several if it was split, none if it was dropped.
    became: dict[str, tuple[str, ...]]
    # Drawn at random, so that the rig can tell whether it has logged this one.
    key: str = ""

    def grade_for(self, old_grade: str) -> str | None:
        """Where the samples of an old grade go. Those of a split one go to its best part."""
        return next(iter(self.became.get(old_grade, ())), None)


@dataclass(frozen=True)
class ProductChange:
    """A rig's product or its grades were renamed, merged, split or reordered."""

    before: ProductDefinition
    after: ProductDefinition
    # Drawn at random by whoever asked for the change, who can then recognise it in the log.
    key: str


PieceEdit = Correction | Rejection | Undo | Revert
Record = (
    Setup
    | Piece
    | Repeats
    | TrayRecord
    | PieceEdit
    | LotStart
    | LotEnd
    | LotEdit
    | LotJoin
    | LotSeparation
    | PartMove
    | PriceChange
    | ClockSet
    | ReferenceCheck
    | Renaming
    | ProductChange
    | ProductLink
)
KINDS: dict[str, type[Record]] = {
    "setup": Setup,
    "piece": Piece,
    "correction": Correction,
    "rejection": Rejection,
    "undo": Undo,
    "lot_start": LotStart,
    "lot_end": LotEnd,
    "clock_set": ClockSet,
    "tray": TrayRecord,
    "take_back": Revert,
    "reference_check": ReferenceCheck,
    "renaming": Renaming,
    "product_change": ProductChange,
    "product_link": ProductLink,
    "lot_edit": LotEdit,
    "lot_join": LotJoin,
    "lot_separation": LotSeparation,
    "part_move": PartMove,
    "price_change": PriceChange,
    "repeats": Repeats,
}
KIND_NAMES = {kind: name for name, kind in KINDS.items()}


@dataclass(frozen=True)
class Event:
    """A record as it is stored and sent. Kinds from a later version are carried along unread."""

    boot: SessionId
    seq: Int62
    time_ms: Int62
    clock_trusted: bool
    kind: Annotated[str, match_pattern(r"[a-z_]{1,32}")]
    body: dict[str, Any]

    @property
    def id(self) -> str:
        return format_event_id(self.boot, self.seq)

    def decode_record(self) -> Record | None:
        if self.kind not in KINDS:
            return None
        return from_builtins(KINDS[self.kind], migrate_body(self.kind, self.body))


def get_edited_piece_ids(record: Record | None) -> tuple[str, ...]:
    """Return the ids of the pieces whose state `record` changes."""
    if isinstance(record, Correction | Rejection):
        return (record.piece,)
    return record.pieces if isinstance(record, Undo | Revert) else ()
