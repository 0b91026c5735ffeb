"""Pairing, access and limits of the phone's listener, and the job that it sends photos to."""

import socket
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest

from cork_host.grading.capture import CaptureJob, CaptureSession
from cork_host.grading.first_side import PrefetchingGrader
from cork_host.workbench.app import create_app
from cork_host.workbench.context import Workbench
from cork_host.workbench.phone import pairing as limits
from cork_host.workbench.phone.app import create_phone_app
from cork_host.workbench.phone.link import PhoneLink
from cork_host.workbench.phone.pairing import Pairing
from cork_host.workbench.tray_routes import summarize_lot
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.model import load_model
from cork_shared.photos.decoding import read_photo
from cork_shared.pipeline import Grader
from tests.support.phone import create_workspace, read_tray_photos, serve_with_phone
from tests.support.stand_ins.fake_pi import wait_until
from tests.support.workbench import raise_no_rig
from tests.support.workbench_client import WorkbenchClient

JOB = CaptureJob("lot", "Cork", lot="Bale 7")
NONCE = "0123456789abcdef"


@pytest.fixture
def root(tmp_path, reference_inputs):
    return create_workspace(tmp_path / "workshop", reference_inputs / "matched.cork")


@pytest.fixture
def trays(reference_inputs):
    return read_tray_photos(reference_inputs / "trays")


@pytest.fixture
def session(root):
    session = CaptureSession(root)
    session.open_job(JOB)
    yield session
    session.wait_until_idle()


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=0)


@pytest.fixture
def pairing(clock):
    return Pairing(lambda: clock.now_s)


@pytest.fixture
def app(root, session, pairing):
    return create_phone_app(root, session, pairing)


@pytest.fixture
def phone(app, pairing):
    client = app.test_client()
    client.post("/api/pair", json={"token": pairing.token, "nonce": NONCE})
    pairing.accept_phone(pairing.check_number)
    return client


def post_photo(client, revision, side, content):
    query = {"revision": revision, "side": side, "name": "image.jpg"}
    return client.post(
        "/api/photo", query_string=query, data=content, content_type="application/octet-stream"
    )


def add_tray(session, photos):
    for side, content in zip("ab", photos, strict=True):
        session.add_photo(session.to_json()["revision"], side, content)
    return session.to_json()


def count_pieces(root, session):
    return summarize_lot(root, session.job.lot_id)["pieces"]


def is_listening(url):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_token_pairs_one_phone_and_only_after_approval(app, pairing):
    phone, other = app.test_client(), app.test_client()
    assert phone.post("/api/pair", json={"token": "é", "nonce": NONCE}).status_code == 401
    body = {"token": pairing.token, "nonce": NONCE}
    assert [phone.post("/api/pair", json=body).status_code for _ in range(2)] == [200, 200]
    assert other.post("/api/pair", json=body | {"nonce": "f" * 16}).status_code == 401
    pairing.accept_phone("an earlier number")
    assert phone.get("/api/state").json == {"check_number": pairing.check_number}
    assert post_photo(phone, 1, "a", b"").status_code == 401
    pairing.accept_phone(pairing.check_number)
    assert phone.get("/api/state").json["capture"]["job"]["lot"] == "Bale 7"
    assert other.post("/api/pair", json=body).status_code == 401
    assert other.get("/api/state").status_code == 401


def test_phone_has_no_workbench_route_and_sees_only_last_tray(root, app, phone, session, trays):
    first_id, last_id = (add_tray(session, photos)["tray"]["id"] for photos in trays)
    laptop = create_app(Workbench(root, raise_no_rig))
    shared = {r.rule for r in laptop.url_map.iter_rules()} & {
        r.rule for r in app.url_map.iter_rules()
    }
    assert {rule for rule in shared if "/api/" in rule and "tray_id" not in rule} == {
        "/api/setup",
        "/api/state",
    }
    assert phone.get(f"/api/trays/{last_id}").status_code == 200
    for path in f"trays/{first_id}", f"trays/{first_id}/picture", f"picking/{first_id}":
        assert phone.get(f"/api/{path}").status_code == 403
    corks = laptop.test_client().get(f"/api/trays/{first_id}").json["corks"]
    body = {"piece": next(c["piece"]["id"] for c in corks if c["piece"]), "grade": "Flor"}
    assert phone.post(f"/api/trays/{last_id}/correct", json=body).status_code == 404
    assert "worth" not in phone.get("/api/summary").text


def test_idle_timeout_is_restarted_by_changes_but_not_by_polling(phone, clock):
    clock.now_s += limits.IDLE_TIMEOUT_S - 1
    assert phone.post("/api/restart", json={"revision": 0}).status_code == 200
    clock.now_s += limits.IDLE_TIMEOUT_S - 1
    assert phone.get("/api/state").status_code == 200
    clock.now_s += 2
    assert phone.get("/api/state").status_code == 401


def test_uploads_are_limited_in_rate_and_size(phone, clock):
    count = limits.MAX_PHOTOS_PER_MINUTE
    statuses = [post_photo(phone, 1, "a", b"no photo").status_code for _ in range(count + 1)]
    assert statuses == [409] * count + [429]
    clock.now_s += 60
    assert post_photo(phone, 1, "a", bytes((64 << 20) + 1)).status_code == 413
    assert phone.post("/api/restart", json={"revision": 0, "x": "x" * 20_000}).status_code == 413


def test_listener_closes_when_invitation_expires(root, pairing, clock):
    with closing(PhoneLink(root, "127.0.0.1")) as link:
        link.invite_phone("127.0.0.1", pairing)
        url = link.to_json()["address"]
        assert is_listening(url)
        clock.now_s += limits.INVITATION_TIMEOUT_S + 1
        wait_until(lambda: not is_listening(url))


def test_listener_opens_on_invitation_and_closes_with_owner_or_workbench(root):
    with serve_with_phone(root) as url:
        laptop = WorkbenchClient(url)
        assert laptop.get("/phone")["link"] is None
        address = laptop.post("/phone/invite", address="127.0.0.1")["link"]["address"]
        assert is_listening(address)
        laptop.post("/phone/end")
        assert not is_listening(address)
        address = laptop.post("/phone/invite", address="127.0.0.1")["link"]["address"]
    assert not is_listening(address)


def test_only_private_networks_that_are_up_are_offered(root, monkeypatch):
    addresses = {"lo": "127.0.0.1", "wlan0": "192.168.1.9", "ppp0": "8.8.4.4", "eth0": "10.0.0.2"}
    entries = {n: [SimpleNamespace(family=socket.AF_INET, address=a)] for n, a in addresses.items()}
    statistics = {name: SimpleNamespace(isup=name != "eth0") for name in addresses}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: statistics)
    assert PhoneLink(root).list_networks() == {"192.168.1.9": "wlan0"}
    with pytest.raises(InputRejectedError, match="cannot be used"):
        PhoneLink(root).invite_phone("127.0.0.1")


def test_repeated_stale_and_wrong_photos_lose_nothing_and_count_once(root, phone, session, trays):
    first, second = trays[0]
    assert [post_photo(phone, 1, "a", first).json["capture"]["revision"] for _ in "12"] == [2, 2]
    assert "moved on" in post_photo(phone, 1, "a", trays[1][0]).json["error"]
    assert "same side" in post_photo(phone, 2, "b", first).json["error"]
    states = [post_photo(phone, 2, "b", second).json["capture"] for _ in "12"]
    assert states[0] == states[1] and states[0]["tray"]["number"] == 1
    again = add_tray(session, trays[0])
    assert again["tray"] == states[0]["tray"] and "count once" in str(again["summary"])
    assert count_pieces(root, session) == 6


def test_first_side_outlasts_restart_and_tray_can_be_retaken(root, session, trays):
    session.add_photo(1, "a", trays[0][0])
    session.wait_until_idle()
    restarted = CaptureSession(root)
    restarted.add_photo(2, "b", trays[0][1])
    restarted.restart_tray(3)
    assert count_pieces(root, restarted) == 0
    add_tray(restarted, trays[0])
    restarted.wait_until_idle()
    assert count_pieces(root, restarted) == 6
    assert len(list((root / ".photos").iterdir())) == 2


def test_samples_job_files_corks_under_its_grade(root, session, trays):
    session.open_job(CaptureJob("samples", "Cork", grade="Extra"))
    count = add_tray(session, trays[0])["summary"].values["count"]
    assert len(list((root / "Cork/Extra").glob("*_a.*"))) == count >= 6


def test_trace_job_names_lot_and_tray_of_each_cork(session, trays):
    add_tray(session, trays[0])
    session.open_job(CaptureJob("trace"))
    origins = [str(cork["origin"]) for cork in add_tray(session, trays[0])["traced"]]
    assert sum("Bale 7, tray 1" in origin for origin in origins) == 6


def test_prefetched_first_side_is_measured_once_and_grades_alike(reference_inputs, monkeypatch):
    model = load_model((reference_inputs / "matched.cork").read_bytes())
    files = sorted(map(str, (reference_inputs / "trays").glob("*_[ab].*")))[:2]
    frames = list(map(read_photo, files))
    expected, grader = Grader(model).grade(frames, files), PrefetchingGrader(model)
    grader.prefetch([piece.rois[0] for piece in reversed(expected.pieces)])
    measured_files, measure = [], Grader.measure
    monkeypatch.setattr(
        Grader, "measure", lambda *call: measured_files.append(call[1].file) or measure(*call)
    )
    assert grader.grade(frames, files).pieces == expected.pieces
    assert measured_files == [files[1]] * 6
