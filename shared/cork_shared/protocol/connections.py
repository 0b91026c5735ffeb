"""The byte pipe under the link: a serial port, a pyserial URL or a TCP connection."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol
from urllib.parse import urlsplit

import serial

from cork_shared.core.errors import RigError
from cork_shared.core.framing import MAX_ENCODED_BYTES
from cork_shared.core.message import Message

if sys.platform == "win32":
    _PORT_ERRORS = (OSError,)
else:
    import termios

    # pyserial lets termios.error through, and that is no OSError.
    _PORT_ERRORS = (OSError, termios.error)

READ_TIMEOUT_S = 0.05
_WRITE_TIMEOUT_S = 2
_BITS_PER_BYTE = 10


class ConnectionLostError(RigError):
    """The cable was pulled, or the other end closed."""


class PortBusyError(RigError):
    """Another program holds the port, perhaps only for a moment."""

    # ModemManager shuts others out through the driver; cork commands take a lock.
    is_held_by_driver = False


class Connection(Protocol):
    def read(self) -> bytes:
        """What has arrived, or nothing after a short wait."""

    def write(self, data: bytes) -> None:
        """Send, or give up after a while if the other end does not read."""

    def close(self) -> None: ...


def get_transmission_time_s(byte_count: int, baud: int) -> float:
    return byte_count * _BITS_PER_BYTE / baud


@contextmanager
def _translate_port_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (serial.SerialTimeoutException, TimeoutError):
        pass  # To the link this is one more lost envelope.
    except _PORT_ERRORS:
        raise ConnectionLostError(
            Message(
                "{port}: the connection broke; check the cable and the rig's power, then try again",
                port=name,
            )
        ) from None


class SerialConnection:
    def __init__(self, name: str, baud: int) -> None:
        self._name = name
        self._port = serial.serial_for_url(
            name,
            baud,
            timeout=READ_TIMEOUT_S,
            write_timeout=_WRITE_TIMEOUT_S + get_transmission_time_s(MAX_ENCODED_BYTES, baud),
            exclusive=True,
        )

    def read(self) -> bytes:
        with _translate_port_errors(self._name):
            return self._port.read(self._port.in_waiting or 1)
        return b""

    def write(self, data: bytes) -> None:
        with _translate_port_errors(self._name):
            self._port.write(data)

    def close(self) -> None:
        with suppress(*_PORT_ERRORS):
            self._port.close()


class SocketConnection:
    """Stands in for pyserial's socket://, which reads a byte at a time and sleeps on closing."""

    def __init__(self, name: str, connection: socket.socket) -> None:
        self._name = name
        self._socket = connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self) -> bytes:
        with _translate_port_errors(self._name):
            self._socket.settimeout(READ_TIMEOUT_S)
            if data := self._socket.recv(MAX_ENCODED_BYTES):
                return data
            raise ConnectionResetError
        return b""

    def write(self, data: bytes) -> None:
        with _translate_port_errors(self._name):
            self._socket.settimeout(_WRITE_TIMEOUT_S)
            self._socket.sendall(data)

    def close(self) -> None:
        self._socket.close()


def open_connection(name: str, baud: int) -> Connection:
    try:
        if not name.startswith("socket://"):
            return SerialConnection(name, baud)
        url = urlsplit(name)
        if not url.hostname or not url.port:
            raise ValueError("expected socket://HOST:PORT")
        return SocketConnection(
            name, socket.create_connection((url.hostname, url.port), _WRITE_TIMEOUT_S)
        )
    except (ValueError, *_PORT_ERRORS) as error:
        raise _explain_open_error(name, error) from None


def _explain_open_error(name: str, error: Exception) -> RigError:
    code = getattr(error, "errno", None)
    if name.isdecimal():
        return RigError(f"{name}: no such port; for a simulated rig give socket://127.0.0.1:{name}")
    # On Windows pyserial keeps only the text of the cause, and a held port is "access denied".
    if code == errno.ENOENT or "FileNotFoundError" in str(error):
        return RigError(
            Message("{port}: no such port; plug the cable in, or check the port's name", port=name)
        )
    if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
        busy = PortBusyError(
            Message(
                "{port}: the port is busy; close the serial terminal or the other cork command "
                "that holds it",
                port=name,
            )
        )
        busy.is_held_by_driver = code == errno.EBUSY
        return busy
    if code in (errno.EACCES, errno.EPERM):
        return RigError(
            Message(
                "{port}: no permission to use the port; run 'sudo usermod -aG dialout $USER', "
                "then log in again",
                port=name,
            )
        )
    if code == errno.ECONNREFUSED:
        return RigError(f"{name}: nothing listens there; start the rig, or check the address")
    cause = os.strerror(code) if code and code > 0 else error
    return RigError(f"{name}: not usable as a serial port ({cause}); check the port's name")
