"""Envelopes, packets and messages: right by an independent reference, and safe on any input."""

import contextlib
import json
import zlib

import pytest
from cobs import cobs
from hypothesis import example, given
from hypothesis import strategies as st

from cork_shared.core import framing
from cork_shared.core.framing import (
    FrameReader,
    LinkError,
    Packet,
    decode_frame,
    decode_message,
    decode_packet,
    encode_frame,
    encode_message,
)
from cork_shared.core.message import Message
from cork_shared.events.schema import KINDS, HeadRecord, Piece
from cork_shared.util.typed_json import ValidationError, from_builtins, to_builtins

# Runs around COBS's block length are where encoders differ.
runs = st.sampled_from([0, 1, 253, 254, 255, 508, 509]).map(lambda length: b"\x07" * length)
bodies = st.binary(max_size=600) | st.lists(runs, min_size=1, max_size=4).map(b"\0".join)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=8,
)
PIECE = Piece(
    "0123456789ab-000001",
    "unsure",
    "1ª",
    0.5,
    Message("a pore of {size} mm", size="3.1"),
    heads=(HeadRecord((1, 2, 3), {"contrast": 7}),),
)


@given(bodies)
def test_an_envelope_is_the_cobs_of_body_and_crc(body):
    expected = cobs.encode(body + zlib.crc32(body).to_bytes(4, "little"))
    assert encode_frame(body) == b"\0" + expected + b"\0"
    assert decode_frame(expected) == body


@given(bodies)
def test_stuffing_agrees_with_the_cobs_library(data):
    assert framing.cobs_encode(data) == cobs.encode(data)
    assert framing.cobs_decode(cobs.encode(data)) == data


@given(st.binary(min_size=1, max_size=40))
def test_unstuffing_refuses_what_the_cobs_library_refuses(encoded):
    try:
        expected = cobs.decode(encoded)
    except cobs.DecodeError:
        with pytest.raises(LinkError):
            framing.cobs_decode(encoded)
    else:
        assert framing.cobs_decode(encoded) == expected


def test_every_truncation_and_bit_flip_of_an_envelope_is_refused():
    encoded = encode_frame(bytes(range(256)) + b"\0\0cork")[1:-1]
    whole = int.from_bytes(encoded)
    flips = [(whole ^ 1 << bit).to_bytes(len(encoded)) for bit in range(8 * len(encoded))]
    for damaged in [*flips, *(encoded[:length] for length in range(len(encoded)))]:
        with pytest.raises(LinkError):
            decode_frame(damaged)


@given(st.lists(st.tuples(st.binary(max_size=30), bodies), max_size=5), st.integers(1, 300))
def test_envelopes_are_found_among_noise_however_the_stream_is_cut(items, step):
    stream = b"".join(noise + encode_frame(body) for noise, body in items)
    reader = FrameReader()
    found = [b for at in range(0, len(stream), step) for b in reader.feed(stream[at : at + step])]
    assert [body for body in found if body] == [body for _, body in items if body]


def test_endless_noise_is_not_kept():
    reader = FrameReader()
    for _ in range(50):
        assert reader.feed(b"\xff" * 100_000) == []
    assert len(reader._pending) <= framing.MAX_ENCODED_BYTES + 1
    largest = b"\x01" * framing.MAX_BODY_BYTES
    assert reader.feed(encode_frame(largest)) == [largest]


def test_the_hello_is_frozen():
    body = bytes.fromhex("01 00000000 07000000 00000000 00000000 00000000") + b"{}"
    assert Packet(framing.HELLO, 0, 7, data=b"{}").encode() == encode_frame(body)


@pytest.mark.parametrize(
    ("offset", "total", "data"),
    [(0, 0, b""), (3, 4, b"ab"), (0, framing.MAX_REQUEST_BYTES + 1, b"a")],
)
def test_a_slice_outside_its_message_is_refused(offset, total, data):
    with pytest.raises(LinkError):
        decode_packet(
            decode_frame(Packet(framing.REQUEST, 1, 1, offset, total, 9, data).encode()[1:-1])
        )


@given(st.dictionaries(st.text(), st.integers() | st.text()), st.lists(st.binary(), max_size=3))
def test_a_message_comes_back_whole(fields, parts):
    assert decode_message(encode_message(fields, parts)) == (fields, parts)


def test_every_truncation_of_a_message_is_refused():
    message = encode_message({"op": "flash", "product": "Rolhas ção"})
    for length in range(len(message)):
        with pytest.raises(LinkError):
            decode_message(message[:length])


@given(st.binary(max_size=60))
@example(b"[" * 100_000)
@example(b'{"a":' + b"9" * 100_000 + b"}")
@example(b'{"a":"\xff"}')
def test_any_bytes_parse_or_raise_our_own_error(data):
    with contextlib.suppress(LinkError):
        assert isinstance(decode_packet(data), Packet)
    for message in data, len(data).to_bytes(4, "little") + data:
        with contextlib.suppress(LinkError):
            assert isinstance(decode_message(message)[0], dict)


def test_a_record_survives_json_and_fields_of_later_versions():
    plain = json.loads(json.dumps(to_builtins(PIECE)))
    assert from_builtins(Piece, plain | {"weight_mg": 3500}) == PIECE


@given(st.sampled_from(sorted(vars(PIECE))), json_values, st.sampled_from(list(KINDS.values())))
def test_any_json_is_a_record_or_raises_our_own_error(name, value, kind):
    for plain in value, to_builtins(PIECE) | {name: value}:
        with contextlib.suppress(ValidationError):
            assert isinstance(from_builtins(kind, plain), kind)


@pytest.mark.parametrize(
    "template", ["{a.__class__}", "{a:>999999999}", "{b}", "{", "{0}", "{a:,}"]
)
def test_a_notice_from_elsewhere_can_only_fill_in_its_values(template):
    with pytest.raises(ValidationError):
        from_builtins(Message, {"template": template, "values": {"a": "text"}})
