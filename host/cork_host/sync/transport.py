"""Stop-and-wait transport: one request at a time, with each packet retransmitted until answered."""

import json
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from cork_shared.core import framing
from cork_shared.core.errors import RequestRejectedError, RigError
from cork_shared.core.framing import MAX_FRAGMENT_BYTES, FrameReader, Packet, decode_json_object
from cork_shared.core.message import Message
from cork_shared.protocol.connections import Connection, get_transmission_time_s
from cork_shared.protocol.requests import Response
from cork_shared.util.typed_json import ValidationError, from_builtins

HELLO_TIMEOUT_S = 8.0
_PROGRESS_TIMEOUT_S = 10.0
# A rig that must recompile its kernels is busy for minutes.
_BUSY_TIMEOUT_S = 600.0
_BUSY_CALLBACK_DELAY_S = 3.0
_TURNAROUND_S = 0.7
_MAX_FRAGMENT_TIME_S = 0.75
_MIN_FRAGMENT_BYTES = 256
_PROGRESS_STEP_BYTES = 2048

# Wraps an iterable, given a label and its length, as a progress bar does.
ProgressTracker = Callable[[Iterable[Any], str, int], Iterable[Any]]


class RigUpgradeRequiredError(RequestRejectedError):
    """The rig runs an earlier release, whose link protocol this laptop does not speak."""

    def __init__(self, port: str) -> None:
        super().__init__(
            Message(
                "{port}: the rig runs an earlier Corkgrade; upgrade the rig with 'cork bundle', "
                "which keeps its products, lots and samples",
                port=port,
            )
        )


def validate_response(response_type: type[Response], value: object) -> Response:
    """Return `value`, which is part of a response, as `response_type`."""
    with translate_validation_errors():
        return from_builtins(response_type, value)


@contextmanager
def translate_validation_errors() -> Iterator[None]:
    """Turn a `ValidationError` on data from a rig into a protocol error."""
    try:
        yield
    except ValidationError as error:
        raise create_protocol_error(error) from None


def create_protocol_error(cause: object) -> RigError:
    """Return the error for a response that violates the protocol because of `cause`."""
    return RigError(
        Message(
            "the rig's answer makes no sense ({cause}); put the same Corkgrade on rig and laptop",
            cause=str(cause),
        )
    )


def skip_tracking(steps: Iterable[Any], label: str, total: int) -> Iterable[Any]:
    return steps


class Transport:
    """A session with the rig on `connection`. `on_busy` is called once per slow request."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        baud: int,
        on_busy: Callable[[], None] = lambda: None,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.name = name
        self.on_busy = on_busy
        self.track: ProgressTracker = skip_tracking
        self._connection = connection
        self._baud = baud
        self._now = now
        self._reader = FrameReader()
        self._session_id = 0
        self._request_number = 0
        self._max_fragment_bytes = min(
            MAX_FRAGMENT_BYTES, int(_MAX_FRAGMENT_TIME_S / get_transmission_time_s(1, baud))
        )
        self._fragment_bytes = self._max_fragment_bytes

    def open_session(self, timeout_s: float = HELLO_TIMEOUT_S) -> dict[str, Any]:
        """Open a session, set the rig's clock, and return the fields of its WELCOME packet."""
        nonce, deadline = secrets.randbits(32), self._now() + timeout_s
        while self._now() < deadline:
            body = json.dumps(
                {"protocol": framing.PROTOCOL_VERSION, "time_ms": time.time_ns() // 10**6}
            )
            hello = Packet(framing.HELLO, 0, nonce, data=body.encode())
            if welcome := self._exchange_once(hello, lambda reply: reply.kind == framing.WELCOME):
                return self._accept_welcome(welcome)
        raise RigError(
            f"{self.name}: no rig answers; check that it is switched on and has started, that the "
            f"cable's TX and RX are crossed, and that it runs at {self._baud} baud"
        )

    def send_request(self, request: bytes) -> bytes:
        """Send the encoded `request` in fragments, and return the reassembled response."""
        if len(request) > framing.MAX_REQUEST_BYTES:
            raise RigError(f"a request to the rig is limited to {framing.MAX_REQUEST_BYTES} bytes")
        self._request_number += 1
        reply = self._send_fragment(request, 0)
        for progress_offset in self._iter_progress_offsets(request):
            while reply.kind == framing.MORE and reply.offset < progress_offset:
                reply = self._send_fragment(request, reply.offset)
        response = bytearray((reply := self._wait_for_response(reply)).data)
        while len(response) < reply.total:
            response += self._fetch_fragment(len(response), framing.RESPONSE).data
        return bytes(response)

    def close(self) -> None:
        self._connection.close()

    def _iter_progress_offsets(self, request: bytes) -> Iterable[int]:
        """Return evenly spaced offsets up to the end of `request`, tracked if there are several."""
        offsets = range(
            _PROGRESS_STEP_BYTES, len(request) + _PROGRESS_STEP_BYTES, _PROGRESS_STEP_BYTES
        )
        return self.track(offsets, "Uploading", len(offsets)) if len(offsets) > 1 else offsets

    def _accept_welcome(self, welcome: Packet) -> dict[str, Any]:
        fields = decode_json_object(welcome.data)
        if (
            isinstance(protocol := fields.get("protocol"), int)
            and protocol < framing.PROTOCOL_VERSION
        ):
            raise RigUpgradeRequiredError(self.name)
        if protocol != framing.PROTOCOL_VERSION:
            raise RigError(
                Message(
                    "{port}: the rig speaks protocol {version} and this laptop {own_version}; "
                    "upgrade Corkgrade on the laptop",
                    port=self.name,
                    version=str(protocol),
                    own_version=framing.PROTOCOL_VERSION,
                )
            )
        self._session_id = welcome.session
        return fields

    def _send_fragment(self, request: bytes, offset: int) -> Packet:
        def build_packet() -> Packet:
            data = request[offset : offset + self._fragment_bytes]
            header = (self._session_id, self._request_number, offset, len(request))
            return Packet(framing.REQUEST, *header, self._fragment_bytes, data)

        def is_expected(reply: Packet) -> bool:
            if reply.kind == framing.MORE:
                return offset < reply.offset < len(request)
            return reply.kind in (framing.WAIT, framing.RESPONSE) and reply.offset == 0

        return self._exchange_with_retries(build_packet, is_expected)

    def _wait_for_response(self, reply: Packet) -> Packet:
        start_s, is_reported = self._now(), False
        while reply.kind == framing.WAIT:
            if self._now() > start_s + _BUSY_TIMEOUT_S:
                raise RigError(
                    Message(
                        "{port}: the rig stays busy; switch it off and on again", port=self.name
                    )
                )
            if self._now() > start_s + _BUSY_CALLBACK_DELAY_S and not is_reported:
                self.on_busy()
                is_reported = True
            reply = self._fetch_fragment(0, framing.RESPONSE, framing.WAIT)
        return reply

    def _fetch_fragment(self, offset: int, *kinds: int) -> Packet:
        return self._exchange_with_retries(
            lambda: Packet(
                framing.FETCH,
                self._session_id,
                self._request_number,
                offset,
                0,
                self._fragment_bytes,
            ),
            lambda reply: reply.kind in kinds and reply.offset == offset,
        )

    def _exchange_with_retries(
        self, build_packet: Callable[[], Packet], is_expected: Callable[[Packet], bool]
    ) -> Packet:
        """Return the expected reply.

        Each loss halves the fragment size, which suits a noisy line.
        """
        deadline = self._now() + _PROGRESS_TIMEOUT_S
        while self._now() < deadline:
            if reply := self._exchange_once(build_packet(), is_expected):
                self._fragment_bytes = min(
                    self._max_fragment_bytes, self._fragment_bytes + self._fragment_bytes // 16
                )
                return reply
            self._fragment_bytes = max(_MIN_FRAGMENT_BYTES, self._fragment_bytes // 2)
        raise RigError(
            Message(
                "{port}: the rig stopped answering; check the cable and the rig's power, then "
                "see how far it got with 'cork status'",
                port=self.name,
            )
        )

    def _exchange_once(
        self, packet: Packet, is_expected: Callable[[Packet], bool]
    ) -> Packet | None:
        """Send `packet`, and return the expected reply, or None after a timeout."""
        transmission_time_s = get_transmission_time_s(len(packet.data) + packet.limit, self._baud)
        deadline = self._now() + _TURNAROUND_S + transmission_time_s
        self._connection.write(packet.encode())
        while self._now() < deadline:
            for reply in framing.decode_packets(self._reader.feed(self._connection.read())):
                is_own_session = packet.kind == framing.HELLO or reply.session == packet.session
                if not is_own_session or reply.number != packet.number:
                    continue
                if reply.kind == framing.UNKNOWN_SESSION:
                    raise RigError(
                        Message(
                            "{port}: the rig restarted in the middle of the command; see how far "
                            "it got with 'cork status', then try again",
                            port=self.name,
                        )
                    )
                if is_expected(reply):
                    return reply
        return None
