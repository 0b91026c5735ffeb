"""The workbench's routes under bad input, and with no rig."""

import io
import re
import shutil
import zipfile

import pytest

from cork_host.product.directory import find_workspace_root, map_product_directories
from cork_host.synthetic.trays import make_tray, write_tray
from cork_host.workbench.app import create_app
from cork_host.workbench.context import Workbench
from cork_shared.events.rig_log import EXPORT_SUFFIX
from tests.support.labeling import list_pieces_by_grade, list_scored_pieces
from tests.support.paths import FROZEN_DIRECTORY, read_visible_files
from tests.support.workbench import raise_no_rig

RENAME = {"product": "Cork", "grade": "Flor", "name": "Top"}


@pytest.fixture
def client(product):
    return create_app(Workbench(product.root, raise_no_rig)).test_client()


def wait_for_job(client, response):
    while not (job := client.get(f"/api/jobs/{response.json['job']}").json["job"])["finished"]:
        pass
    return job


def get_screen_data(client, path):
    while "measuring" in (data := client.get(f"/api/{path}?product=Cork").json):
        pass
    return data


@pytest.mark.parametrize(
    "headers",
    [{"Host": "example.com"}, {"Origin": "http://example.com"}, {"Content-Type": "text/plain"}],
)
def test_routes_reject_cross_site_request(client, product, headers):
    assert client.post("/api/grades/rename", json=RENAME, headers=headers).status_code == 403
    assert "Flor" in list_pieces_by_grade(product)


@pytest.mark.parametrize(
    "body", [{}, [], RENAME | {"name": 3}, RENAME | {"product": ".."}, RENAME | {"grade": "../x"}]
)
def test_routes_explain_invalid_request(client, product, body):
    before, response = (
        read_visible_files(product.root),
        client.post("/api/grades/rename", json=body),
    )
    assert response.status_code in (400, 409) and ";" in response.json["error"]
    assert read_visible_files(product.root) == before


@pytest.mark.parametrize("name", ["../../up.png", "/top.png", "..\\..\\up.png", "C:\\up.png"])
def test_upload_stays_inside_batch_directory(product, name):
    uploads = Workbench(product.root, raise_no_rig).uploads
    uploads.store("0123abcd", name, io.BytesIO(b"photo"))
    with uploads.consume_batch("0123abcd") as directory:
        assert [path.read_bytes() for path in directory.rglob("*.png")] == [b"photo"]
    assert not directory.exists()


def test_rig_routes_explain_absent_rig(client):
    assert "cable" in client.get("/api/rig").json["absent"]
    assert "cable" in wait_for_job(client, client.post("/api/rig/pull", json={}))["error"]["text"]


def test_pull_from_stick_reads_uploaded_export(client):
    with zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip") as archive:
        export = archive.read("state/log/log.sqlite")
    url = f"/api/uploads/0123abcd?name=rig{EXPORT_SUFFIX}"
    client.post(url, data=export, content_type="application/octet-stream")
    job = wait_for_job(client, client.post("/api/rig/stick", json={"batch": "0123abcd"}))
    assert re.match(r"Pulled. New pieces: [1-9]\d*. New samples: [1-9]", job["result"])


def test_training_names_undersized_grade(client):
    client.post("/api/grades/add", json={"product": "Cork", "name": "Waste"})
    job = wait_for_job(client, client.post("/api/model/train", json={"product": "Cork"}))
    assert job["error"]["text"].startswith("grade Waste has fewer than 3 pieces")


def test_external_edit_shows_and_outdates_model(client, product):
    wait_for_job(client, client.post("/api/model/train", json={"product": "Cork"}))
    assert get_screen_data(client, "model")["state"] == "current"
    for photo in sorted((product.directory / "Flor").iterdir())[:2]:
        shutil.move(photo, product.directory / "Extra")
    (product.directory / "Extra/broken.png").write_bytes(b"no photo")
    data = get_screen_data(client, "grades")
    assert (list(map(len, data["graded"])), data["model"]) == ([11, 13, 12], "outdated")
    assert [tile["id"] for tile in data["refused"]] == ["broken"]


def test_tray_crop_keeps_grade(client, product):
    photos = write_tray(
        product.directory / "Flor/tray", make_tray([(0, seed) for seed in range(9)])
    )
    for number, photo in enumerate(photos, 9):
        photo.rename(photo.with_name(f"IMG_{number}.jpg"))
    in_tray = [
        tile["id"] for tile in get_screen_data(client, "grades")["graded"][0] if "in_tray" in tile
    ]
    assert len(in_tray) == 9 and get_screen_data(client, "grades")["refused"] == []
    wait_for_job(client, client.post("/api/pieces/cut", json={"product": "Cork", "id": in_tray[0]}))
    assert [tile.get("movable") for tile in get_screen_data(client, "grades")["graded"][0]] == [
        True
    ] * 21
    assert len(list_scored_pieces(product)) == 45


def test_find_workspace_root_distinguishes_dataset_from_product(client, product, writable_dataset):
    assert map_product_directories(find_workspace_root(writable_dataset)) == {
        "dataset": writable_dataset.resolve()
    }
    client.post("/api/grades/rename", json=RENAME)
    assert find_workspace_root(product.directory) == product.root.resolve()
