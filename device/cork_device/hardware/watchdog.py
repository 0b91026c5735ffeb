"""Readiness and heartbeat notifications for systemd; see sd_notify(3)."""

import contextlib
import os
import socket
import time
from collections.abc import Callable, Mapping

HEARTBEATS_PER_TIMEOUT = 20


class Watchdog:
    """Sends the notifications to NOTIFY_SOCKET. Outside systemd it does nothing."""

    def __init__(
        self,
        environment: Mapping[str, str] = os.environ,
        clock: Callable[[], int] = time.monotonic_ns,
    ) -> None:
        self._address = environment.get("NOTIFY_SOCKET", "")
        self._interval_ns = (
            int(environment.get("WATCHDOG_USEC", 0)) * 1000 // HEARTBEATS_PER_TIMEOUT
        )
        self._clock = clock
        self._next_heartbeat_ns = 0

    def notify_ready(self) -> None:
        self._send(b"READY=1")

    def send_heartbeat(self) -> None:
        """Send a heartbeat if one is due. It is cheap enough to call on every loop iteration."""
        if self._interval_ns and self._clock() >= self._next_heartbeat_ns:
            self._next_heartbeat_ns = self._clock() + self._interval_ns
            self._send(b"WATCHDOG=1")

    def notify_stopping(self) -> None:
        self._send(b"STOPPING=1")

    def _send(self, message: bytes) -> None:
        if not self._address:
            return
        # A leading @ names a socket in the abstract namespace.
        address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            with contextlib.suppress(OSError):
                sender.sendto(message, address)
