"""A fake lgpio, under the real rpi-lgpio. As on a Pi, outputs keep their level after exit."""

import time

from fake_pi import FakePi

SET_PULL_UP, SET_PULL_DOWN, SET_PULL_NONE = 0x20, 0x40, 0x80
_INPUT, _OUTPUT = 0x100, 0x200
GPIO_BUSY = -79
SETTLED_S = 0.03

_fake_pi = FakePi()
_modes = {}
_reads = {}


class error(Exception):  # noqa: N801, N818 (the name in lgpio)
    pass


def gpiochip_open(number):
    return 1


def gpiochip_close(chip):
    return 0


def gpio_get_chip_info(chip):
    return [0, 28, "gpiochip0", "pinctrl-rp1"]


def gpio_get_mode(chip, pin):
    return _modes.get(pin, 0)


def gpio_claim_input(chip, pin, pull):
    return _claim(pin, _INPUT | pull)


def gpio_claim_output(chip, pin, level, pull):
    _claim(pin, _OUTPUT | pull)
    return gpio_write(chip, pin, level)


def gpio_free(chip, pin):
    if _modes.pop(pin, None) is None:
        raise error("GPIO not allocated")
    return 0


def gpio_write(chip, pin, level):
    _fake_pi.drive_pin(pin, int(level))
    return 0


def gpio_read(chip, pin):
    """A button joins its pin to ground, so without a pull-up the pin reads low."""
    down = pin in _fake_pi.read_state()["down"]
    _reads.pop((pin, not down), None)
    times = _reads.setdefault((pin, down), [])
    times.append(time.monotonic())
    # Two reads after the debounce time has passed, the driver has acted on the level.
    if len(times) > 3 and times[-4] <= times[0] + SETTLED_S < times[-3]:
        _fake_pi.mark_debounced(pin, down)
    return int(bool(_modes[pin] & SET_PULL_UP) and not down)


def _claim(pin, mode):
    if pin in _fake_pi.read_state()["busy"]:
        raise error("GPIO busy")
    _modes[pin] = mode
    return 0
