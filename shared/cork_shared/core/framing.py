"""The serial link's encoding: frames, packets and messages. See docs/reference/protocol.md."""

import json
import struct
from binascii import crc32

from cork_shared.core.errors import RigError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


MAX_BODY_BYTES = 65_536
_COBS_BLOCK_BYTES = 254
# The code byte that precedes a block of each length.
_COBS_CODES = [bytes([length + 1]) for length in range(_COBS_BLOCK_BYTES + 1)]
_CRC_BYTES = 4
MAX_ENCODED_BYTES = (
    MAX_BODY_BYTES + _CRC_BYTES + (MAX_BODY_BYTES + _CRC_BYTES) // _COBS_BLOCK_BYTES + 1
)


class LinkError(RigError):
    """The bytes are not a valid frame, packet or message."""


def cobs_encode(data: bytes) -> bytes:
    """Return `data` in Cheshire and Baker's Consistent Overhead Byte Stuffing.

    The result has no zero byte, so a receiver finds the next frame after any noise.
    """
    blocks = []
    for run in data.split(b"\0"):
        start = 0
        while len(run) - start >= _COBS_BLOCK_BYTES:
            blocks.append(_COBS_CODES[_COBS_BLOCK_BYTES] + run[start : start + _COBS_BLOCK_BYTES])
            start += _COBS_BLOCK_BYTES
        blocks.append(_COBS_CODES[len(run) - start] + run[start:])
    if run and len(run) % _COBS_BLOCK_BYTES == 0:
        blocks.pop()  # A full block at the very end needs no empty one after it.
    return b"".join(blocks)


def cobs_decode(encoded: bytes) -> bytes:
    if not encoded or b"\0" in encoded:
        raise LinkError("a frame is empty or contains a zero byte")
    data = bytearray()
    offset, end = 0, len(encoded)
    while offset < end:
        code = encoded[offset]
        data += encoded[offset + 1 : offset + code]
        offset += code
        if code <= _COBS_BLOCK_BYTES and offset < end:
            data.append(0)
    if offset > end:
        raise LinkError("a frame is truncated")
    return bytes(data)


def encode_frame(body: bytes) -> bytes:
    """Return the frame for `body`: its COBS encoding with a CRC-32, between two zero bytes."""
    if len(body) > MAX_BODY_BYTES:
        raise LinkError("a frame is too long")
    return b"\0" + cobs_encode(body + struct.pack("<I", crc32(body))) + b"\0"


def decode_frame(encoded: bytes) -> bytes:
    """Return the body of the frame `encoded`, which excludes the two zero delimiters."""
    if len(encoded) > MAX_ENCODED_BYTES:
        raise LinkError("a frame is too long")
    data = cobs_decode(encoded)
    body = data[:-_CRC_BYTES]
    if data[-_CRC_BYTES:] != struct.pack("<I", crc32(body)):
        raise LinkError("a frame fails its checksum")
    return body


class FrameReader:
    """Extracts valid frames from a byte stream, and buffers at most one frame."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self.damaged_count = 0

    def feed(self, data: bytes) -> "list[bytes]":
        """Return the bodies of the valid frames that `data` completes."""
        bodies = []
        runs = data.split(b"\0")
        for run in runs[:-1]:
            self._append_pending(run)
            if self._pending:
                try:
                    bodies.append(decode_frame(bytes(self._pending)))
                except LinkError:
                    self.damaged_count += 1
                self._pending = bytearray()
        self._append_pending(runs[-1])
        return bodies

    def _append_pending(self, run: bytes) -> None:
        # One byte past the limit is enough for `decode_frame` to reject the frame.
        self._pending.extend(run[: MAX_ENCODED_BYTES + 1 - len(self._pending)])


PROTOCOL_VERSION = 2
BAUD_RATE = 921_600

# From the laptop.
HELLO = 0x01
REQUEST = 0x02
FETCH = 0x03
# From the rig. The top bit keeps either side from taking its own echo for the other.
WELCOME = 0x81
MORE = 0x82
RESPONSE = 0x83
WAIT = 0x84
UNKNOWN_SESSION = 0x85

_HEADER = "<BIIIII"
_HEADER_BYTES = 21
MAX_FRAGMENT_BYTES = MAX_BODY_BYTES - _HEADER_BYTES
MAX_REQUEST_BYTES = 8 << 20
MAX_RESPONSE_BYTES = 64 << 20


class Packet:
    """`data` lies at `offset` in a message of `total` bytes; `limit` caps the slice sent back."""

    def __init__(
        self,
        kind: int,
        session: int,
        number: int,
        offset: int = 0,
        total: int = 0,
        limit: int = 0,
        data: bytes = b"",
    ) -> None:
        self.kind = kind
        self.session = session
        self.number = number
        self.offset = offset
        self.total = total
        self.limit = limit
        self.data = data

    def encode(self) -> bytes:
        fields = (self.session, self.number, self.offset, self.total, self.limit)
        # MicroPython's pack would wrap such a value silently.
        if min(fields) < 0 or max(fields) >> 32:
            raise LinkError("a packet's field is out of range")
        return encode_frame(struct.pack(_HEADER, self.kind, *fields) + self.data)


def decode_packet(body: bytes) -> Packet:
    if len(body) < _HEADER_BYTES:
        raise LinkError("a packet is cut off")
    kind, session, number, offset, total, limit = struct.unpack(_HEADER, body[:_HEADER_BYTES])
    data = body[_HEADER_BYTES:]
    if kind in (REQUEST, RESPONSE):
        max_bytes = MAX_REQUEST_BYTES if kind == REQUEST else MAX_RESPONSE_BYTES
        if not data or not offset + len(data) <= total <= max_bytes:
            raise LinkError("a packet's slice lies outside its message")
    return Packet(kind, session, number, offset, total, limit, data)


def decode_packets(bodies: "list[bytes]") -> "list[Packet]":
    """The packets among `bodies`; anything else is line noise."""
    packets = []
    for body in bodies:
        try:  # noqa: SIM105 (MicroPython has no contextlib)
            packets.append(decode_packet(body))
        except LinkError:
            pass
    return packets


MAX_JSON_BYTES = 4 << 20
MAX_PARTS = 4096


def encode_message(fields: "dict[str, Any]", parts: "Sequence[bytes]" = ()) -> bytes:
    """Return the JSON object `fields` and the binary `parts`, each with a 32-bit length prefix."""
    sections = [json.dumps(fields, separators=(",", ":")).encode()] + list(parts)
    return b"".join(struct.pack("<I", len(section)) + section for section in sections)


def decode_message(message: bytes) -> "tuple[dict[str, Any], list[bytes]]":
    """Return the JSON object and the binary parts. Raises `LinkError` if `message` is invalid."""
    sections: list[bytes] = []
    offset = 0
    while offset < len(message):
        start = offset + 4
        if start > len(message) or len(sections) > MAX_PARTS:
            raise LinkError("a message is cut off or has too many parts")
        offset = start + struct.unpack("<I", message[offset:start])[0]
        if offset > len(message):
            raise LinkError("a message is cut off")
        sections.append(message[start:offset])
    if not sections:
        raise LinkError("a message is empty")
    return decode_json_object(sections[0]), sections[1:]


def decode_json_object(text: bytes) -> "dict[str, Any]":
    try:
        fields = json.loads(text.decode()) if len(text) <= MAX_JSON_BYTES else None
    except (ValueError, RuntimeError):  # Excessive nesting raises RuntimeError.
        fields = None
    if not isinstance(fields, dict):
        raise LinkError("a message holds no JSON object")
    return fields
