"""The core, unchanged, on the real MicroPython unix port."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import cork_shared
from cork_shared.core.framing import REQUEST, FrameReader, Packet, decode_message, encode_message
from cork_shared.core.model import dump_model, load_model
from tests.support.frozen_models import FROZEN_MODELS

MICROPYTHON = shutil.which("micropython")
pytestmark = pytest.mark.skipif(
    not MICROPYTHON, reason="MicroPython is not on the PATH; run 'make test-micropython'"
)


def run_micropython(*arguments, stdin=b""):
    environment = {"MICROPYPATH": str(Path(cork_shared.__file__).parents[1])}
    command = [MICROPYTHON, "-X", "heapsize=8m", *map(str, arguments)]
    process = subprocess.run(
        command, input=stdin, capture_output=True, env=os.environ | environment
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def predict_on_micropython(blob, pieces):
    message = encode_message({"pieces": pieces}, [blob])
    line = b"AT+GCAP\r\n" + Packet(REQUEST, 1, 1, total=len(message), data=message).encode()
    (response,) = FrameReader().feed(
        run_micropython(Path(__file__).with_name("on_micropython.py"), stdin=line)
    )
    return decode_message(response)[0]


def test_core_modules_import_on_micropython():
    modules = sorted(Path(cork_shared.__file__).with_name("core").glob("[a-z]*.py"))
    imports = "".join(f"import cork_shared.core.{module.stem}\n" for module in modules)
    assert run_micropython("-c", imports + "print('done')").strip() == b"done"


@pytest.mark.parametrize("path", FROZEN_MODELS, ids=lambda path: path.stem)
def test_predictor_on_micropython_matches_cpython(path):
    model = load_model(path.read_bytes())
    pieces = [
        [{name: value * percent // 100 for name, value in head.items()} for head in heads]
        for heads, _ in model.self_test.pieces
        for percent in (0, 80, 130, 400)
    ]
    # With the model, no more pieces than this fit in one frame.
    for first in range(0, len(pieces), 8):
        batch = pieces[first : first + 8]
        predictions = [model.predictor.predict(heads) for heads in batch]
        assert predict_on_micropython(path.read_bytes(), batch) == {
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


def test_load_model_on_micropython_rejects_bad_checksum():
    blob = bytearray(FROZEN_MODELS[0].read_bytes())
    blob[100] ^= 1
    assert "checksum" in predict_on_micropython(bytes(blob), [])["refused"]
