"""The client of a rig's requests, and of its log over the link."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Self, cast

from cork_host.sync.transport import (
    HELLO_TIMEOUT_S,
    Transport,
    create_protocol_error,
    validate_response,
)
from cork_shared.core.errors import RequestRejectedError, RigError
from cork_shared.core.framing import MAX_RESPONSE_BYTES, decode_message
from cork_shared.core.message import Message
from cork_shared.events.rig_log import FetchedSample
from cork_shared.events.schema import Event
from cork_shared.events.store import EncodedImages, SequenceRange
from cork_shared.protocol import requests
from cork_shared.protocol.inventory import compute_file_key
from cork_shared.protocol.requests import (
    GetFile,
    GetResult,
    MultipartResponse,
    Request,
    RequestExecutor,
    Response,
    Trigger,
    encode_request,
    get_response_type,
)
from cork_shared.protocol.status import PieceProgress
from cork_shared.util.typed_json import ValidationError, from_builtins


class RemoteLog:
    """A rig's log, read over the link. It implements `pull.LogSource`."""

    def __init__(self, rig: requests.RequestExecutor) -> None:
        self._rig = rig

    def spans(self) -> tuple[SequenceRange, ...]:
        return self._rig.execute(requests.GetSequenceRanges())

    def entries(
        self, span: SequenceRange, thumbnails: bool = True
    ) -> list[tuple[Event, EncodedImages]]:
        counts, parts = self._rig.execute(requests.GetEvents(span, thumbnails))
        try:
            text = zlib.decompressobj().decompress(parts[0], MAX_RESPONSE_BYTES)
            events = validate_response(tuple[Event, ...], json.loads(text))
            return list(zip(events, _group_images(counts, parts[1:]), strict=True))
        except (IndexError, zlib.error, ValueError, RecursionError) as error:
            raise create_protocol_error(error) from None

    def thumbnails(self, event_ids: Iterable[str]) -> list[EncodedImages]:
        return _group_images(*self._rig.execute(requests.GetThumbnails(tuple(event_ids))))

    def fetch_sample(self, session_id: str, seq: int) -> FetchedSample:
        state, images = self._rig.execute(requests.GetSample(session_id, seq))
        return validate_response(FetchedSample, (images, state))

    def mark_saved(self, spans: Sequence[SequenceRange], unsaved: Sequence[str] = ()) -> None:
        """Let the rig evict the events in `spans`, with all images but the samples `unsaved`."""
        self._rig.execute(requests.MarkSaved(tuple(spans), tuple(unsaved)))


class RigClient:
    """Executes requests on a rig. A timeout, a rejection or an invalid response is a `RigError`."""

    def __init__(self, transport: Transport, name: str, version: str) -> None:
        self.transport = transport
        self.name = name
        self.version = version
        self.log = RemoteLog(self)

    @classmethod
    def open_session(cls, transport: Transport, timeout_s: float = HELLO_TIMEOUT_S) -> Self:
        welcome = transport.open_session(timeout_s)
        return cls(transport, str(welcome.get("rig")), str(welcome.get("version")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    def execute(self, request: Request[Response]) -> Response:
        fields, parts = decode_message(self.transport.send_request(encode_request(request)))
        if "ok" not in fields:
            raise self._decode_error(fields)
        if (response_type := get_response_type(request)) is MultipartResponse:
            return cast(Response, MultipartResponse(fields["ok"], tuple(parts)))
        return validate_response(response_type, fields["ok"])

    def capture_piece(self) -> PieceProgress:
        """Trigger a capture, and return the first progress that has a result or a fault."""
        return next(
            progress
            for progress in follow_piece(self)
            if progress.result is not None or progress.fault
        )

    def get_file(self, key: str) -> bytes:
        """Return the content of the rig's file `key`, verified against that checksum."""
        content = b"".join(self.execute(GetFile(key)).parts)
        if compute_file_key(content) != key:
            raise create_protocol_error(f"file {key} fails its checksum")
        return content

    def _decode_error(self, fields: dict[str, Any]) -> RigError:
        with suppress(ValidationError):
            return RequestRejectedError(from_builtins(Message, fields.get("notice")))
        return RigError(str(fields.get("error")))


def follow_piece(
    rig: RequestExecutor, last: PieceProgress | None = None
) -> Iterator[PieceProgress]:
    """Yield the rig's progress, about once a second, with the piece or tray after `last`.

    On a real rig only the first piece is triggered, since the operator presses from then on.
    """
    if last is None or last.replay or last.practice:
        progress = rig.execute(Trigger())
    else:
        progress = rig.execute(GetResult(last.number + 1))
    has_turned = False
    while True:
        yield progress
        should_turn = progress.practice and progress.prompt == "turn" and not has_turned
        has_turned |= should_turn
        progress = rig.execute(Trigger() if should_turn else GetResult(progress.number))


def _group_images(counts: object, images: Sequence[bytes]) -> list[EncodedImages]:
    """Split `images` into one tuple per event, of the lengths in `counts`."""
    remaining = iter(images)
    return [
        tuple(islice(remaining, min(max(count, 0), 2)))
        for count in validate_response(list[int], counts)
    ]
