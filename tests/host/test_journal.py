"""Changes to a folder are whole, can be undone, and survive a kill at any point."""

import errno
import itertools
import json
import os
import threading
from pathlib import Path

import pytest

from cork_host import journal, journal_steps
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.util import files
from tests.support.paths import read_visible_files
from tests.support.simulated_disk import SimulatedDisk, write_disk_state

BEFORE = {"A/1.png": b"one", "B/2.png": b"two", "grades.txt": b"A\nB\n"}
AFTER = {"B/1.png": b"one", "C/2.png": b"two", "grades.txt": b"B\nA\nC\n", "new.txt": b"new"}


class Killed(BaseException):
    pass


@pytest.fixture
def root(tmp_path):
    for name, data in BEFORE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return tmp_path


def swap_and_split(root):
    """A swap reuses names, so running its steps a second time would do harm."""
    with journal.open_transaction(root, Message("Swapped {grade}", grade="A")) as change:
        change.write_file(root / "grades.txt", AFTER["grades.txt"])
        for source, target in ("A", "aside"), ("B", "A"), ("aside", "B"):
            change.move_path(root / source, root / target)
        change.create_directory(root / "C")
        change.move_path(root / "A/2.png", root / "C/2.png")
        change.write_file(root / "new.txt", b"new")


def undo(root):
    return journal.undo_entry(root, journal.get_latest_entries(root)[0].id)


def test_a_change_is_undone_and_redone(root):
    swap_and_split(root)
    assert read_visible_files(root) == AFTER
    assert str(undo(root)) == "Swapped A"
    assert read_visible_files(root) == BEFORE and not (root / "C").exists()
    journal.redo_entry(root, journal.get_latest_entries(root)[1].id)
    assert read_visible_files(root) == AFTER
    assert journal.get_latest_entries(root)[1] is None


@pytest.mark.parametrize("undoing", [False, True])
@pytest.mark.parametrize("moment", range(14))
def test_a_kill_before_or_after_any_step_is_made_good(root, monkeypatch, moment, undoing):
    if undoing:
        swap_and_split(root)
    moments = itertools.count()

    def mortal(run):
        def wrapped(step, root):
            if next(moments) == moment:
                raise Killed
            result = run(step, root)
            if next(moments) == moment:
                raise Killed
            return result

        return wrapped

    with monkeypatch.context() as patch, pytest.raises(Killed):
        for kind in journal_steps.Move, journal_steps.Replace, journal_steps.Directory:
            patch.setattr(kind, "run", mortal(kind.run))
        (undo if undoing else swap_and_split)(root)
    journal.recover_interrupted(root / "A")
    assert read_visible_files(root) == (BEFORE if undoing else AFTER)
    assert (journal.get_latest_entries(root)[0] is None) == undoing


def test_a_step_that_fails_takes_the_earlier_ones_back(root):
    with pytest.raises(InputRejectedError, match="exists already"):  # noqa: SIM117
        with journal.open_transaction(root, Message("Moved")) as change:
            change.write_file(root / "grades.txt", b"other")
            change.move_path(root / "A/1.png", root / "B/2.png")
    assert read_visible_files(root) == BEFORE
    assert journal.get_latest_entries(root) == (None, None)


def test_undoing_a_rename_carries_along_what_was_pulled_since(root):
    with journal.open_transaction(root, Message("Renamed")) as change:
        change.move_path(root / "A", root / "Flor")
    (root / "Flor/3.png").write_bytes(b"three")
    undo(root)
    assert read_visible_files(root) == BEFORE | {"A/3.png": b"three"}


@pytest.mark.parametrize("name", ["grades.txt", "C/3.png"])
def test_an_undo_never_destroys_what_was_written_since(root, name):
    swap_and_split(root)
    (root / name).write_bytes(b"later")
    with pytest.raises(InputRejectedError, match="changed since"):
        undo(root)
    assert read_visible_files(root) == AFTER | {name: b"later"}


def test_only_the_change_that_the_user_saw_is_undone(root):
    swap_and_split(root)
    seen = journal.get_latest_entries(root)[0].id
    with journal.open_transaction(root, Message("From another tab")) as change:
        change.write_file(root / "new.txt", b"newer")
    with pytest.raises(InputRejectedError, match="another change"):
        journal.undo_entry(root, seen)


@pytest.mark.parametrize("target", ["../out.png", "{outside}/out.png", "A/../../out.png"])
def test_a_strangers_history_moves_nothing_out_of_the_folder(root, target):
    inner = root / "workshop"
    (inner / journal.FOLDER / ("0" * 12)).mkdir(parents=True)
    (inner / "1.png").write_bytes(b"one")
    running = {"id": "0" * 12, "label": {"template": "Moved", "values": {}}}
    move = {"type": "Move", "source": "1.png", "target": target.format(outside=root)}
    for name, text in (
        ("history.json", json.dumps({"running": running})),
        (f"{'0' * 12}/steps.json", json.dumps([move])),
        (f"{'0' * 12}/progress", ""),
    ):
        (inner / journal.FOLDER / name).write_text(text)
    journal.recover_interrupted(inner)
    assert read_visible_files(root) == BEFORE | {"workshop/1.png": b"one"}


def test_changes_from_many_threads_all_count(root):
    def count():
        for _ in range(5):
            with journal.open_transaction(root, Message("Counted")) as change:
                change.write_file(root / "A/1.png", (root / "A/1.png").read_bytes() + b"!")

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (root / "A/1.png").read_bytes() == b"one" + b"!" * 20


def add_photo(root):
    (scratch_file := root / ".scratch").write_bytes(b"three")
    with journal.open_transaction(root, Message("Added")) as change:
        change.write_file(root / "grades.txt", b"other")
        change.add_file(scratch_file, root / "A/3.png")


def test_undo_keeps_added_photo_that_was_overwritten(root):
    add_photo(root)
    (root / "A/3.png").write_bytes(b"retake")
    with pytest.raises(InputRejectedError, match=r"A/3\.png was changed since"):
        undo(root)
    with journal.open_transaction(root, Message("Later")) as change:
        change.write_file(root / "new.txt", b"new")
    expected = {"A/3.png": b"retake", "grades.txt": b"other", "new.txt": b"new"}
    assert read_visible_files(root) == BEFORE | expected


def test_undo_takes_back_unchanged_added_photo(root):
    add_photo(root)
    undo(root)
    assert read_visible_files(root) == BEFORE
    swap_and_split(root)
    assert not (root / ".removed").exists()


def test_undo_keeps_retake_from_history_without_digests(root):
    """The files are as commit bb6fa0f wrote them."""
    entry_id = "0123456789ab"
    entry_directory = f"{journal.FOLDER}/{entry_id}"
    entry = {"id": entry_id, "label": {"template": "Added", "values": {}}}
    history = {"format": 1, "done": [entry], "undone": [], "running": None, "action": "do"}
    stored_steps = [
        {"type": "Folder", "path": "C", "wanted": True, "may_stay": True},
        {"type": "Move", "source": f"{entry_directory}/1-added", "target": "C/3.png"},
    ]
    (root / entry_directory).mkdir(parents=True)
    (root / entry_directory / "steps.json").write_text(json.dumps(stored_steps))
    (root / entry_directory / "progress").write_bytes(b"\1\1")
    (root / journal.FOLDER / "history.json").write_text(json.dumps(history))
    (root / "C").mkdir()
    (root / "C/3.png").write_bytes(b"retake")
    undo(root)
    assert read_visible_files(root) == BEFORE and not (root / "C").exists()
    swap_and_split(root)
    assert (root / ".removed" / entry_id / "C/3.png").read_bytes() == b"retake"


@pytest.mark.parametrize(
    "name", ["C/2.png", "B", "grades.txt", "0-before", "0-after", "steps.json"]
)
def test_undo_names_missing_file_and_changes_nothing(root, name):
    swap_and_split(root)
    entry = journal.get_latest_entries(root)[0]
    path = root / name if (root / name).exists() else root / journal.FOLDER / entry.id / name
    path.rename(root / "elsewhere")
    expected = read_visible_files(root)
    with pytest.raises(InputRejectedError, match=f"{name} (of grades.txt )?is missing"):
        undo(root)
    assert (read_visible_files(root), journal.get_latest_entries(root)) == (expected, (entry, None))
    (root / "elsewhere").rename(path)
    undo(root)
    assert read_visible_files(root) == BEFORE


def test_changing_retries_every_denied_rename(root, monkeypatch):
    attempts, replace = itertools.count(), os.replace

    def deny_first_attempt(source, target):
        if next(attempts) % 2 == 0:
            raise PermissionError(errno.EACCES, "in use by another process")
        replace(source, target)

    monkeypatch.setattr(files, "_RETRY_COUNT", 1)
    monkeypatch.setattr(files, "_RETRY_INTERVAL_S", 0)
    monkeypatch.setattr(os, "replace", deny_first_attempt)
    monkeypatch.delattr(os, "rename")
    add_photo(root)
    assert read_visible_files(root) == BEFORE | {"A/3.png": b"three", "grades.txt": b"other"}
    undo(root)
    assert read_visible_files(root) == BEFORE


@pytest.mark.parametrize("write_count", range(10))
def test_changing_reports_true_outcome_on_full_disk(root, monkeypatch, write_count):
    """The disk is full after `write_count` new files. The change needs 8."""
    writes, open_file = itertools.count(), Path.open

    def open_until_full(path, mode="r", *arguments, **options):
        if mode == "xb" and next(writes) >= write_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        return open_file(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_until_full)
    if write_count >= 8:
        add_photo(root)
        assert read_visible_files(root) == BEFORE | {"A/3.png": b"three", "grades.txt": b"other"}
        assert str(journal.get_latest_entries(root)[0].label) == "Added"
    else:
        with pytest.raises(OSError, match="No space"):
            add_photo(root)
        journal.recover_interrupted(root)
        assert (read_visible_files(root), journal.get_latest_entries(root)) == (
            BEFORE,
            (None, None),
        )
        assert not list(root.rglob("*-added"))


def test_roll_back_inverts_steps_in_reverse_order(root, monkeypatch):
    paths, run = [], journal_steps.Replace.run
    monkeypatch.setattr(
        journal_steps.Replace, "run", lambda step, root: paths.append(step.path) or run(step, root)
    )
    with (
        pytest.raises(InputRejectedError),
        journal.open_transaction(root, Message("Moved")) as change,
    ):
        change.write_file(root / "first", b"1")
        change.write_file(root / "second", b"2")
        change.move_path(root / "A/1.png", root / "B/2.png")
    assert paths == ["first", "second", "second", "first"]


@pytest.mark.skipif(os.name == "nt", reason="the simulated disk needs directory descriptors")
def test_changing_survives_power_cut_at_any_point(tmp_path):
    (root := tmp_path / "workspace").mkdir()
    original, swapped = {"1.png": b"one", "2.png": b"two"}, {"1.png": b"two", "2.png": b"one"}
    for name, data in original.items():
        (root / name).write_bytes(data)
    with SimulatedDisk(root) as disk, journal.open_transaction(root, Message("Swapped")) as change:
        for source, target in ("1.png", "temp"), ("2.png", "1.png"), ("temp", "2.png"):
            change.move_path(root / source, root / target)
    distinct_states = {
        frozenset((path, data) for path, data in state.items() if path.suffix != ".part")
        for state in disk.states.values()
    }
    outcomes = set()
    for index, state in enumerate(map(dict, distinct_states)):
        # The simulation also tears renames, which a journaling file system does not.
        if sorted(data for data in state.values() if data in original.values()) == [b"one", b"two"]:
            restored = write_disk_state(state, tmp_path / str(index))
            journal.recover_interrupted(restored)
            is_committed = journal.get_latest_entries(restored)[0] is not None
            assert read_visible_files(restored) == (swapped if is_committed else original)
            outcomes.add(is_committed)
    assert outcomes == {False, True}
