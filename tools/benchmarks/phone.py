"""The time from a phone's photo to the response that its screen waits for."""

import shutil
import statistics
from functools import partial
from pathlib import Path

from cork_host.grading.capture import CaptureJob, CaptureSession
from cork_host.product.directory import MODEL_FILE, create_product
from cork_host.workbench.phone.app import create_phone_app
from cork_host.workbench.phone.pairing import Pairing
from cork_shared.photos.decoding import read_photo
from tools.benchmarks.timing import format_duration, print_heading, print_row, time_call

_ROUND_COUNT = 7


def benchmark_phone(root: Path, model: Path, files: list[str], origin: str) -> None:
    """Send the tray in `files` to a new workspace `root`, through the routes but no network."""
    root.mkdir()
    shutil.copy(model, create_product(root, "Cork", "24").directory / MODEL_FILE)
    session, pairing = CaptureSession(root), Pairing()
    client = create_phone_app(root, session, pairing).test_client()
    client.post("/api/pair", json={"token": pairing.token, "nonce": "0" * 16})
    pairing.accept_phone(pairing.check_number)
    first, second = (Path(file).read_bytes() for file in files)

    def send_photo(side: str, content: bytes) -> None:
        url = f"/api/photo?side={side}&revision={session.to_json()['revision']}"
        response = client.post(url, data=content, content_type="application/octet-stream")
        if response.status_code != 200:
            raise SystemExit(f"{url} failed: {response.text}")

    def fetch_map() -> None:
        send_photo("b", second)
        client.get(f"/api/trays/{session.tray_id}")
        client.get(f"/api/trays/{session.tray_id}/picture")

    rounds = []
    for index in range(_ROUND_COUNT):
        session.open_job(CaptureJob("lot", "Cork", lot=f"Bale {index}"))
        first_s = time_call(partial(send_photo, "a", first))
        # The tray is turned meanwhile.
        session.wait_until_idle()
        second_s = time_call(fetch_map)
        session.wait_until_idle()
        rounds.append((first_s, second_s, time_call(partial(read_photo, files[1]))))
    print_heading(f"a phone's tray, median of {_ROUND_COUNT} ({origin})")
    labels = "first photo to its check", "second photo to the map", "of which decoding"
    for label, durations in zip(labels, zip(*rounds, strict=True), strict=True):
        print_row(label, format_duration(statistics.median(durations)))
