"""Pulling from a USB stick in the workbench, and the header's Rig button."""

import zipfile

import pytest

from cork_host.sync import workspace_backup
from cork_host.workbench.app import create_app
from cork_host.workbench.context import Workbench
from cork_shared.events.rig_log import EXPORT_SUFFIX, RECEIPT_SUFFIX
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.workbench import raise_no_rig, run_job


def create_client(root):
    return create_app(Workbench(root, raise_no_rig)).test_client()


@pytest.fixture
def stick(tmp_path, monkeypatch):
    (directory := tmp_path / "stick").mkdir()
    monkeypatch.setattr(workspace_backup, "list_removable_drives", lambda: [directory])
    return directory


def test_stick_pull_skips_damaged_export_and_writes_receipt(stick, tmp_path):
    (root := tmp_path / "workshop").mkdir()
    client = create_client(root)
    assert not client.get("/api/rig").json["has_stick"]
    assert "no USB stick" in run_job(client, "rig/stick")["error"]["text"]
    assert not client.get("/api/state").json["has_rig"]

    with zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip") as archive:
        (stick / f"rig{EXPORT_SUFFIX}").write_bytes(archive.read("state/log/log.sqlite"))
    (stick / f"damaged{EXPORT_SUFFIX}").write_bytes(b"x" * 4096)
    assert client.get("/api/rig").json["has_stick"]
    job = run_job(client, "rig/stick")
    assert job["result"].startswith("Pulled.") and "New pieces: 0" not in job["result"]
    assert any(f"damaged{EXPORT_SUFFIX}" in warning["text"] for warning in job["warnings"])
    assert (stick / f"rig{RECEIPT_SUFFIX}").is_file()
    assert client.get("/api/state").json["has_rig"]
    assert create_client(root).get("/api/state").json["has_rig"]


def test_damaged_upload_error_omits_temporary_directory(tmp_path):
    client, name = create_client(tmp_path), f"rig{EXPORT_SUFFIX}"
    client.post(
        f"/api/uploads/0123abcd?name={name}",
        data=b"x" * 4096,
        content_type="application/octet-stream",
    )
    assert run_job(client, "rig/stick", batch="0123abcd")["error"]["text"].startswith(f"{name}: ")
