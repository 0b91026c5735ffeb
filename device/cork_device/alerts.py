"""Alerts that persist until they are dismissed, and the messages of common failures."""

import json
import threading
from contextlib import suppress
from pathlib import Path

from cork_shared.core.errors import CorkError
from cork_shared.core.framing import decode_json_object
from cork_shared.core.message import Message
from cork_shared.util.files import write_atomically
from cork_shared.util.typed_json import from_builtins, to_builtins

# Damaged files are moved here, and never deleted.
QUARANTINE_DIRECTORY = "set-aside"


class Alerts:
    """The persistent alerts. Add one before repairing its cause, so a power cut hides no damage."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / "alerts.json"
        self._lock = threading.Lock()
        self.messages: tuple[Message, ...] = ()
        with suppress(OSError, CorkError):
            stored = decode_json_object(self._path.read_bytes()).get("alerts")
            self.messages = from_builtins(tuple[Message, ...], stored)

    def add(self, message: Message) -> None:
        with self._lock:
            if message not in self.messages:
                self._save((*self.messages, message))

    def dismiss(self, count: int | None = None) -> None:
        """Remove the oldest `count` alerts, or all of them if `count` is None."""
        with self._lock:
            self._save(() if count is None else self.messages[count:])

    def _save(self, messages: tuple[Message, ...]) -> None:
        self.messages = messages
        # On a full disk the alert is still shown until the next start.
        with suppress(OSError):
            write_atomically(self._path, json.dumps({"alerts": to_builtins(messages)}).encode())


def describe_write_error(cause: object) -> Message:
    return Message(
        "the rig cannot write to its SD card ({cause}); free some space or replace the card",
        cause=str(cause),
    )


def describe_start_error(error: Exception) -> Message:
    return Message(
        "the rig could not load its model ({cause}); flash it again, or run the installer again",
        cause=f"{type(error).__name__}: {error}",
    )
