import socket
import sys
import uuid

import pytest

from cork_device.hardware.watchdog import Watchdog

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd needs Linux")


def test_watchdog_sends_ready_throttled_heartbeats_and_stopping():
    name = uuid.uuid4().hex
    now = [0]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" + name)
        systemd.settimeout(1)
        watchdog = Watchdog(
            {"NOTIFY_SOCKET": "@" + name, "WATCHDOG_USEC": "20000000"}, lambda: now[0]
        )
        watchdog.notify_ready()
        for tenth in range(25):
            now[0] = tenth * 100_000_000
            watchdog.send_heartbeat()
        watchdog.notify_stopping()
        received = [systemd.recv(64) for _ in range(5)]
    assert received == [b"READY=1", *[b"WATCHDOG=1"] * 3, b"STOPPING=1"]
