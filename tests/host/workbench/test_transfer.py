"""Backups of a workspace and exported products, through the workbench's routes."""

import errno
import os
import shutil
import zipfile

import pytest

from cork_host.lots.rendering import list_lots
from cork_host.product.directory import find_product
from cork_host.product.saved_model import require_current_model
from cork_host.workbench.app import create_app
from cork_host.workbench.context import Workbench
from tests.support.paths import FROZEN_DIRECTORY, read_visible_files
from tests.support.workbench import raise_no_rig, run_job

BATCH = "0123abcd"


def create_client(root):
    root.mkdir(exist_ok=True)
    return create_app(Workbench(root, raise_no_rig)).test_client()


def read_contents(root):
    files = read_visible_files(root).items()
    return {path: data for path, data in files if "log.sqlite" not in str(path)}, [
        *list_lots([root])
    ]


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(FROZEN_DIRECTORY / "pull-folder-3.zip", tmp_path / "frozen")
    source = next((tmp_path / "frozen").rglob("log.sqlite")).parent
    return shutil.copytree(source, tmp_path / "work")


@pytest.fixture
def stick(tmp_path):
    (tmp_path / "stick").mkdir()
    return tmp_path / "stick"


@pytest.fixture
def backup_path(root, stick):
    assert run_job(create_client(root), "backups/create", path=str(stick))["error"] is None
    (path,) = stick.iterdir()
    return path


def test_restore_recreates_workspace_on_another_computer(root, backup_path, tmp_path):
    client = create_client(tmp_path / "new")
    (listed,) = client.get(f"/api/backups?directory={backup_path.parent}").json["backups"]
    assert run_job(client, "backups/restore", path=listed["path"])["error"] is None
    assert read_contents(tmp_path / "new") == read_contents(root)
    assert read_contents(root)[1]


def test_restore_is_undone_and_status_follows_changes(root, backup_path):
    client, backed_up = create_client(root), read_contents(root)
    state = client.get("/api/state").json
    assert state["backup"]["revision"] == state["revision"]
    client.post("/api/products", json={"name": "Later", "diameter": "26"})
    client.post("/api/lots/rename", json={"lot": backed_up[1][0]["lot_id"], "name": "Renamed"})
    changed, state = read_contents(root), client.get("/api/state").json
    assert state["backup"]["revision"] != state["revision"]
    run_job(client, "backups/restore", path=str(backup_path))
    assert read_contents(root) == backed_up != changed
    client.post("/api/undo", json={"id": client.get("/api/state").json["undo"]["id"]})
    assert read_contents(root) == changed


@pytest.mark.parametrize(
    ("code", "expected_text"),
    [(errno.ENOSPC, "is full"), (errno.EIO, "pulled out"), (errno.EFBIG, "exFAT")],
)
def test_failed_backup_keeps_earlier_one(root, backup_path, monkeypatch, code, expected_text):
    client, content, fsync = create_client(root), backup_path.read_bytes(), os.fsync
    status = client.get("/api/state").json["backup"]

    def fail_on_stick(descriptor):
        if any(os.path.samestat(os.fstat(descriptor), p.stat()) for p in stick.iterdir()):
            raise OSError(code, os.strerror(code))
        fsync(descriptor)

    stick = backup_path.parent
    monkeypatch.setattr(os, "fsync", fail_on_stick)
    assert expected_text in run_job(client, "backups/create", path=str(stick))["error"]["text"]
    assert [path.read_bytes() for path in stick.iterdir()] == [content]
    assert client.get("/api/state").json["backup"] == status


@pytest.mark.parametrize("directory", ["", "work", "absent"])
def test_backup_rejects_unusable_directory(root, directory):
    path = directory and str(root.parent / directory)
    assert ";" in run_job(create_client(root), "backups/create", path=path)["error"]["text"]


@pytest.mark.parametrize("damage", ["truncated", "flipped", "foreign", "incomplete", "later"])
def test_restore_rejects_bad_archive_and_changes_nothing(root, backup_path, damage):
    content, before = bytearray(backup_path.read_bytes()), read_contents(root)
    with zipfile.ZipFile(backup_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
        content[archive.getinfo("files/log.sqlite").header_offset + 200] ^= 1
    backup_path.write_bytes(content[: len(content) // 2] if damage == "truncated" else content)
    if replacement := {
        "foreign": {"holiday.jpg": b"x"},
        "incomplete": dict(list(members.items())[:-1]),
        "later": members | {"corkgrade.json": b'{"format": 2}'},
    }.get(damage):
        with zipfile.ZipFile(backup_path, "w") as archive:
            for name, data in replacement.items():
                archive.writestr(name, data)
    error = run_job(create_client(root), "backups/restore", path=str(backup_path))["error"]
    assert ("upgrade" if damage == "later" else "damaged") in error["text"]
    assert read_contents(root) == before


def import_file(client, content):
    client.post(
        f"/api/uploads/{BATCH}?name=file", data=content, content_type="application/octet-stream"
    )
    return run_job(client, "products/import", batch=BATCH)


def test_exported_product_is_imported_and_updated(product, tmp_path):
    seller, buyer = create_client(product.root), create_client(tmp_path / "buyer")
    (references := product.directory / "_reference").mkdir()
    for grade in "Flor", "Extra", "Superior":
        for path in sorted((product.directory / grade).iterdir())[:4]:
            shutil.copy(path, references)
    for name in "Flor", "Top":
        seller.post("/api/grades/rename", json={"product": "Cork", "grade": "Flor", "name": name})
        assert run_job(seller, "model/train", product="Cork")["error"] is None
        content = seller.get("/api/products/export?product=Cork").data
        assert import_file(buyer, content)["result"] == {"name": "Cork"}
        imported = find_product(tmp_path / "buyer", "Cork")
        assert require_current_model(imported).blob == require_current_model(product).blob
        assert (imported.directory / "grades.txt").read_text().split()[0] == name
    assert imported.id == product.id
    assert read_visible_files(imported.directory / "_reference") == read_visible_files(references)
    assert len(list(imported.directory.glob("[!._]*/*"))) == 0

    assert import_file(seller, content)["result"] == {"name": "Cork (2)"}
    assert find_product(product.root, "Cork (2)").id != product.id
    assert "damaged" in import_file(buyer, content[:-99])["error"]["text"]
