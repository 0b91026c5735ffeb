"""The panel's HTTP server: cross-site requests, the PIN, bad input and stalled clients."""

import json
import socket
import sys
from contextlib import ExitStack, closing
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

from cork_device.config import PanelSettings, Settings
from cork_device.server.auth import MAX_FREE_ATTEMPTS, MIN_LOCKOUT_S, PinAuthenticator
from cork_device.server.panel import PanelServer, create_app
from cork_host.sync.discovery import connect, run_simulated_rig
from cork_shared.protocol.requests import Flash
from tests.support.rigs import feed_pieces

NETWORK_SETTINGS = {"listen": "0.0.0.0", "pin": "2468"}


def make_client(rig, now=lambda: 0, **settings):
    """Return Flask's test client, which opens no socket."""
    panel = PanelSettings(**settings)
    return create_app(rig, Settings(panel=panel), PinAuthenticator(panel, now)).test_client()


@pytest.mark.parametrize(
    "request_parts",
    [
        {"headers": {"Origin": "http://other.example"}, "json": {"name": "A"}},
        {"headers": {"Origin": "http://localhost:9"}, "json": {"name": "A"}},
        {"headers": {"Origin": "null"}, "json": {"name": "A"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}, "json": {"name": "A"}},
        {"headers": {"Host": "a.example", "Origin": "http://a.example"}, "json": {"name": "A"}},
        {"data": '{"name": "A"}', "content_type": "text/plain"},
    ],
)
def test_panel_rejects_cross_site_post(empty_rig, request_parts):
    assert make_client(empty_rig).post("/api/start_lot", **request_parts).status_code == 403
    assert empty_rig.get_snapshot().lot is None


def test_panel_rejects_cross_site_read_and_framing(empty_rig):
    panel = make_client(empty_rig)
    assert panel.get("/api/live", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert panel.get("/api/state", headers={"Host": "localhost.example"}).status_code == 403
    with panel.get("/") as response:
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    network_panel = make_client(empty_rig, **NETWORK_SETTINGS)
    with network_panel.get("/", headers={"Host": "192.0.2.7:8080"}) as response:
        assert response.status_code == 200
    assert network_panel.get("/", headers={"Host": "rebound.example:8080"}).status_code == 403


def test_network_panel_requires_pin(empty_rig):
    panel = make_client(empty_rig, **NETWORK_SETTINGS)
    for path in "state", "live", "head/a/0":
        assert panel.get(f"/api/{path}").status_code == 401
    assert panel.post("/api/start_lot", json={"name": "A"}).status_code == 401
    cookie = panel.post("/api/unlock", json={"pin": "2468"}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    assert panel.post("/api/start_lot", json={"name": "A"}).status_code == 200


def test_pin_lockout_spans_addresses_except_loopback(empty_rig):
    clock = [0]
    panel = make_client(empty_rig, lambda: clock[0], **NETWORK_SETTINGS)

    def post_pin(pin, client_address):
        response = panel.post(
            "/api/unlock", json={"pin": pin}, environ_base={"REMOTE_ADDR": client_address}
        )
        return response.status_code

    assert {post_pin("é", f"192.0.2.{index}") for index in range(MAX_FREE_ATTEMPTS)} == {403}
    assert (post_pin("2468", "192.0.2.99"), post_pin("2468", "127.0.0.1")) == (429, 200)
    clock[0] += MIN_LOCKOUT_S
    assert post_pin("0000", "192.0.2.1") == 403
    clock[0] += MIN_LOCKOUT_S
    assert post_pin("2468", "192.0.2.1") == 429
    clock[0] += MIN_LOCKOUT_S
    assert post_pin("2468", "192.0.2.1") == 200


@pytest.mark.parametrize(
    ("action", "body"),
    [
        ("start_lot", '{"name": 7}'),
        ("start_lot", "{}"),
        ("start_lot", "[" * 5000),
        ("start_lot", r'{"name": "\ud800"}'),
        ("unlock", "[]"),
        ("__init__", "{}"),
        ("correct", '{"piece": "none", "grade": "Flor"}'),
        ("end_lot", '{"lot": "another"}'),
        ("undo_run", '{"run": "another"}'),
        ("export", "{}"),
        ("restore", "{}"),
        ("pulled", '{"spans": []}'),
        ("shut_down", "{}"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_request_returns_error_and_changes_nothing(empty_rig, action, body):
    before = empty_rig.get_snapshot()
    response = make_client(empty_rig).post(
        f"/api/{action}", data=body, content_type="application/json"
    )
    assert response.status_code in (400, 409) and response.json["error"]
    assert empty_rig.get_snapshot() == before


def test_state_uses_requested_or_configured_language(empty_rig):
    panel = make_client(empty_rig, language="pt")
    assert panel.get("/api/state").json["fault"].startswith("este produto ainda não tem modelo")
    assert panel.get("/api/state?language=es").json["fault"].startswith("este producto aún no")


def test_shutdown_reports_command_failure(empty_rig):
    panel = make_client(empty_rig, shutdown_command=(sys.executable, "-c", "raise SystemExit(1)"))
    assert "could not shut down" in panel.post("/api/shut_down", json={}).json["error"]


def test_stalled_clients_block_neither_grading_nor_other_clients(rig):
    with closing(PanelServer(rig, Settings(), 0)) as server, ExitStack() as stack:
        address = urlsplit(server.url)
        assert address.hostname == "127.0.0.1"
        feed_pieces(rig)
        prefixes = [
            "GET /api/sta",
            "GET /api/live",
            f"GET /api/state?after={rig.get_snapshot().revision}",
        ]
        for prefix in prefixes * 15:
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", address.port)))
            ending = "" if prefix == prefixes[0] else " HTTP/1.1\r\nHost: localhost\r\n\r\n"
            stalled.sendall((prefix + ending).encode())
        feed_pieces(rig, 3)
        with build_opener(ProxyHandler({})).open(f"{server.url}api/state", timeout=30) as response:
            assert len(json.load(response)["recent"]) == 4


def test_rig_grades_when_panel_port_is_in_use(state_directory, photos, model_blobs, capfd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--listen", "0", "--panel-port", str(listener.getsockname()[1])]
        with (
            run_simulated_rig(state_directory, photos, options) as simulated,
            connect(simulated.link) as link,
        ):
            link.execute(Flash(model_blobs["scaled"]))
            assert link.capture_piece().result["grade"]
    assert simulated.panel is None
    assert "grading goes on without the panel" in capfd.readouterr().err
