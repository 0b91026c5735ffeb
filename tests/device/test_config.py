"""Parsing and validation of `rig.toml`."""

import json

import pytest

from cork_device.config import Settings, load_settings
from cork_shared.core.errors import CorkError
from tests.support.paths import PROJECT_ROOT


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        path = tmp_path / "rig.toml"
        path.write_bytes(text.encode(encoding))
        return load_settings(path)

    return load_text


def test_defaults_disable_network_panel_and_shutdown(load):
    settings = load_settings(None)
    assert settings == load("") == Settings()
    assert not settings.panel.is_open
    assert settings.panel.shutdown_command == ()


def test_load_settings_accepts_bom_and_crlf(load):
    settings = load("[pins]\r\nbuzzer = false\r\nbins = [13, 9]\r\n", "utf-8-sig")
    assert settings.pins.get_outputs() == {
        "light": 12,
        "ready": 16,
        "turn": 17,
        "unsure": 18,
        "fault": 19,
        "bin 1": 13,
        "bin 2": 9,
    }
    assert settings.link == Settings().link


def test_load_settings_allows_network_panel_with_pin(load):
    assert load('[panel]\nlisten = "0.0.0.0"\npin = "0417"').panel.is_open


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[pin]\nlight = 9", "no section [pin]; did you mean pins?"),
        ("[pins]\nligth = 9", "[pins] has no key ligth; did you mean light?"),
        ("[pins]\nbaud = 9600", "move it under [link]"),
        ("language = 'pt'", "outside any section; move it under [panel]"),
        ("[pins]\nlight = 20", "GPIO 20 is used twice, by light and by bin 1"),
        ("[pins]\nbins = [9, 9]", "GPIO 9 is used twice, by bin 1 and by bin 2"),
        ("[pins]\nbins = [4]", "bins cannot be [4]; give a list of GPIO numbers from 9"),
        ("[pins]\ntrigger = 14", "other than 14 and 15"),
        ("[pins]\ntrigger = true", "trigger cannot be true"),
        ("[camera]\ncount = true", "give one of 1, 2"),
        ("[link]\nbaud = '9600'", "without quotes"),
        ("[size]\ntolerance_mm = nan", "a number from 0.1 to 10"),
        ("[size]\ntolerance_mm = 0,5", "line 2"),
        ("[panel]\nlanguage = 'fr'", '"en", "pt", "es"'),
        ("[panel]\nlisten = '0.0.0.0'", "add a pin"),
        ("[panel]\nlisten = 'everyone'", "listen cannot be"),
        ("[panel]\npin = 4711", "pin cannot be that; give 4 to 12 digits in quotes"),
    ],
)
def test_load_settings_reports_error_and_fix_in_one_line(load, text, expected):
    with pytest.raises(CorkError) as error_info:
        load(text)
    assert expected in str(error_info.value)
    assert "rig.toml" in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_load_settings_rejects_utf16(load):
    with pytest.raises(CorkError, match="save it again as UTF-8"):
        load("[pins]", "utf-16")


def test_installed_settings_add_only_port_and_shutdown():
    installed = load_settings(PROJECT_ROOT / "tools/pi/rig.toml")
    assert installed.link.port == "/dev/ttyAMA0"
    assert installed.panel.shutdown_command == ("systemctl", "poweroff")
    assert (installed.pins, installed.panel.is_open) == (Settings().pins, False)


def test_manual_lists_every_key_with_default():
    manual = (PROJECT_ROOT / "docs/guide/install.md").read_text("utf-8")
    pin_table = (PROJECT_ROOT / "docs/guide/build.md").read_text("utf-8")
    for section, values in vars(Settings()).items():
        for key, value in vars(values).items():
            if section == "pins":
                assert f"| `{key}` | {str(value).strip('()')} |" in pin_table
            else:
                assert f"| `{key}` | {f'`{json.dumps(value)}`' if value else 'none'}" in manual
