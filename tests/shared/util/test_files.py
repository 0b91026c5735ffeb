import os
import stat
from pathlib import Path

import pytest

from cork_shared.util import files


@pytest.mark.skipif(os.name == "nt", reason="the syncs after a rename are for POSIX")
def test_write_atomically_syncs_file_again_after_rename(tmp_path, monkeypatch):
    path, syncs = tmp_path / "model.cork", []

    def record_sync(descriptor):
        syncs.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), path.exists()))

    monkeypatch.setattr(os, "fsync", record_sync)
    files.write_atomically(path, b"new")
    assert syncs == [(False, False), (False, True), (True, True)]


def test_write_atomically_raises_after_last_retry(tmp_path, monkeypatch):
    def deny_access(*_):
        raise PermissionError(13, "Access is denied")

    (path := tmp_path / "model.cork").write_bytes(b"old")
    monkeypatch.setattr(files, "_RETRY_COUNT", 2)
    monkeypatch.setattr(files, "_RETRY_INTERVAL_S", 0)
    monkeypatch.setattr(Path, "replace", deny_access)
    with pytest.raises(PermissionError):
        files.write_atomically(path, b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_write_atomically_on_full_disk_keeps_only_old_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    files.write_atomically(tmp_path / "model.cork", b"old")
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"model\.cork"):
        files.write_atomically(tmp_path / "model.cork", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
