"""Serves the link protocol on a serial port, or on loopback TCP for a simulated rig."""

import json
import logging
import secrets
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import closing, suppress

from cork_device.runtime.rig import Rig
from cork_shared.core import framing
from cork_shared.core.errors import CorkError, RequestRejectedError, RigError
from cork_shared.core.framing import (
    MAX_FRAGMENT_BYTES,
    MAX_RESPONSE_BYTES,
    FrameReader,
    Packet,
    decode_json_object,
    encode_message,
)
from cork_shared.protocol.connections import (
    Connection,
    ConnectionLostError,
    SocketConnection,
    open_connection,
)
from cork_shared.protocol.requests import MultipartResponse, UnknownRequestError, decode_request
from cork_shared.util.runtime import get_installed_version
from cork_shared.util.typed_json import from_builtins, to_builtins

_MAX_SESSIONS = 8
# The longest wait for a response before replying WAIT; well below the laptop's resend timeout.
_HOLD_S = 0.3
# A time outside the years 2020 to 2200 means that the laptop's clock is wrong.
_VALID_TIME_RANGE_MS = range(1_577_836_800_000, 7_258_118_400_000)
_REOPEN_INTERVAL_S = 0.5


class _Exchange:
    """A session's latest request of `total` bytes, and its response once that is ready."""

    def __init__(self, number: int, total: int) -> None:
        self.number = number
        self.total = total
        self.request = bytearray()
        self.worker: threading.Thread | None = None
        self.response = b""


class LinkServer:
    """Reassembles requests, runs each at most once, and returns its response in fragments.

    `handle_hello` maps a hello's body to the welcome's fields. `handle_message` maps a request to
    its response, and must not raise.
    """

    def __init__(
        self,
        handle_hello: Callable[[bytes], dict[str, object]],
        handle_message: Callable[[bytes], bytes],
        hold_s: float = _HOLD_S,
    ) -> None:
        self._handle_hello = handle_hello
        self._handle_message = handle_message
        self._hold_s = hold_s
        self._lock = threading.Lock()
        self._exchanges: OrderedDict[int, _Exchange] = OrderedDict()
        self._sessions_by_hello: dict[int, int] = {}

    def serve(self, connection: Connection) -> None:
        """Reply to packets until `connection` raises `ConnectionLostError`."""
        reader = FrameReader()
        while True:
            for packet in framing.decode_packets(reader.feed(connection.read())):
                if reply := self.reply_to(packet):
                    connection.write(reply.encode())

    def reply_to(self, packet: Packet) -> Packet | None:
        """Return the reply to `packet`, or None if it needs none."""
        if packet.kind not in (framing.HELLO, framing.REQUEST, framing.FETCH):
            return None
        with self._lock:
            if packet.kind == framing.HELLO:
                return self._open_session(packet)
            if packet.session not in self._exchanges:
                return Packet(framing.UNKNOWN_SESSION, packet.session, packet.number)
            exchange = self._receive_fragment(packet)
        if exchange is None:
            return None
        if exchange.worker is None:
            return Packet(framing.MORE, packet.session, packet.number, len(exchange.request))
        exchange.worker.join(self._hold_s)
        if not exchange.response:
            return Packet(framing.WAIT, packet.session, packet.number)
        start = packet.offset if packet.kind == framing.FETCH else 0
        data = exchange.response[start : start + min(packet.limit, MAX_FRAGMENT_BYTES)]
        total = len(exchange.response)
        return Packet(framing.RESPONSE, packet.session, packet.number, start, total, data=data)

    def _open_session(self, hello: Packet) -> Packet:
        """Return the welcome.

        The rig picks session ids, so none outlives its deduplication state.
        """
        if hello.number not in self._sessions_by_hello:
            self._sessions_by_hello[hello.number] = session = secrets.randbits(32)
            self._exchanges[session] = _Exchange(0, 1)
            if len(self._exchanges) > _MAX_SESSIONS:
                self._exchanges.popitem(last=False)
                self._sessions_by_hello = {
                    number: session_id
                    for number, session_id in self._sessions_by_hello.items()
                    if session_id in self._exchanges
                }
        body = json.dumps(
            {"protocol": framing.PROTOCOL_VERSION} | self._handle_hello(hello.data)
        ).encode()
        return Packet(
            framing.WELCOME, self._sessions_by_hello[hello.number], hello.number, data=body
        )

    def _receive_fragment(self, packet: Packet) -> _Exchange | None:
        """Add `packet` to its exchange and return that, or None if it is of an earlier request."""
        self._exchanges.move_to_end(packet.session)
        exchange = self._exchanges[packet.session]
        if packet.kind == framing.REQUEST and packet.number > exchange.number:
            exchange = self._exchanges[packet.session] = _Exchange(packet.number, packet.total)
        if packet.number != exchange.number:
            return None
        received_bytes = len(exchange.request)
        if (
            packet.kind == framing.REQUEST
            and packet.total == exchange.total
            and packet.offset <= received_bytes
        ):
            exchange.request += packet.data[received_bytes - packet.offset :]
        if exchange.worker is None and len(exchange.request) == exchange.total:
            exchange.worker = threading.Thread(
                target=self._run_request, args=(exchange,), daemon=True
            )
            exchange.worker.start()
        return exchange

    def _run_request(self, exchange: _Exchange) -> None:
        exchange.response = self._handle_message(bytes(exchange.request))


class RequestDispatcher:
    """Decodes the link's messages for a `Rig`, and encodes its responses and errors."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig

    def handle_hello(self, hello: bytes) -> dict[str, object]:
        with suppress(CorkError):
            time_ms = from_builtins(int, decode_json_object(hello).get("time_ms"))
            if time_ms in _VALID_TIME_RANGE_MS:
                self._rig.set_clock(time_ms)
        return {"rig": self._rig.get_snapshot().rig, "version": get_installed_version()}

    def handle_message(self, message: bytes) -> bytes:
        try:
            return self._build_response(message)
        except RequestRejectedError as rejection:
            return encode_message(
                {"error": str(rejection), "notice": to_builtins(rejection.message)}
            )
        except UnknownRequestError as unknown_request:
            cause = (
                f"Corkgrade {get_installed_version()} on the rig {unknown_request}; upgrade the rig"
            )
            return encode_message({"error": cause})
        except CorkError as error:
            return encode_message({"error": str(error)})
        except Exception as error:
            logging.getLogger(__name__).exception("a request failed")
            return encode_message({"error": f"the rig failed ({error!r}); restart it"})

    def _build_response(self, message: bytes) -> bytes:
        result = self._rig.execute(decode_request(message))
        value, parts = result if isinstance(result, MultipartResponse) else (result, ())
        response = encode_message({"ok": to_builtins(value)}, parts)
        if len(response) > MAX_RESPONSE_BYTES:
            raise CorkError("the answer is too large for the link; export to a USB stick")
        return response


def serve_port(
    server: LinkServer,
    port_name: str,
    baud: int,
    connection: Connection | None,
    report_error: Callable[[str], None],
) -> None:
    """Serve `port_name` in a background thread, starting with `connection` if it is open.

    A lost port is reopened. `report_error` is called whenever the error differs from the last.
    """

    def serve_forever(connection: Connection | None) -> None:
        last_error = ""
        while True:
            try:
                with closing(connection or open_connection(port_name, baud)) as open_port:
                    server.serve(open_port)
            except RigError as error:
                if str(error) != last_error:
                    report_error(last_error := str(error))
            connection = None
            time.sleep(_REOPEN_INTERVAL_S)

    threading.Thread(target=serve_forever, args=(connection,), name="link", daemon=True).start()


def serve_loopback(server: LinkServer, port: int) -> str:
    """Serve a loopback TCP `port` in a background thread, and return the URL for `cork --port`."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError:
        raise CorkError(f"port {port} is taken; give --listen another, or 0 for any") from None
    url = f"socket://127.0.0.1:{listener.getsockname()[1]}"

    def serve_client(connection: socket.socket) -> None:
        with connection, suppress(ConnectionLostError, OSError):
            server.serve(SocketConnection(url, connection))

    def accept_clients() -> None:
        while True:
            with suppress(ConnectionError):
                threading.Thread(
                    target=serve_client, args=(listener.accept()[0],), daemon=True
                ).start()

    threading.Thread(target=accept_clients, name="link", daemon=True).start()
    return url
