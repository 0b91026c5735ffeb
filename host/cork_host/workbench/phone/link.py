"""The second listener, which exists only from an invitation until its pairing ends."""

import socket
import threading
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from cork_host.grading.capture import CaptureSession
from cork_host.workbench.phone.app import MAX_PHOTO_BYTES, create_phone_app
from cork_host.workbench.phone.pairing import Pairing
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.web.app import WebServer

# One port suits a firewall rule, and the phone's browser remembers its settings by origin.
DEFAULT_PHONE_PORT = 8471
_THREAD_COUNT = 4
# Waitress stores a body before the application can reject it, so this bounds the disk use.
_MAX_CONNECTION_COUNT = 24
_EXPIRY_INTERVAL_S = 1.0


class PhoneLink:
    """Every method is thread-safe."""

    def __init__(self, root: Path, address: str | None = None) -> None:
        """With `address`, the listener can open only there."""
        self.session = CaptureSession(root)
        self._root, self._address = root, address
        self._lock = threading.RLock()
        self._current: tuple[Pairing, WebServer] | None = None

    @property
    def pairing(self) -> Pairing | None:
        return (current := self._current) and current[0]

    def list_networks(self) -> dict[str, str]:
        """Return the interface name by address, of the IPv4 networks that are not public."""
        import psutil

        if self._address:
            return {self._address: ""}
        active = {name for name, statistics in psutil.net_if_stats().items() if statistics.isup}
        return {
            entry.address: name
            for name, entries in psutil.net_if_addrs().items()
            for entry in entries
            if name in active and entry.family == socket.AF_INET
            if not ((address := ip_address(entry.address)).is_loopback or address.is_global)
        }

    def to_json(self) -> dict[str, Any] | None:
        if not (current := self._current):
            return None
        pairing, server = current
        return {
            "status": pairing.status,
            "address": server.url,
            # A browser does not send the fragment, so a link preview cannot use up the token.
            "invitation": f"{server.url}#{pairing.token}" if pairing.status == "invited" else None,
            "check_number": pairing.check_number,
            "phone_address": pairing.phone_address,
        }

    def invite_phone(self, address: str, pairing: Pairing | None = None) -> None:
        """End any pairing, and listen on `address`, one of `list_networks`, for a new one."""
        unusable = Message("this network cannot be used now; connect to it, or choose another")
        if address not in self.list_networks():
            raise InputRejectedError(unusable)
        with self._lock:
            self.close()
            pairing = pairing or Pairing()
            app = create_phone_app(self._root, self.session, pairing)
            for port in DEFAULT_PHONE_PORT, 0:
                with suppress(OSError):
                    limits = _THREAD_COUNT, MAX_PHOTO_BYTES
                    server = WebServer(app, port, *limits, address, _MAX_CONNECTION_COUNT)
                    break
            else:
                raise InputRejectedError(unusable)
            self._current = pairing, server
            self._schedule_expiry(pairing)

    def close(self) -> None:
        with self._lock:
            if current := self._current:
                self._current = None
                current[1].close()

    def _schedule_expiry(self, pairing: Pairing) -> None:
        with self._lock:
            if pairing is self.pairing and pairing.is_expired:
                self.close()
            elif pairing is self.pairing:
                timer = threading.Timer(_EXPIRY_INTERVAL_S, self._schedule_expiry, [pairing])
                timer.daemon = True
                timer.start()
