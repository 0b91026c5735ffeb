"""Runs on MicroPython: reads models and pieces from a noisy stream, and writes their grades."""

import sys

from cork_shared.core.errors import ModelError
from cork_shared.core.framing import (
    FrameReader,
    decode_message,
    decode_packets,
    encode_frame,
    encode_message,
)
from cork_shared.core.model import dump_model, load_model

for packet in decode_packets(FrameReader().feed(sys.stdin.buffer.read())):
    fields, (blob,) = decode_message(packet.data)
    try:
        model = load_model(blob)
        model.self_test.verify(model.predictor)
        predictions = [model.predictor.predict(heads) for heads in fields["pieces"]]
        response = {
            "model_id": model.model_id,
            "rewritten": load_model(dump_model(model)).model_id,
            "decisions": [
                [
                    prediction.grade,
                    prediction.confidence,
                    prediction.is_confident,
                    str(prediction.reason),
                ]
                for prediction in predictions
            ],
        }
    except ModelError as error:
        response = {"refused": str(error)}
    sys.stdout.buffer.write(encode_frame(encode_message(response)))
