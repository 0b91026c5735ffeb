"""Feeds damaged input to our parsers. Each must raise our own error, quickly and in little memory.

Checksums are repaired for half of the cases, or nothing behind them would ever be reached.

python -m tools.fuzz [--cases 50000]
"""

import argparse
import json
import random
import struct
import tempfile
import time
import tracemalloc
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from cork_shared.core import framing
from cork_shared.core.errors import CorkError
from cork_shared.core.framing import (
    FrameReader,
    Packet,
    decode_frame,
    decode_message,
    decode_packet,
    encode_frame,
    encode_message,
)
from cork_shared.core.message import Message
from cork_shared.core.model import load_model
from cork_shared.events.schema import Event, HeadRecord, Piece
from cork_shared.protocol.inventory import (
    Inventory,
    Product,
    StoredModel,
    decode_inventory,
    encode_inventory,
)
from cork_shared.protocol.requests import Restore, decode_request
from cork_shared.util.typed_json import from_builtins, to_builtins

MAX_CPU_S = 2.0
MAX_MEMORY_BYTES = 64_000_000
# Tracing memory is slow, so only some cases are traced.
TRACE_INTERVAL = 10
SPLICES = (b"\0", b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x80" * 12, b"[", b"null", b"1e999", b"{a}")

Target = tuple[Sequence[bytes], Callable[[bytes], object]]


def mutate(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice((1, 1, 1, 2, 8))):
        offset = rng.randrange(len(data) + 1)
        head, tail = data[:offset], data[offset:]
        splice = rng.choice(SPLICES)
        flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in tail[:1])
        data = rng.choice(
            (
                head,
                head + flipped + tail[1:],
                head + flipped + tail[1:],
                head + rng.randbytes(1) + tail[1:],
                head + splice + tail[len(splice) :],
                head + splice + tail,
                head + tail[rng.randrange(32) :],
                head + tail[:64] + tail,
            )
        )
    return data


def parse_model(blob: bytes) -> None:
    """A model that loads must also run without a foreign error."""
    model = load_model(blob)
    model.self_test.verify(model.predictor)


def parse_repaired_model(blob: bytes) -> None:
    checked = blob[:8] + struct.pack("<I", len(blob)) + blob[12:-4]
    parse_model(checked + struct.pack("<I", zlib.crc32(checked)))


def parse_stream(data: bytes) -> None:
    framing.decode_packets(FrameReader().feed(data))
    decode_frame(data[1:-1])


def parse_message(message: bytes) -> None:
    record = from_builtins(Event, decode_message(message)[0]).decode_record()
    if isinstance(record, Piece):
        str(record.reason)


def build_targets(blobs: Sequence[bytes]) -> dict[str, Target]:
    reason, heads = Message("a pore of {size} mm", size=3), (HeadRecord((1, 2, 3), {"stain": 7}),)
    piece = Piece("0123456789ab-000001", "unsure", "1ª", 0.5, reason, heads=heads)
    entry = to_builtins(Event("0123456789ab", 2, 0, True, "piece", to_builtins(piece)))
    message = encode_message(entry, [b"\0" * 9, bytes(range(256))])
    envelope = Packet(framing.REQUEST, 1, 2, 0, len(message), 999, message).encode()
    product = Product(
        "Cork",
        ("A", "B"),
        24_000,
        (1, 2),
        model=StoredModel("1", "0" * 20),
        id="0" * 12,
        grade_ids=("0" * 8, "1" * 8),
    )
    inventory = Inventory("rig", (product,), "Cork")
    return {
        "envelope": ([envelope], parse_stream),
        "envelope, checksum repaired": (
            [decode_frame(envelope[1:-1])[:40]],
            lambda body: decode_packet(decode_frame(encode_frame(body)[1:-1])),
        ),
        "message": ([message], parse_message),
        "message, length repaired": (
            [json.dumps(entry).encode()],
            lambda text: parse_message(struct.pack("<I", len(text)) + text),
        ),
        "request, length repaired": (
            [json.dumps(to_builtins(Restore(inventory))).encode()],
            lambda text: decode_request(struct.pack("<I", len(text)) + text),
        ),
        "inventory": ([encode_inventory(inventory)], decode_inventory),
        "model": (blobs, parse_model),
        "model, checksum repaired": (blobs, parse_repaired_model),
    }


def fuzz_target(target: Target, cases: int, seed: int) -> Counter[str]:
    (corpus, parse), rng = target, random.Random(seed)
    for original in corpus:
        parse(original)
    outcomes: Counter[str] = Counter()
    for case in range(cases):
        data, traced = mutate(rng.choice(corpus), rng), case % TRACE_INTERVAL == 0
        if traced:
            tracemalloc.start()
        start_s = time.thread_time()
        try:
            parse(data)
            outcomes["accepted"] += 1
        except CorkError:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"case {case} of seed {seed}: {data.hex()}")
            raise
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < MAX_MEMORY_BYTES, f"case {case} took {peak} bytes"
        assert traced or time.thread_time() - start_s < MAX_CPU_S, f"case {case} is slow"
    return outcomes


def main() -> None:
    from cork_shared.core.predictor import METHODS
    from tools.rig_inputs import train_model, write_small_dataset

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=50_000, help="for each parser")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        photos = write_small_dataset(Path(name, "photos"))
        blobs = [
            train_model(photos, Path(name, "model.cork"), "--method", method) for method in METHODS
        ]
    for title, target in build_targets(blobs).items():
        outcomes = fuzz_target(target, options.cases, options.seed)
        print(f"{title:26} {outcomes['refused']:7} refused {outcomes['accepted']:7} accepted")


if __name__ == "__main__":
    main()
