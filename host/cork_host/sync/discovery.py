"""Finds a rig on a serial port, or starts a simulated one."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cork_host.sync.client import RigClient
from cork_host.sync.transport import HELLO_TIMEOUT_S, Transport
from cork_shared.core.errors import RigError
from cork_shared.core.framing import BAUD_RATE
from cork_shared.core.message import Message
from cork_shared.protocol.connections import Connection, PortBusyError, open_connection

# ModemManager holds a port for about ten seconds after it is plugged in.
_MODEM_MANAGER_TIMEOUT_S = 12.0
_LOCK_TIMEOUT_S = 1.0
_PROBE_TIMEOUT_S = 2.0
_RETRY_INTERVAL_S = 0.25
_STOP_TIMEOUT_S = 10


def connect(port: str | None = None, baud: int = BAUD_RATE) -> RigClient:
    """Return a client of the rig on `port`, or of the only rig on any USB serial adapter."""
    return connect_to_port(port, baud) if port else find_rig(list_usb_adapters(), baud)


def connect_to_port(
    port: str, baud: int = BAUD_RATE, timeout_s: float = HELLO_TIMEOUT_S
) -> RigClient:
    transport = Transport(_open_when_free(port, baud), port, baud)
    try:
        return RigClient.open_session(transport, timeout_s)
    except BaseException:
        transport.close()
        raise


def list_usb_adapters() -> list[list[str]]:
    """Return the ports of each adapter. With a vendor's driver, macOS lists one adapter twice."""
    from serial.tools.list_ports import comports

    adapters: dict[str, list[str]] = {}
    for port in sorted(comports(), key=lambda port: port.device):
        if port.vid is not None:
            adapters.setdefault(port.location or port.device, []).append(port.device)
    return list(adapters.values())


def find_rig(adapters: Sequence[Sequence[str]], baud: int = BAUD_RATE) -> RigClient:
    """Probe `adapters` in parallel, and return a client of the only rig that answers."""
    if not adapters:
        raise RigError("no USB serial cable is plugged in; plug in the rig's, or give --port")
    with ThreadPoolExecutor(len(adapters)) as pool:
        outcomes = list(pool.map(partial(_probe_adapter, baud=baud), adapters))
    rigs = [outcome for outcome in outcomes if isinstance(outcome, RigClient)]
    if not rigs:
        raise (
            outcomes[0]
            if len(outcomes) == 1 and isinstance(outcomes[0], RigError)
            else RigError(". ".join(map(str, outcomes)))
        )
    # A busy port may be a second rig, in use by another command.
    busy_ports = [
        ports[0]
        for ports, outcome in zip(adapters, outcomes, strict=True)
        if isinstance(outcome, PortBusyError)
    ]
    if len(rigs) == 1 and not busy_ports:
        return rigs[0]
    for rig in rigs:
        rig.transport.close()
    descriptions = [f"{rig.name} on {rig.transport.name}" for rig in rigs]
    descriptions += [f"perhaps one on {port}, which is busy" for port in busy_ports]
    raise RigError(
        Message(
            "there is more than one rig ({names}); choose with --port",
            names="; ".join(descriptions),
        )
    )


def _probe_adapter(ports: Sequence[str], baud: int) -> RigClient | RigError:
    """Probe `ports` in turn, because opening one port of an adapter makes its other port busy."""
    errors = []
    for port in ports:
        try:
            return connect_to_port(port, baud, _PROBE_TIMEOUT_S)
        except RigError as error:
            errors.append(error)
    return errors[0]


def _open_when_free(port: str, baud: int) -> Connection:
    waited_s = 0.0
    while True:
        try:
            return open_connection(port, baud)
        except PortBusyError as error:
            if waited_s >= (
                _MODEM_MANAGER_TIMEOUT_S if error.is_held_by_driver else _LOCK_TIMEOUT_S
            ):
                raise
        time.sleep(_RETRY_INTERVAL_S)
        waited_s += _RETRY_INTERVAL_S


@dataclass(frozen=True)
class SimulatedRig:
    process: "subprocess.Popen[str]"
    # The port to pass to `connect` or to `cork --port`.
    link: str
    panel: str | None


@contextmanager
def run_simulated_rig(
    state: Path, replay: Path, options: Sequence[str] = ("--listen", "0")
) -> Iterator[SimulatedRig]:
    """Yield a running `cork-rig run` process that accepts connections.

    `options` are passed to it.
    """
    command = [sys.executable, "-m", "cork_device", "run", f"--state={state}", f"--replay={replay}"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (line := process.stdout and process.stdout.readline()):
                raise RigError("the simulated rig did not start; the line above says why")
            addresses = json.loads(line)
            yield SimulatedRig(process, addresses["link"], addresses["panel"])
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                process.kill()
