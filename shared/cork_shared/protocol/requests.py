"""Everything that a rig can be asked, by the laptop or by its panel, with the type of each answer.

A field that repeats what the operator saw, such as `EndLot.lot`, makes the rig decline the request
if that has changed meanwhile. Where `product` is None, the picked product is meant.
"""

from typing import Annotated, Any, Generic, Literal, NamedTuple, Protocol, TypeVar, get_args

from msgspec import Meta, Struct

from cork_shared.core.framing import decode_message, encode_message
from cork_shared.core.message import Message
from cork_shared.events.schema import EventId, Origin, ReferenceCheck, Role, SessionId
from cork_shared.events.store import SequenceRange
from cork_shared.products import GradeId, ProductDefinition, ProductId, ProductLink
from cork_shared.protocol.inventory import FileKey, Inventory, Product
from cork_shared.protocol.status import (
    CalibrationStepResult,
    EarlierLot,
    PieceProgress,
    RecentPiece,
    Snapshot,
)
from cork_shared.util.typed_json import Int62, ValidationError, from_builtins, to_builtins

Response = TypeVar("Response")
LotMode = Literal["auto", "new", "continue"]

MAX_THUMBNAIL_COUNT = 64
AT_BASELINE = Message(
    "this model is no better than guessing; check the samples' grades and train again, "
    "or flash it with --force"
)


class Request(Struct, Generic[Response], frozen=True, tag_field="op"):
    """On the wire, a field named `content` travels as the message's binary part."""


class RequestExecutor(Protocol):
    """The rig itself, or a client at the end of its link."""

    def execute(self, request: Request[Response]) -> Response: ...


class MultipartResponse(NamedTuple):
    """An answer with binary parts."""

    value: Any
    parts: tuple[bytes, ...]


class UnknownRequestError(ValidationError):
    """The request is one of a later version."""


# The rig as a whole


class GetStatus(Request[Snapshot], frozen=True, tag="status"):
    """Waits until the rig has run its known answers."""


class DismissAlerts(Request[None], frozen=True, tag="dismiss"):
    # How many alerts were seen. Later ones stay.
    seen: Annotated[int, Meta(ge=0)] | None = None


class GetSettings(Request[dict[str, Any]], frozen=True, tag="settings"):
    """The values of rig.toml by "section.key", without the PIN."""


class Calibrate(Request[CalibrationStepResult], frozen=True, tag="calibrate"):
    step: str
    diameter_um: Int62 | None = None


# Pieces


class Trigger(Request[PieceProgress], frozen=True, tag="trigger"):
    """Presses the button."""

    # Whether to wait a moment for the piece, as `GetResult` does.
    wait: bool = True


class GetResult(Request[PieceProgress], frozen=True, tag="result"):
    """Waits up to a second for the piece or tray of that number."""

    number: Int62


class ResetCapture(Request[None], frozen=True, tag="start_again"):
    """Forgets a piece or tray of which only one side was taken."""


class GetPiece(Request[RecentPiece], frozen=True, tag="piece"):
    """One that can still be changed: a recent one, or any of the open lot or of the shown tray."""

    piece: str


class ListUnsurePieces(Request[tuple[RecentPiece, ...]], frozen=True, tag="unsure"):
    """The open lot's pieces that wait to be settled, newest first, up to 48 at a time."""

    before: EventId | None = None


class CorrectPiece(Request[bool], frozen=True, tag="correct"):
    """Corrects or settles a piece. The answer says whether it is a sample now."""

    piece: str
    grade: str
    # The id of the piece's lot, once the operator has agreed to change a lot that has ended.
    ended_lot: str | None = None


class UndoPiece(Request[None], frozen=True, tag="undo_piece"):
    # By default the last one.
    piece: str | None = None
    ended_lot: str | None = None


class UndoTray(Request[int], frozen=True, tag="undo_tray"):
    """The answer is how many pieces were undone."""

    tray: str
    ended_lot: str | None = None


class RevertEdit(Request[None], frozen=True, tag="take_back"):
    """Takes back an undo or a correction whole, with its samples."""

    # A piece's `last_change`, or the id of the snapshot's `last_undo`.
    change: EventId
    ended_lot: str | None = None


# Teaching and reference corks


class Teach(Request[None], frozen=True, tag="teach"):
    """Stores the next pieces as samples of `grade`. With None, the rig goes back to grading."""

    grade: str | None = None


class Collect(Request[None], frozen=True, tag="collect"):
    """Stores the next pieces as reference corks or as unsorted, until `Teach`."""

    role: Role


class UndoRun(Request[int], frozen=True, tag="undo_run"):
    """Undoes the snapshot's `last_run`. The answer is how many samples went."""

    run: str | None = None
    count: int | None = None


class StartCheck(Request[None], frozen=True, tag="start_check"):
    """The next pieces are the model's reference corks. After the last, the check ends by itself."""


class FinishCheck(Request[ReferenceCheck], frozen=True, tag="finish_check"):
    """Matches the camera with the corks shown so far, or gives the outcome of an ended check."""


class CancelCheck(Request[None], frozen=True, tag="cancel_check"):
    """The camera match that was in use stays."""


# Lots


class FindLot(Request[EarlierLot | None], frozen=True, tag="find_lot"):
    name: str


class StartLot(Request[EarlierLot | None], frozen=True, tag="start_lot"):
    """Stops teaching. The answer is what `FindLot` would have answered just before."""

    name: str
    origin: Origin | None = None
    # Whether to continue that lot. With "auto", only if it is recent.
    mode: LotMode = "auto"


class EndLot(Request[None], frozen=True, tag="end_lot"):
    lot: str | None = None


# Products and models


class CreateProduct(Request[None], frozen=True, tag="create_product"):
    """Picks it too."""

    name: str
    grades: tuple[str, ...]
    diameter_um: Int62
    bins: tuple[int, ...] | None = None
    # Of a product that is defined elsewhere already. By default the ids are new.
    id: ProductId | None = None
    grade_ids: tuple[GradeId, ...] | None = None


class SelectProduct(Request[None], frozen=True, tag="pick_product"):
    name: str


class EditProduct(Request[None], frozen=True, tag="edit_product"):
    """Replaces a product's definition. Samples, bins and models follow their grades' ids.

    The diameter can change only while the product has no samples. It is then another product.
    """

    definition: ProductDefinition
    # Random. The log's `ProductChange` repeats it, so that the sender recognises its own edit.
    key: Annotated[str, Meta(max_length=64)]
    # From the id of the rig's product to `definition.id`, if the two differ.
    link: ProductLink | None = None

    @property
    def product_id(self) -> str:
        """The id that the product has before the edit."""
        return self.link.source_id if self.link else self.definition.id


class RemoveProduct(Request[None], frozen=True, tag="remove_product"):
    name: str


class SetBins(Request[None], frozen=True, tag="set_bins"):
    """Leaves the other grades' bins alone, so that quick taps cannot overwrite each other."""

    # By the grade's name.
    bins: dict[str, int]
    product: str | None = None


class SetTrays(Request[None], frozen=True, tag="set_trays"):
    in_trays: bool
    product: str | None = None


class Flash(Request[Product], frozen=True, tag="flash"):
    content: bytes
    product: str | None = None
    # The name of the model's file.
    label: str | None = None
    # Accept a model that is no better than guessing.
    force: bool = False
    # The product changes and takes the model in one step, or does neither.
    edit: EditProduct | None = None


class Rollback(Request[Product], frozen=True, tag="rollback"):
    product: str | None = None
    # The id of the model to go back to.
    to: str | None = None


# Backups


class GetFile(Request[MultipartResponse], frozen=True, tag="get_file"):
    key: FileKey


class PutFile(Request[str], frozen=True, tag="put_file"):
    content: bytes


class Restore(Request[None], frozen=True, tag="restore"):
    """Replaces all products. Their files must have been put first."""

    inventory: Inventory


# Pulling


class GetSequenceRanges(Request[tuple[SequenceRange, ...]], frozen=True, tag="spans"):
    """Taken between two pieces, so that every piece in them has its thumbnails."""


class GetEvents(Request[MultipartResponse], frozen=True, tag="entries"):
    span: SequenceRange
    # Without thumbnails a page holds eight times as many entries.
    thumbnails: bool = True


class GetThumbnails(Request[MultipartResponse], frozen=True, tag="thumbnails"):
    entries: Annotated[tuple[EventId, ...], Meta(max_length=MAX_THUMBNAIL_COUNT)]


class GetSample(Request[MultipartResponse], frozen=True, tag="sample"):
    """The answer's value is the sample's state."""

    boot: SessionId
    # Of the piece, or of the correction that made it a sample.
    seq: Int62


class MarkSaved(Request[None], frozen=True, tag="saved"):
    """The laptop holds these entries and all their samples, except those of `unsaved`."""

    spans: tuple[SequenceRange, ...]
    unsaved: tuple[EventId, ...] = ()


REQUESTS: dict[str, type[Request[Any]]] = {
    str(kind.__struct_config__.tag): kind for kind in Request.__subclasses__()
}


def parse_request(op: object, fields: object) -> Request[Any]:
    """Raises `ValidationError`, which names the field that is wrong."""
    if not isinstance(op, str) or op not in REQUESTS:
        raise UnknownRequestError(f"has no request {ascii(op)[:40]}")
    return from_builtins(REQUESTS[op], fields)


def get_response_type(request: Request[Response]) -> type[Response]:
    (base,) = vars(type(request))["__orig_bases__"]
    answer: type[Response] = get_args(base)[0]
    return answer


def encode_request(request: Request[Any]) -> bytes:
    fields = to_builtins(request)
    parts = [fields.pop("content")] if "content" in fields else []
    return encode_message(fields, parts)


def decode_request(message: bytes) -> Request[Any]:
    fields, parts = decode_message(message)
    return parse_request(fields.get("op"), fields | {"content": parts[0] if parts else None})
