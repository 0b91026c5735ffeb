"""Who may use the phone's listener: a one-time token, the owner's approval, timeouts and rates."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

from cork_shared.core.message import Message
from cork_shared.web.app import HttpAccessError

INVITATION_TIMEOUT_S = 600
IDLE_TIMEOUT_S = 2 * 3600
MAX_PHOTOS_PER_MINUTE, MAX_CHANGES_PER_MINUTE = 30, 240

PairingStatus = Literal["invited", "waiting", "paired"]
NOT_PAIRED = Message(
    "this phone is not paired; choose Use a phone on the laptop, and scan the code"
)


class Pairing:
    """One invitation, and the one phone that redeems it. Every method is thread-safe."""

    def __init__(self, get_time_s: Callable[[], float] = time.time) -> None:
        """`get_time_s` must advance while the laptop sleeps, which `time.monotonic` may not."""
        self.token = secrets.token_urlsafe(16)
        # Both screens show it, so that the owner accepts the right phone.
        self.check_number = f"{secrets.randbelow(10_000):04d}"
        self.status: PairingStatus = "invited"
        self.phone_address: str | None = None
        self._get_time_s, self._lock = get_time_s, threading.Lock()
        self._session_key, self._nonce = secrets.token_urlsafe(32), ""
        self._deadline_s = get_time_s() + INVITATION_TIMEOUT_S
        self._request_times: dict[bool, deque[float]] = {
            True: deque(maxlen=MAX_PHOTOS_PER_MINUTE),
            False: deque(maxlen=MAX_CHANGES_PER_MINUTE),
        }

    @property
    def is_expired(self) -> bool:
        return self._get_time_s() > self._deadline_s

    def redeem_token(self, token: str, nonce: str, phone_address: str | None) -> str:
        """Return the session key. Only the same `nonce` may repeat this, after a lost response."""
        with self._lock:
            is_repeat = self.status == "waiting" and _is_equal(nonce, self._nonce)
            is_valid = _is_equal(token, self.token) and not self.is_expired
            if not (is_valid and (self.status == "invited" or is_repeat)):
                message = Message("this code is used or out of date; show a new one on the laptop")
                raise HttpAccessError(401, message)
            self.status, self._nonce, self.phone_address = "waiting", nonce, phone_address
            return self._session_key

    def accept_phone(self, check_number: str) -> None:
        with self._lock:
            if (
                self.status == "waiting"
                and check_number == self.check_number
                and not self.is_expired
            ):
                self.status, self._deadline_s = "paired", self._get_time_s() + IDLE_TIMEOUT_S

    def has_session(self, session_key: str) -> bool:
        return _is_equal(session_key, self._session_key) and not self.is_expired

    def record_change(self, is_photo: bool) -> None:
        """Restart the idle timeout, or raise `HttpAccessError` if the rate limit is reached."""
        with self._lock:
            times, now_s = self._request_times[is_photo], self._get_time_s()
            if len(times) == times.maxlen and 0 <= now_s - times[0] < 60:
                raise HttpAccessError(429, Message("this phone sends too fast; wait a minute"))
            times.append(now_s)
            self._deadline_s = now_s + IDLE_TIMEOUT_S


def _is_equal(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
