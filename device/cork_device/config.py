"""`rig.toml`: the rig's one settings file. Every key is optional and its default is safe."""

import difflib
import ipaddress
import json
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from cork_shared.core.errors import CorkError
from cork_shared.util.typed_json import match_pattern

Value = TypeVar("Value")

SERIAL_PINS = (14, 15)
INPUT_PINS = tuple(pin for pin in range(2, 28) if pin not in SERIAL_PINS)
# GPIO 0 to 8 are pulled up until the rig starts, which would fire whatever they drive.
OUTPUT_PINS = tuple(pin for pin in INPUT_PINS if pin > 8)


def _create_field(default: Value, expected: str, value_type: Any) -> Value:
    """Return a field that accepts `value_type`, which `expected` describes to the user."""
    return field(default=default, metadata={"expected": expected, "type": value_type})


def _create_int_field(default: int, minimum: int, maximum: int) -> int:
    expected = f"a whole number from {minimum} to {maximum}, without quotes"
    return _create_field(default, expected, Annotated[int, msgspec.Meta(ge=minimum, le=maximum)])


def _create_float_field(default: float, minimum: float, maximum: float) -> float:
    expected = f"a number from {minimum} to {maximum}, without quotes"
    return _create_field(default, expected, Annotated[float, msgspec.Meta(ge=minimum, le=maximum)])


def _create_choice_field(*choices: Value) -> Value:
    expected = "one of " + ", ".join(map(json.dumps, choices))
    if not isinstance(choices[0], str):
        expected += ", without quotes"
    return _create_field(choices[0], expected, Literal[choices])


def _create_text_field(default: Value, expected: str, pattern: str = r"\S(.*\S)?") -> Value:
    return _create_field(default, expected, Annotated[str, match_pattern(pattern)])


def _create_pin_field(default: int, pins: tuple[int, ...] = OUTPUT_PINS) -> int | None:
    expected = (
        f"a GPIO number from {pins[0]} to {pins[-1]} other than 14 and 15, "
        "or false if it is not wired"
    )
    return _create_field(default, expected, Literal[(*pins, None)])


@dataclass(frozen=True)
class LinkSettings:
    port: str | None = _create_text_field(None, 'a device in quotes, such as "/dev/ttyAMA0"')
    baud: int = _create_int_field(921_600, 9_600, 4_000_000)


@dataclass(frozen=True)
class StorageSettings:
    max_mb: int = _create_int_field(4_000, 1, 4_000_000)
    usb_folder: str = _create_text_field(
        "/media/corkgrade", 'a folder in quotes, such as "/media/corkgrade"'
    )


@dataclass(frozen=True)
class PanelSettings:
    port: int = _create_int_field(8080, 1024, 65_535)
    listen: str = _create_field("127.0.0.1", '"127.0.0.1", or "0.0.0.0" to let phones in', str)
    pin: str | None = _create_text_field(None, "4 to 12 digits in quotes", "[0-9]{4,12}")
    language: str = _create_choice_field("en", "pt", "es")
    # Empty unless the installer set it, so that a simulated rig never turns a laptop off.
    shutdown_command: tuple[str, ...] = _create_field(
        (),
        'a list of words, such as ["systemctl", "poweroff"]',
        tuple[str, ...],
    )

    @property
    def is_open(self) -> bool:
        """Whether other machines can reach the panel."""
        return not ipaddress.ip_address(self.listen).is_loopback


@dataclass(frozen=True)
class CameraSettings:
    count: int = _create_choice_field(1, 2)
    size: str = _create_choice_field("640x480", "960x720", "1280x960")
    timeout_s: float = _create_float_field(2.0, 0.5, 10)

    @property
    def pixels(self) -> tuple[int, int]:
        width, height = self.size.split("x")
        return int(width), int(height)


@dataclass(frozen=True)
class TriggerSettings:
    mode: str = _create_choice_field("button", "rest")
    debounce_ms: int = _create_int_field(15, 2, 200)
    settle_ms: int = _create_int_field(30, 0, 1_000)
    rest_ms: int = _create_int_field(300, 100, 5_000)
    turn_timeout_s: float = _create_float_field(15.0, 1, 600)


@dataclass(frozen=True)
class SignalSettings:
    pulse_ms: int = _create_int_field(600, 10, 5_000)
    gap_ms: int = _create_int_field(50, 10, 1_000)
    beep_ms: int = _create_int_field(50, 10, 500)


@dataclass(frozen=True)
class SizeSettings:
    tolerance_mm: float = _create_float_field(0.5, 0.1, 10)
    max_ovality_mm: float = _create_float_field(0.6, 0.1, 10)


@dataclass(frozen=True)
class PinSettings:
    trigger: int | None = _create_pin_field(5, INPUT_PINS)
    start_again: int | None = _create_pin_field(6, INPUT_PINS)
    light: int | None = _create_pin_field(12)
    buzzer: int | None = _create_pin_field(13)
    ready: int | None = _create_pin_field(16)
    turn: int | None = _create_pin_field(17)
    unsure: int | None = _create_pin_field(18)
    fault: int | None = _create_pin_field(19)
    bins: tuple[int, ...] = _create_field(
        (20, 21, 22, 23, 24, 25, 26),
        "a list of GPIO numbers from 9 to 27 other than 14 and 15, such as [20, 21, 22]",
        GenericAlias(tuple, (Literal[OUTPUT_PINS], ...)),
    )

    def get_inputs(self) -> dict[str, int]:
        return self._get_wired_pins("trigger", "start_again")

    def get_outputs(self) -> dict[str, int]:
        bins = {f"bin {number}": pin for number, pin in enumerate(self.bins, 1)}
        return self._get_wired_pins("light", "buzzer", "ready", "turn", "unsure", "fault") | bins

    def _get_wired_pins(self, *names: str) -> dict[str, int]:
        return {name: pin for name in names if (pin := getattr(self, name)) is not None}


@dataclass(frozen=True)
class Settings:
    link: LinkSettings = LinkSettings()
    storage: StorageSettings = StorageSettings()
    panel: PanelSettings = PanelSettings()
    camera: CameraSettings = CameraSettings()
    trigger: TriggerSettings = TriggerSettings()
    signals: SignalSettings = SignalSettings()
    size: SizeSettings = SizeSettings()
    pins: PinSettings = PinSettings()


_SECTIONS: dict[str, Any] = {section.name: section.type for section in fields(Settings)}


def load_settings(path: Path | None) -> Settings:
    """Return the defaults, overridden by the file at `path`.

    The first invalid entry raises `CorkError` with its fix.
    """
    if path is None:
        return Settings()
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        settings = Settings(**{name: _parse_section(name, table) for name, table in tables.items()})
        for conflict in _iter_conflicts(settings):
            raise CorkError(conflict)
    except UnicodeDecodeError:
        raise CorkError(f"{path}: this is not UTF-8 text; save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        fix = 'write each line as key = 0.5 or key = "text", with straight quotes, once'
        raise CorkError(f"{path}: {error}; {fix}") from None
    except CorkError as error:
        raise CorkError(f"{path}: {error}") from None
    return settings


def _parse_section(name: str, table: object) -> Any:
    if not isinstance(table, dict):
        raise CorkError(f"{name} is outside any section; {_suggest_key_fix(name, _SECTIONS)}")
    if name not in _SECTIONS:
        raise CorkError(f"there is no section [{name}]; {_suggest_nearest(name, _SECTIONS)}")
    rules = {key.name: key.metadata for key in fields(_SECTIONS[name])}
    values = {}
    for key, value in table.items():
        if key not in rules:
            raise CorkError(f"[{name}] has no key {key}; {_suggest_key_fix(key, rules)}")
        try:
            # TOML has no null, so `false` stands for a pin that is not wired.
            is_unwired = name == "pins" and value is False
            values[key] = msgspec.convert(None if is_unwired else value, rules[key]["type"])
            if key == "listen":
                ipaddress.ip_address(value)
        except (msgspec.ValidationError, ValueError):
            text = "that" if key == "pin" else json.dumps(value, default=str, ensure_ascii=False)
            raise CorkError(
                f"[{name}] {key} cannot be {text}; give {rules[key]['expected']}"
            ) from None
    return _SECTIONS[name](**values)


def _suggest_key_fix(key: str, valid_names: Collection[str]) -> str:
    sections = [
        f"[{name}]"
        for name, section_type in _SECTIONS.items()
        if key in section_type.__dataclass_fields__
    ]
    return (
        "move it under " + " or ".join(sections) if sections else _suggest_nearest(key, valid_names)
    )


def _suggest_nearest(name: str, valid_names: Collection[str]) -> str:
    matches = difflib.get_close_matches(name.lower(), valid_names, n=1)
    return f"did you mean {matches[0]}?" if matches else "use one of " + ", ".join(valid_names)


def _iter_conflicts(settings: Settings) -> Iterator[str]:
    names_by_pin: dict[int, str] = {}
    for name, pin in (settings.pins.get_inputs() | settings.pins.get_outputs()).items():
        if names_by_pin.setdefault(pin, name) != name:
            yield (
                f"[pins] GPIO {pin} is used twice, by {names_by_pin[pin]} and by {name}; "
                "give one of them another pin (a key that is left out keeps its default pin)"
            )
    if settings.panel.is_open and settings.panel.pin is None:
        yield "[panel] listen opens the panel to the network; add a pin of 4 to 12 digits in quotes"
