"""The rig's state as the panel and `cork status` show it, and the steps of a calibration."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cork_shared.core.message import Message
from cork_shared.defect_types import HeadName
from cork_shared.events.schema import EventId, ModelRecord, Origin, ReferenceCheck, Role, Status
from cork_shared.protocol.inventory import Product

Prompt = Literal["place", "turn", "remove"]


@dataclass(frozen=True)
class LotPart:
    """One part of a lot: the pieces between a start and its end."""

    # Of the part's start, which its pieces name.
    id: EventId
    name: str
    started_ms: int
    origin: Origin | None
    # The `id` of the lot's first part.
    lot_id: EventId


@dataclass(frozen=True)
class EarlierLot:
    """The rig's latest lot of a name and of the picked product."""

    id: EventId
    name: str
    piece_count: int
    # A start under its name continues it unless told otherwise.
    is_recent: bool


@dataclass(frozen=True)
class RecentPiece:
    id: EventId
    status: Status
    # The rig's own; `correction` replaces it.
    grade: str | None
    confidence: float | None
    reason: Message | None
    bin: int | None
    diameter_um: int | None
    ovality_um: int | None
    time_ms: int
    correction: str | None = None
    undone: bool = False
    # The grade that the piece counts under, if any.
    final_grade: str | None = None
    role: Role | None = None
    tray: EventId | None = None
    place: str | None = None
    # The piece's lot, if that has ended. A request to change the piece must then name it.
    ended_lot: LotPart | None = None
    # What `Revert` would take back: its undo, or else its last correction.
    last_change: EventId | None = None
    better_head: HeadName | None = None
    # An earlier piece of its lot is the same cork, which counts once.
    seen_before: bool = False


@dataclass(frozen=True)
class TrayCork:
    place: str
    # x, y and radius of its head, in 1/10,000 of the width of the tray's picture.
    circle: tuple[int, ...]
    # None for a reference cork.
    piece: RecentPiece | None


@dataclass(frozen=True)
class TrayMap:
    id: EventId
    # Of its picture, in 1/10,000 of the width. It is 0 if the circles refer to no picture.
    height: int
    corks: tuple[TrayCork, ...]
    # What to change, if its photos were poor. It is lost when the rig restarts.
    advice: Message | None = None


@dataclass(frozen=True)
class TeachingRun:
    """The pieces taught one after another as one grade, or in one role."""

    id: EventId
    # Empty if there is a role.
    grade: str
    count: int
    role: Role | None = None


@dataclass(frozen=True)
class LastUndo:
    """The product's latest undo, while it can be taken back."""

    id: EventId
    pieces: int
    ended_lot: LotPart | None = None
    # What the pieces were taught as. None if they were not samples.
    run: TeachingRun | None = None


@dataclass(frozen=True)
class ReferenceStatus:
    """How the rig stands with the reference corks of its model."""

    # How many the model remembers.
    count: int
    # Why a check is needed. Pieces are unsure until one passes.
    due: Message | None
    # How many corks were shown to the check that is under way, if one is.
    shown: int | None
    # The outcome of the latest check since the rig started, or else of the one in use.
    last_check: ReferenceCheck | None
    # When the check that is in use passed.
    passed_ms: int | None
    # Why the check that is under way did not accept the last cork, if it did not.
    rejection: Message | None = None


@dataclass(frozen=True)
class PieceCounts:
    """Of the open lot, or else since the last lot, product change or start. Undone never counts."""

    # By final grade: settled and corrected pieces count under the operator's.
    grades: dict[str, int]
    # Not yet settled.
    unsure: int
    refused: int
    corrected: int
    # Readings of a cork that is counted already. They are in no other count.
    seen_before: int = 0

    @property
    def total(self) -> int:
        return sum(self.grades.values()) + self.unsure + self.refused


@dataclass(frozen=True)
class StorageStatus:
    used_bytes: int
    cap_bytes: int
    unpulled_pieces: int
    unpulled_samples: int
    # Those among them that are on no USB stick either.
    uncopied_pieces: int = 0
    uncopied_samples: int = 0


@dataclass(frozen=True)
class Snapshot:
    # Grows with every change.
    revision: int
    rig: str
    replay: bool
    # Still running the known answers; commands wait for that.
    starting: bool
    prompt: Prompt
    # Why no piece can be taken now.
    fault: Message | None
    # What to put right soon; these go when their cause does.
    warnings: tuple[Message, ...]
    # Damage that was found; these stay until dismissed.
    alerts: tuple[Message, ...]
    product: Product
    products: tuple[Product, ...]
    model: ModelRecord | None
    # What runs a neural model: a TFLite package's name, or "core".
    runtime: str | None
    lot: LotPart | None
    counts: PieceCounts
    pieces_per_minute: int
    # Newest first.
    recent: tuple[RecentPiece, ...]
    # The grade being taught.
    teaching: str | None
    # This product's samples, by grade.
    samples: dict[str, int]
    last_run: TeachingRun | None
    clock_trusted: bool
    storage: StorageStatus
    # Pieces are being stored in this role. `teaching` is None meanwhile.
    collecting: Role | None = None
    # This product's reference corks and unsorted pieces.
    collected: dict[Role, int] = field(default_factory=dict)
    # None unless the model has reference corks.
    references: ReferenceStatus | None = None
    # The tray that was taken last, until a single piece or another product follows it.
    tray: TrayMap | None = None
    last_undo: LastUndo | None = None
    # The step that is due, while a calibration is under way.
    calibration_step: str | None = None
    # How many bins have a pin; None if no bin has one.
    wired_bins: int | None = None
    # The camera and pins are simulated.
    practice: bool = False


@dataclass(frozen=True)
class PieceProgress:
    """How far the rig is with the piece of that number."""

    number: int
    # As `cork grade --json` gives it; None while the piece is still to come.
    result: dict[str, Any] | None
    replay: bool
    prompt: Prompt
    fault: Message | None
    warnings: tuple[Message, ...]
    # For a tray, a result for each of its corks. `result` is then that of its first piece.
    corks: tuple[dict[str, Any], ...] = ()
    practice: bool = False

    def get_results(self) -> tuple[dict[str, Any], ...]:
        return self.corks or ((self.result,) if self.result else ())


@dataclass(frozen=True)
class CalibrationStepResult:
    """One step's outcome, as the laptop hears of it."""

    done: bool
    advice: Message
    readings: dict[str, Any]
    # The new calibration's id, once the rig has stored it.
    calibration: str | None


class CalibrationStep(NamedTuple):
    name: str
    instruction: Message
    # The technician gives the piece's diameter, as measured with calipers.
    asks_diameter: bool = False


CALIBRATION_STEPS = (
    CalibrationStep(
        "focus", Message("Clean the window, then seat a good, round piece in the cradle.")
    ),
    CalibrationStep(
        "exposure",
        Message(
            "Take the piece out. Stand clean white printer paper, folded in four, "
            "where its face was, so that it fills the view."
        ),
    ),
    CalibrationStep("flat_field", Message("Leave the paper in place, flat and still.")),
    CalibrationStep(
        "scale",
        Message(
            "Take the paper out. Measure the piece across its face with calipers, "
            "then seat it again."
        ),
        asks_diameter=True,
    ),
)

TRAY_CALIBRATION_STEPS = (
    CalibrationStep(
        "focus", Message("Clean the lens, then lay a full tray in its place under the camera.")
    ),
    CalibrationStep(
        "exposure", Message("Lay clean white printer paper on the corks, in the middle.")
    ),
    CalibrationStep("tray", Message("Take the paper away, and leave the tray where it is.")),
)

# Sent in place of a step: give up, and go back to the stored calibration.
CANCEL_STEP = "cancel"


def get_calibration_steps(in_trays: bool) -> tuple[CalibrationStep, ...]:
    return TRAY_CALIBRATION_STEPS if in_trays else CALIBRATION_STEPS
