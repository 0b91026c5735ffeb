"""Benchmarks of a simulated rig: start-up, commands, panel, latency, trays and endurance."""

import json
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from cork_device.clock import Clock
from cork_device.storage.database import WritableLog, get_log_path
from cork_device.storage.recorder import Recorder
from cork_host.sync.client import RigClient
from cork_host.sync.discovery import SimulatedRig, connect, run_simulated_rig
from cork_host.sync.pull import pull
from cork_host.sync.transport import Transport
from cork_host.synthetic import make_piece, write_dataset
from cork_host.synthetic.trays import Board, make_tray, write_tray
from cork_shared.core.framing import BAUD_RATE
from cork_shared.events.from_result import SceneRecords
from cork_shared.events.schema import Piece, Setup
from cork_shared.protocol.connections import Connection, get_transmission_time_s, open_connection
from cork_shared.protocol.requests import Flash, GetStatus, StartLot, Teach
from cork_shared.util.names import REFERENCE_DIRECTORY
from tools.benchmarks.inputs import Inputs, to_gray
from tools.benchmarks.photos import time_per_frame
from tools.benchmarks.timing import (
    CORK,
    Cost,
    compare_with_numpy_import,
    format_duration,
    print_comparison,
    print_heading,
    print_row,
    print_scaling,
    time_call,
    time_cork,
    time_interleaved,
)

_LIVE_FRAME_INTERVAL_S = 0.22


class PanelClient:
    """An HTTP client of a rig's panel."""

    def __init__(self, panel: str) -> None:
        self._connection = HTTPConnection(urlsplit(panel).netloc)
        self.close = self._connection.close

    def get(self, path: str) -> bytes:
        self._connection.request("GET", f"/api/{path}")
        return self._read_response()

    def post(self, action: str, **arguments: object) -> bytes:
        headers = {"Content-Type": "application/json"}
        self._connection.request("POST", f"/api/{action}", json.dumps(arguments).encode(), headers)
        return self._read_response()

    def get_state(self, query: str = "") -> Any:
        return json.loads(self.get(f"state{query}"))

    def _read_response(self) -> bytes:
        response = self._connection.getresponse()
        body = response.read()
        if response.status >= 400:
            raise SystemExit(f"the panel returned status {response.status}: {body!r}")
        return body


@contextmanager
def poll_panel(panel: str) -> Iterator[None]:
    """Send the panel the requests that its page sends, at the same rate, in the background."""
    stop_event = threading.Event()
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(task, panel, stop_event) for task in (_poll_state, _poll_camera)]
        try:
            yield
        finally:
            stop_event.set()
        for task in futures:
            task.result()


def _poll_state(panel: str, stop_event: threading.Event) -> None:
    with closing(PanelClient(panel)) as client:
        state, displayed_id = client.get_state(), None
        while not stop_event.is_set():
            if state["recent"] and (latest_id := state["recent"][0]["id"]) != displayed_id:
                displayed_id = latest_id
                for side in 0, 1:
                    client.get(f"head/{displayed_id}/{side}")
            state = client.get_state(f"?after={state['revision']}")


def _poll_camera(panel: str, stop_event: threading.Event) -> None:
    with closing(PanelClient(panel)) as client:
        while not stop_event.wait(_LIVE_FRAME_INTERVAL_S):
            client.get("live")


_INITIAL_PIECE_COUNT = 12


def create_rig_state(state: Path, photos: Path, model: Path) -> Path:
    """A rig with that model, a few samples, and a few pieces in an open lot."""
    with run_simulated_rig(state, photos) as running, connect(running.link) as rig:
        grades = rig.execute(Flash(model.read_bytes())).grades
        for grade in grades[0], None:
            rig.execute(Teach(grade))
            if grade is None:
                rig.execute(StartLot("timed"))
            for _ in range(_INITIAL_PIECE_COUNT):
                rig.capture_piece()
    return state


def extend_rig_state(initial_state: Path, state: Path, pieces: int = 0, samples: int = 0) -> Path:
    """A copy of what `create_rig_state` made, with that many in its lot and that many taught."""
    shutil.copytree(initial_state, state)
    with closing(WritableLog(get_log_path(state), Clock())) as log:
        log.database.execute("PRAGMA synchronous = OFF")
        page = log.read_events(*log.list_ranges())
        recorder = Recorder(log, log.list_records(Setup)[0][1].definition)
        templates = [
            (piece, log.get_intact_sample(entry.boot, entry.seq), thumbnails)
            for entry, thumbnails in page
            if isinstance(piece := entry.decode_record(), Piece)
        ]
        for count, taught in (samples, True), (pieces, False):
            matching_templates = cycle(
                template for template in templates if bool(template[1]) == taught
            )
            for piece, sample, thumbnails in islice(
                matching_templates, max(count - _INITIAL_PIECE_COUNT, 0)
            ):
                (added,) = recorder.add_scene(
                    SceneRecords(None, (replace(piece, name=None),)), [sample]
                )
                recorder.add_thumbnails({added.id: thumbnails})
                log.database.execute("PRAGMA synchronous = OFF")
    return state


def read_memory_mb(rig: SimulatedRig, field: str = "VmHWM") -> float:
    """By default the peak. Only Linux tells."""
    status = Path(f"/proc/{rig.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


LATENCY_PIECE_COUNT = 400
_BASELINE_FRAME_COUNT = 28
_CAPTURE_SOURCES = {
    "frames": "both frames ready",
    "bench": "through the camera station's own steps",
}


def benchmark_latency(inputs: Inputs, state: Path) -> None:
    """Time the second frame's way to the outputs, while the panel polls and a laptop pulls.

    `state` holds a long log, which the laptop pulls over loopback as fast as it can.
    """
    photos = inputs.large
    print_heading(f"rig, second frame to outputs, with panel and pull running: {photos}")
    gray_frames = [to_gray(frame) for frame in photos.read_sample_frames(_BASELINE_FRAME_COUNT)]
    for source, name in _CAPTURE_SOURCES.items():
        peer = 2 * time_per_frame({"peer": (inputs.yardstick, gray_frames)})["peer"]
        work, sync = measure_latencies(
            source, photos.directory, inputs.train_model(photos), state
        ).T
        for statistic, percent in ("99th percentile", 99), ("median", 50):
            baseline_label = f"{inputs.yardstick_file.name} on two grey frames"
            print_comparison(
                f"{name}, {statistic}", np.percentile(work, percent), peer, baseline_label
            )
        slowest = f"99th percentile {format_duration(np.percentile(sync, 99))}"
        print_row("  and the log's sync on top, median", format_duration(np.median(sync)), slowest)


def measure_latencies(source: str, photos: Path, model: Path, state: Path) -> np.ndarray:
    """Return each piece's seconds of processing and of syncing the log, with shape (n, 2)."""
    command = [
        sys.executable,
        "-m",
        "tools.benchmarks.rig_timed",
        source,
        photos,
        f"--state={state}",
    ]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([*command, "--listen=0", "--panel-port=0"], text=True, **pipes) as rig:
        try:
            ready = json.loads(rig.stdout.readline())
            with connect(ready["link"]) as client:
                client.execute(Flash(model.read_bytes()))
            with (
                poll_panel(ready["panel"]),
                _pull_continuously(ready["link"], state.with_name("meanwhile")),
            ):
                print(LATENCY_PIECE_COUNT, file=rig.stdin, flush=True)
                return np.array(json.loads(rig.stdout.readline()))
        finally:
            rig.terminate()


@contextmanager
def _pull_continuously(link: str, directory: Path) -> Iterator[None]:
    """Repeat `cork pull` of the whole log in the background."""
    stop_event = threading.Event()

    def keep_pulling() -> None:
        while not stop_event.is_set():
            command = [*CORK, "pull", directory, f"--port={link}"]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as pull:
                while pull.poll() is None and not stop_event.wait(0.05):
                    pass
                pull.terminate()
            if pull.returncode and not stop_event.is_set():
                raise SystemExit("cork pull failed")
            shutil.rmtree(directory, ignore_errors=True)

    with ThreadPoolExecutor() as pool:
        puller = pool.submit(keep_pulling)
        try:
            yield
        finally:
            stop_event.set()
        puller.result()


TRAY_COUNT, CORKS_PER_TRAY = 3, 100
_REFERENCES = [(grade, 900 + grade) for grade in range(7)]


def benchmark_rig_trays(scratch: Path) -> None:
    """Time the check with reference corks, and the rig's trays against `cork grade`."""
    print_heading(
        f"rig, reference corks and {TRAY_COUNT} trays of {CORKS_PER_TRAY} at 4000x3000 (synthetic)"
    )
    photos, trays, model = scratch / "photos", scratch / "trays", scratch / "matched.cork"
    _write_tray_inputs(photos, trays)
    time_cork("train", photos, "-o", model, "--no-report")
    with run_simulated_rig(scratch / "checked", photos) as rig:
        time_cork("flash", model, port := f"--port={rig.link}")
        print_row(
            "cork check, without the handling", format_duration(time_cork("check", port).seconds)
        )
    with run_simulated_rig(scratch / "in-trays", trays) as rig:
        time_cork("flash", model, port := f"--port={rig.link}")
        time_cork("product", "edit", "--trays", port)
        graded = time_cork("trigger", f"--count={TRAY_COUNT}", port).seconds
        print_comparison(
            "cork trigger", graded, time_cork("grade", model, trays).seconds, "cork grade"
        )
        time_cork("teach", "Flor", port)
        print_row("teach a tray", format_duration(time_cork("trigger", port).seconds))
        print_row("the rig's peak memory", f"{read_memory_mb(rig):.0f} MB")


def _write_tray_inputs(photos: Path, trays: Path) -> None:
    references = write_dataset(photos, 8, seed=1) / REFERENCE_DIRECTORY
    references.mkdir()
    for grade, seed in _REFERENCES:
        for side, frame in zip("ab", make_piece(grade, seed), strict=True):
            Image.fromarray(frame).save(references / f"{seed}_{side}.png")
    for number in range(TRAY_COUNT):
        load = _REFERENCES + [(n % 7, 1000 * (number + 1) + n) for n in range(CORKS_PER_TRAY)]
        write_tray(trays / f"tray-{number}", make_tray(load, Board(9, 12), (4000, 3000), number))


LOT_SIZE, SAMPLE_COUNT = 50_000, 2_800
ROUNDS = 5
_PANEL_REQUEST_COUNT = 40
_SERVER_OPTIONS = ("--listen=0", "--panel-port=0")

Costs = dict[str, Cost]


def benchmark_rig(inputs: Inputs) -> None:
    """Time the rig, its panel, and the commands that talk to it over loopback."""
    photos, model, scratch = (
        inputs.usual.directory,
        inputs.train_model(inputs.usual),
        inputs.scratch,
    )
    initial_state = create_rig_state(scratch / "rig", photos, model)
    states = [
        extend_rig_state(
            initial_state, scratch / f"rig-{divisor}", LOT_SIZE // divisor, SAMPLE_COUNT // divisor
        )
        for divisor in (10, 1)
    ]
    print_heading(
        f"rig, with a lot of {LOT_SIZE:,} and {SAMPLE_COUNT:,} samples in its log: {inputs.usual}"
    )
    _benchmark_startup(initial_state, states[1], photos)
    models = [model, _train_second_model(photos, scratch)]
    usual, tenfold = (_measure_costs(state, photos, models) for state in states)
    for name in usual:
        print_scaling(name, usual[name], tenfold[name])
    _benchmark_status(states[1], photos)
    # A product with samples would refuse the large photos' model, if its grades differ.
    large = inputs.large
    initial_state = create_rig_state(
        scratch / "rig-large", large.directory, inputs.train_model(large)
    )
    benchmark_latency(
        inputs, extend_rig_state(initial_state, scratch / "rig-pulled", LOT_SIZE // 10)
    )
    for state in states:
        shutil.rmtree(state)
    benchmark_rig_trays(scratch / "rig-trays")


def _train_second_model(photos: Path, scratch: Path) -> Path:
    time_cork("train", photos, "-o", scratch / "other.cork", "--method=scaled", "--no-report")
    return scratch / "other.cork"


def _benchmark_startup(initial_state: Path, full_state: Path, photos: Path) -> None:
    def start(state: Path) -> Cost:
        start_s = time.perf_counter()
        with run_simulated_rig(state, photos, _SERVER_OPTIONS) as rig, connect(rig.link) as client:
            client.execute(GetStatus())
            return Cost(time.perf_counter() - start_s, read_memory_mb(rig))

    empty = shutil.copytree(
        initial_state, initial_state.with_name("rig-empty"), ignore=shutil.ignore_patterns("log")
    )
    logs = {"an empty log": empty, "that log": full_state}
    for log, cost in time_interleaved(
        {log: partial(start, state_directory) for log, state_directory in logs.items()}, 3
    ).items():
        label = f"start, to known answers passed, with {log}"
        print_row(label, format_duration(cost.seconds), f"{cost.peak_mb:.0f} MB")


def _benchmark_status(state: Path, photos: Path) -> None:
    with run_simulated_rig(state, photos) as rig:
        compare_with_numpy_import(
            {"cork status": partial(time_cork, "status", f"--port={rig.link}")}, 2 * ROUNDS
        )


def _measure_costs(state: Path, photos: Path, models: list[Path]) -> Costs:
    with run_simulated_rig(state, photos, _SERVER_OPTIONS) as rig:
        return _measure_command_costs(
            rig, state.with_name("pulled"), models
        ) | _measure_panel_costs(rig)


def _measure_command_costs(rig: SimulatedRig, pull_directory: Path, models: list[Path]) -> Costs:
    """Return the time and the peak memory of each command."""
    port, model_cycle = f"--port={rig.link}", cycle(models[::-1])
    pull = partial(time_cork, "pull", pull_directory, port)
    costs = {"cork pull of it all": pull()} | time_interleaved(
        {
            "cork pull of nothing new": pull,
            "cork flash": lambda: time_cork("flash", next(model_cycle), port),
        },
        ROUNDS,
    )
    shutil.rmtree(pull_directory)
    return costs


def _measure_panel_costs(rig: SimulatedRig) -> Costs:
    """Return the median time of each panel request, with the rig's peak memory."""
    seconds: dict[str, list[float]] = {}
    with closing(PanelClient(rig.panel)) as client:

        def time_request(name: str, request: partial[bytes]) -> None:
            seconds.setdefault(name, []).append(time_call(request))

        grades = client.get_state()["product"]["grades"]
        for name, teaching in ("panel: grade a piece", None), ("panel: teach a piece", grades[0]):
            client.post("teach", grade=teaching)
            for _ in range(_PANEL_REQUEST_COUNT):
                time_request(name, partial(client.post, "trigger"))
                time_request("panel: state", partial(client.get, "state"))
                piece = client.get_state()["recent"][0]
                time_request(
                    "panel: a head's picture", partial(client.get, f"head/{piece['id']}/0")
                )
                if not teaching and piece["status"] != "refused":
                    fix = partial(client.post, "correct", piece=piece["id"], grade=grades[-1])
                    time_request("panel: correct a grade", fix)
    return {name: Cost(median(times), read_memory_mb(rig)) for name, times in seconds.items()}


BALE_SIZE, TRAINING_PIECE_COUNT = 5_000, 350
STAGE_COUNT = 5
# The latency timer of the common USB serial chips, which delays the end of each response.
USB_LATENCY_S = 0.016


def benchmark_endurance(inputs: Inputs) -> None:
    """Measure the rig's memory over a long lot, and the bytes that a pull transfers. It is slow."""
    print_heading(f"rig, endurance, with the panel watched: {inputs.usual}")
    model, pull_directory = inputs.train_model(inputs.usual), inputs.scratch / "endurance-pulled"
    options = "--listen=0", "--panel-port=0"
    with run_simulated_rig(inputs.scratch / "endurance", inputs.usual.directory, options) as rig:
        port = f"--port={rig.link}"
        with connect(rig.link) as client:
            grade = client.execute(Flash(model.read_bytes())).grades[0]
        with poll_panel(rig.panel):
            time_cork("lot", "start", "bale", port)
            time_cork("trigger", f"--count={BALE_SIZE}", port)
            time_cork("lot", "end", port)
            _benchmark_pull(
                f"a bale of {BALE_SIZE:,}, until it can be reported", rig.link, pull_directory, True
            )
            _benchmark_pull("that bale's other pictures", rig.link, pull_directory)
            time_cork("lot", "start", "endurance", port)
            for stage in range(1, STAGE_COUNT + 1):
                rate = (
                    LOT_SIZE
                    // STAGE_COUNT
                    / time_cork("trigger", f"--count={LOT_SIZE // STAGE_COUNT}", port).seconds
                )
                memory = f"{read_memory_mb(rig, 'VmRSS'):.0f} MB"
                print_row(
                    f"memory after {stage * LOT_SIZE // STAGE_COUNT:,} pieces",
                    memory,
                    f"{rate:.0f} a second",
                )
            with connect(rig.link) as client:
                used_bytes = client.execute(GetStatus()).storage.used_bytes
            print_row("a piece in the log", f"{used_bytes / (LOT_SIZE + BALE_SIZE) / 1e3:.1f} kB")
            _benchmark_pull(f"that lot of {LOT_SIZE:,}", rig.link, pull_directory)
            time_cork("teach", grade, port)
            time_cork("trigger", f"--count={TRAINING_PIECE_COUNT}", port)
            _benchmark_pull(f"{TRAINING_PIECE_COUNT} taught pieces", rig.link, pull_directory)
        print_row("peak memory, over all of that", f"{read_memory_mb(rig):.0f} MB")


class CountingConnection:
    def __init__(self, line: Connection) -> None:
        self._line = line
        self.close = line.close
        self.bytes = self.exchanges = 0

    def read(self) -> bytes:
        self.bytes += len(data := self._line.read())
        return data

    def write(self, data: bytes) -> None:
        self.bytes += len(data)
        self.exchanges += 1
        self._line.write(data)


def _benchmark_pull(label: str, link: str, directory: Path, quick: bool = False) -> None:
    line = CountingConnection(open_connection(link, BAUD_RATE))
    with RigClient.open_session(Transport(line, link, BAUD_RATE)) as client:
        processing_s = time_call(partial(pull, client.log, directory, quick=quick))
    wire_s = get_transmission_time_s(line.bytes, BAUD_RATE)
    total_s = wire_s + processing_s + line.exchanges * USB_LATENCY_S
    print_row(
        f"pull of {label}",
        f"{line.bytes / 1e6:.1f} MB",
        f"{wire_s / 60:.2f} min at {BAUD_RATE:,} baud; "
        f"{total_s / 60:.2f} min with work and USB latency",
    )
