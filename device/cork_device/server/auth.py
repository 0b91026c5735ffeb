"""PIN authentication for the panel, with a lockout after repeated failures."""

import hmac
import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import ip_address

from flask import Request

from cork_device.config import PanelSettings
from cork_shared.core.message import Message
from cork_shared.web.app import HttpAccessError

COOKIE_NAME = "corkgrade"
MAX_FREE_ATTEMPTS = 5
MIN_LOCKOUT_S = 60
MAX_LOCKOUT_S = 3600


@dataclass
class _Attempts:
    failure_count: int = 0
    next_attempt_s: float = -math.inf


class PinAuthenticator:
    def __init__(self, settings: PanelSettings, now: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._now = settings, now
        self._token = secrets.token_urlsafe()
        self._lock = threading.Lock()
        # An attacker can change address, so all remote clients share one attempt counter.
        # The rig's own screen has another, so remote failures cannot lock it out.
        self._attempts = {"loopback": _Attempts(), "network": _Attempts()}

    def require_unlocked(self, request: Request) -> None:
        token = request.cookies.get(COOKIE_NAME, "")
        if self._settings.pin and not _is_equal_in_constant_time(token, self._token):
            raise HttpAccessError(401, Message("the panel is locked; enter its PIN"))

    def unlock(self, pin: str, client_address: str) -> str:
        """Return the session token, valid until the rig stops, or raise `HttpAccessError`."""
        attempts = self._attempts[
            "loopback" if ip_address(client_address).is_loopback else "network"
        ]
        with self._lock:
            if (wait_s := attempts.next_attempt_s - self._now()) > 0:
                minutes = math.ceil(wait_s / 60)
                raise HttpAccessError(
                    429, Message("too many wrong PINs; try again in {minutes} min", minutes=minutes)
                )
            if _is_equal_in_constant_time(pin, self._settings.pin or pin):
                attempts.failure_count = 0
                return self._token
            attempts.failure_count += 1
            if attempts.failure_count >= MAX_FREE_ATTEMPTS:
                wait_s = min(
                    MIN_LOCKOUT_S << (attempts.failure_count - MAX_FREE_ATTEMPTS), MAX_LOCKOUT_S
                )
                attempts.next_attempt_s = self._now() + wait_s
        raise HttpAccessError(403, Message("that is not the PIN; try again"))


def _is_equal_in_constant_time(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode(errors="replace"))
