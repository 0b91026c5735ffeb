"""The subprocess that owns the GPIO pins: its pipe, debouncing, pulse timing and polling loop."""

import json
import select
import signal
import socket
import sys
import time
from collections import deque
from contextlib import ExitStack, chdir, suppress
from tempfile import TemporaryDirectory
from typing import Any

from cork_device.hardware.interfaces import NS_PER_MS, OutputLevel

BLINK_HALF_PERIOD_NS = 500 * NS_PER_MS
# Edge detection differs between the libraries that offer this API; polling does not.
POLL_INTERVAL_S = 0.002


class GpioPipe:
    """Carries one JSON list per line. Its methods raise `EOFError` once the peer has closed."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        # Neither end may block on the other. A peer whose buffer is full counts as closed.
        self._socket.setblocking(False)
        self._partial_line = b""

    def send(self, *message: object) -> None:
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise EOFError from error

    def receive(self, timeout_s: float = 0) -> list[list[Any]]:
        """Return the complete messages that are available, waiting at most `timeout_s` for data."""
        if not select.select([self._socket], [], [], timeout_s)[0]:
            return []
        try:
            data = self._socket.recv(65_536)
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def close(self) -> None:
        self._socket.close()


class Debouncer:
    """Reports a press once the button was stable up, then down, for `debounce_ms` each."""

    def __init__(self, debounce_ms: int) -> None:
        self._debounce_ns = debounce_ms * NS_PER_MS
        # The initial state is down, so that a stuck pedal never counts as a press.
        self._debounced_state = self._last_sample = True
        self._changed_at_ns = 0

    def detect_press(self, is_down: bool, now_ns: int) -> bool:
        """Take the sample `is_down`, and return True once for each debounced press."""
        if is_down != self._last_sample:
            self._last_sample, self._changed_at_ns = is_down, now_ns
        if is_down == self._debounced_state or now_ns - self._changed_at_ns < self._debounce_ns:
            return False
        self._debounced_state = is_down
        return is_down


class PulseQueue:
    """Emits one pulse at a time, each at its full length and followed by its gap."""

    def __init__(self) -> None:
        self._queue: deque[tuple[str, int, int]] = deque()
        self._active_output: str | None = None
        self._gap_ns = self._deadline_ns = 0

    def add(self, output: str, length_ms: int, gap_ms: int) -> None:
        self._queue.append((output, length_ms * NS_PER_MS, gap_ms * NS_PER_MS))

    def get_active_output(self, now_ns: int) -> str | None:
        """Return the output that is high at `now_ns`, if there is one."""
        if now_ns >= self._deadline_ns:
            if self._active_output:
                self._active_output, self._deadline_ns = None, now_ns + self._gap_ns
            elif self._queue:
                self._active_output, length_ns, self._gap_ns = self._queue.popleft()
                self._deadline_ns = now_ns + length_ns
        return self._active_output


class OutputScheduler:
    """The state of the lamps and pulse queues. Its method names are the pipe's commands."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lamps: dict[str, OutputLevel] = {}
        self._results, self._beeps = PulseQueue(), PulseQueue()

    def show(self, lamp: str, level: OutputLevel) -> None:
        self._lamps[lamp] = level

    def pulse(self, output: str, length_ms: int, gap_ms: int) -> None:
        (self._beeps if output == "buzzer" else self._results).add(output, length_ms, gap_ms)

    def get_active_outputs(self, now_ns: int) -> set[str]:
        """Return the names of the outputs that are high at `now_ns`."""
        lit_levels = ("on", "blink") if now_ns // BLINK_HALF_PERIOD_NS % 2 else ("on",)
        pulsing = filter(
            None, (self._results.get_active_output(now_ns), self._beeps.get_active_output(now_ns))
        )
        return {lamp for lamp, level in self._lamps.items() if level in lit_levels}.union(pulsing)


class GpioDriver:
    """The polling loop, on the RPi.GPIO API.

    It runs in a separate process, so that no work in the rig can stretch a pulse or miss a press.
    However the rig exits, its end of the pipe closes, and the outputs then go low.
    """

    def __init__(self, gpio: Any, wiring: dict[str, Any], pipe: GpioPipe) -> None:
        self._gpio, self._pipe = gpio, pipe
        self._input_pins: dict[str, int] = wiring["inputs"]
        self._output_pins: dict[str, int] = wiring["outputs"]
        self._debouncers = {name: Debouncer(wiring["debounce_ms"]) for name in self._input_pins}
        self._scheduler = OutputScheduler()
        self._active_outputs: set[str] = set()

    def run(self) -> None:
        gpio = self._gpio
        with ExitStack() as cleanup:
            gpio.setwarnings(False)
            gpio.setmode(gpio.BCM)
            cleanup.callback(gpio.cleanup)
            for pin in self._output_pins.values():
                gpio.setup(pin, gpio.OUT, initial=gpio.LOW)
                cleanup.callback(gpio.output, pin, gpio.LOW)
            for pin in self._input_pins.values():
                gpio.setup(pin, gpio.IN, pull_up_down=gpio.PUD_UP)
            self._pipe.send("done", time.monotonic_ns())
            while True:
                self._poll()

    def _poll(self) -> None:
        commands = self._pipe.receive(POLL_INTERVAL_S)
        for method_name, *arguments in commands:
            if method_name != "confirm":
                getattr(self._scheduler, method_name)(*arguments)
        now_ns = time.monotonic_ns()
        active = self._scheduler.get_active_outputs(now_ns) & self._output_pins.keys()
        for name in (*self._active_outputs - active, *active - self._active_outputs):
            self._gpio.output(self._output_pins[name], name in active)
        self._active_outputs = active
        if ["confirm"] in commands:
            self._pipe.send("done", time.monotonic_ns())
        for name, pin in self._input_pins.items():
            if self._debouncers[name].detect_press(not self._gpio.input(pin), now_ns):
                self._pipe.send("press", name, now_ns)


def main() -> None:
    """Run the driver. The arguments are the pipe's file descriptor and the wiring as JSON."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    pipe = GpioPipe(int(sys.argv[1]))
    # lgpio makes a pipe in the current directory when it is imported.
    with suppress(EOFError), TemporaryDirectory() as directory, chdir(directory):
        try:
            from RPi import GPIO

            GpioDriver(GPIO, json.loads(sys.argv[2]), pipe).run()
        except Exception as error:  # noqa: BLE001 (lgpio's errors share no narrower base)
            pipe.send("fault", str(error))


if __name__ == "__main__":
    main()
