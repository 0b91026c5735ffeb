"""Kills a real rig process at random moments of flashing, grading and teaching.

After each kill the rig must come up whole, with every piece, sample and model that it reported.

python -m tools.kill_rig [--kills 200]
"""

import argparse
import random
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cork_host.sync.client import RigClient
from cork_host.sync.discovery import connect, run_simulated_rig
from cork_host.sync.pull import pull
from cork_host.workspace.store import open_store
from cork_shared.core.model import load_model
from cork_shared.photos.discovery import find_pieces, read_frames
from cork_shared.protocol.connections import ConnectionLostError
from cork_shared.protocol.requests import Flash, GetStatus, Teach

ACTIVITIES = ("flashing", "grading", "teaching")
MAX_UPTIME_S = 0.3


@dataclass
class ExpectedState:
    """What the rig acknowledged, and the last request, which it may have applied silently."""

    models: set[str | None] = field(default_factory=lambda: {None})
    pieces: list[tuple[str | None, str, str | None]] = field(default_factory=list)
    samples: set[str] = field(default_factory=set)
    tally: Counter[str] = field(default_factory=Counter)


def kill_repeatedly(
    directory: Path, photos: Path, blobs: Sequence[bytes], kill_count: int, seed: int
) -> Counter[str]:
    rng, expected = random.Random(seed), ExpectedState()
    for run_index in range(kill_count + 1):
        with (
            run_simulated_rig(directory / "state", photos) as running,
            connect(running.link) as rig,
        ):
            verify_state(rig, directory / "pulled", expected)
            if run_index == kill_count:
                break
            if expected.models == {None}:
                flash_model(rig, blobs[0], expected)
            activity = ACTIVITIES[run_index % len(ACTIVITIES)]
            if activity == "teaching":
                rig.execute(Teach(rng.choice(rig.execute(GetStatus()).product.grades)))
            killer = threading.Timer(rng.uniform(0, MAX_UPTIME_S), running.process.kill)
            killer.start()
            with suppress(ConnectionLostError):
                run_activity(rig, activity, blobs, expected, rng)
            killer.join()
            expected.tally[f"kills while {activity}"] += 1
    return expected.tally


def run_activity(
    rig: RigClient,
    activity: str,
    blobs: Sequence[bytes],
    expected: ExpectedState,
    rng: random.Random,
) -> None:
    while True:
        if activity == "flashing":
            flash_model(rig, rng.choice(blobs), expected)
            continue
        result = rig.capture_piece().result
        assert result
        expected.pieces.append((result["piece"], result["status"], result["grade"]))
        expected.tally[f"reported {'samples' if activity == 'teaching' else 'pieces'}"] += 1


def flash_model(rig: RigClient, blob: bytes, expected: ExpectedState) -> None:
    model_id = load_model(blob).model_id
    expected.models.add(model_id)
    rig.execute(Flash(blob))
    expected.models = {model_id}
    expected.tally["reported flashes"] += 1


def verify_state(rig: RigClient, pull_directory: Path, expected: ExpectedState) -> None:
    status = rig.execute(GetStatus())
    model_id = status.model.model_id if status.model else None
    assert model_id in expected.models, f"the rig came up with model {model_id}"
    assert not status.alerts, status.alerts
    expected.models = {model_id}

    pull(rig.log, pull_directory)
    with open_store(pull_directory) as store:
        pieces = store.select_pieces("1 ORDER BY position")
        logged = [(store.get_record(p.id).name, p.status, p.grade) for p in pieces]
    assert logged[: len(expected.pieces)] == expected.pieces, "a reported piece is lost"
    assert len(logged) <= len(expected.pieces) + 1, "a piece is logged twice"
    expected.tally["stored but never reported"] += len(logged) - len(expected.pieces)
    expected.pieces = logged

    files = {sample.id: sample for sample in find_pieces([pull_directory])}
    assert files.keys() == {piece.id for piece in pieces if piece.is_sample}, "a sample is lost"
    for sample_id in files.keys() - expected.samples:
        assert len(read_frames(files[sample_id])) == 2
    expected.samples = set(files)


def main() -> None:
    from tools.rig_inputs import make_inputs

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        photos, blobs = make_inputs(Path(name))
        models = [blobs[method] for method in ("scaled", "simple", "neural")]
        tally = kill_repeatedly(Path(name), photos, models, options.kills, options.seed)
    for label, count in sorted(tally.items()):
        print(f"{count:6} {label}")
    print("Nothing that was reported is lost.")


if __name__ == "__main__":
    main()
