"""The client of the GPIO process, and the signals on the lamps, the buzzer and the bin outputs."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress

from cork_device.config import Settings, SignalSettings
from cork_device.hardware.gpio_process import GpioPipe
from cork_device.hardware.interfaces import NS_PER_MS, HardwareError, OutputLevel, Pins
from cork_shared.core.message import Message
from cork_shared.events.schema import Status
from cork_shared.protocol.status import Prompt

RESPONSE_TIMEOUT_S = 10

logger = logging.getLogger(__name__)
_BEEP_COUNTS = {"graded": 2, "taught": 2, "unsure": 3}
_ERROR_BEEP_LENGTH_FACTOR = 8


def _make_gpio_error(cause: str) -> HardwareError:
    return HardwareError(
        Message(
            "the pins cannot be used ({cause}); stop any other program that holds them, "
            "or run the installer again",
            cause=cause,
        )
    )


class PiPins:
    """The `Pins` of a Raspberry Pi. It starts the GPIO process and sends it commands."""

    def __init__(self, settings: Settings) -> None:
        if os.name != "posix":
            raise _make_gpio_error("this is not a Raspberry Pi")
        wiring = {
            "inputs": settings.pins.get_inputs(),
            "outputs": settings.pins.get_outputs(),
            "debounce_ms": settings.trigger.debounce_ms,
        }
        parent_socket, child_socket = socket.socketpair()
        module = "cork_device.hardware.gpio_process"
        with child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-m", module, str(child_socket.fileno()), json.dumps(wiring)],
                pass_fds=[child_socket.fileno()],
                start_new_session=True,
            )
        logger.debug("started the GPIO process, pid %d, with %s", self._process.pid, wiring)
        self._pipe = GpioPipe(parent_socket.detach())
        self._presses: list[tuple[str, int]] = []
        try:
            self._wait_for_ack()
        except HardwareError:
            self.close()
            raise

    def set_light(self, on: bool) -> int:
        self.set_lamp("light", "on" if on else "off")
        self._send_command("confirm")
        return self._wait_for_ack()

    def set_lamp(self, lamp: str, level: OutputLevel) -> None:
        self._send_command("show", lamp, level)

    def queue_pulse(self, output: str, length_ms: int, gap_ms: int) -> None:
        self._send_command("pulse", output, length_ms, gap_ms)

    def clear_outputs(self) -> None:
        self._send_command("clear")

    def read_presses(self) -> list[tuple[str, int]]:
        self._receive_messages(0)
        presses, self._presses = self._presses, []
        return presses

    def close(self) -> None:
        self._pipe.close()
        try:
            self._process.wait(RESPONSE_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _send_command(self, *command: object) -> None:
        # If the process has exited, the next read of the buttons reports it.
        with suppress(EOFError):
            self._pipe.send(*command)

    def _wait_for_ack(self) -> int:
        """Wait for the process to acknowledge, and return its timestamp in nanoseconds."""
        deadline = time.monotonic() + RESPONSE_TIMEOUT_S
        while (remaining_s := deadline - time.monotonic()) > 0:
            if (ack_ns := self._receive_messages(remaining_s)) is not None:
                return ack_ns
        raise _make_gpio_error("their driver does not answer")

    def _receive_messages(self, timeout_s: float) -> int | None:
        """Buffer the presses received, and return the acknowledgement's time if one arrived."""
        try:
            messages = self._pipe.receive(timeout_s)
        except EOFError:
            raise _make_gpio_error("their driver has stopped") from None
        ack_ns = None
        for kind, *details in messages:
            if kind == "fault":
                raise _make_gpio_error(details[0])
            if kind == "press":
                self._presses.append((details[0], details[1]))
            else:
                (ack_ns,) = details
        return ack_ns


class Annunciator:
    """Maps prompts, results and faults to the lamps, the buzzer and the bin outputs."""

    def __init__(self, pins: Pins, settings: SignalSettings) -> None:
        self._pins, self._settings = pins, settings
        self._lamp_levels: dict[str, OutputLevel] = {}
        # No piece is completed before this time: a queued pulse would sort a later piece.
        self.busy_until_ns = 0

    def update_lamps(self, prompt: Prompt | None, has_warning: bool) -> None:
        """Set the lamps for `prompt`. None means that no piece can be captured."""
        levels: dict[str, OutputLevel] = {
            "ready": "on" if prompt in ("place", "remove") else "off",
            "turn": "on" if prompt == "turn" else "off",
            "fault": "on" if prompt is None else "blink" if has_warning else "off",
        }
        for lamp, level in levels.items() - self._lamp_levels.items():
            self._pins.set_lamp(lamp, level)
        self._lamp_levels = levels

    def signal_result(self, outcome: Status, bin_number: int | None, now_ns: int) -> None:
        """Pulse the output of `outcome`, which is `bin_number` for a graded piece, and beep."""
        pulse_ms, gap_ms = self._settings.pulse_ms, self._settings.gap_ms
        outputs = {"graded": f"bin {bin_number}", "unsure": "unsure", "refused": "fault"}
        if outcome in outputs:
            self._pins.queue_pulse(outputs[outcome], pulse_ms, gap_ms)
            self.busy_until_ns = now_ns + (pulse_ms + gap_ms) * NS_PER_MS
        self.beep_result(outcome)

    def beep_result(self, outcome: Status) -> None:
        if outcome in _BEEP_COUNTS:
            self.beep(_BEEP_COUNTS[outcome])
        else:
            self.beep_error()

    def beep(self, count: int = 1) -> None:
        for _ in range(count):
            self._pins.queue_pulse("buzzer", self._settings.beep_ms, self._settings.beep_ms)

    def beep_error(self) -> None:
        self._pins.queue_pulse(
            "buzzer", _ERROR_BEEP_LENGTH_FACTOR * self._settings.beep_ms, self._settings.beep_ms
        )

    def signal_fault(self) -> None:
        """Cancel all pulses, and leave only the fault lamp on."""
        self._pins.clear_outputs()
        self._lamp_levels = {}
        self.update_lamps(None, has_warning=False)
