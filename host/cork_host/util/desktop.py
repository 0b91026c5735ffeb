"""Creates a desktop launcher that runs a command without a terminal, on each operating system."""

import os
import plistlib
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from PIL import Image, ImageDraw

from cork_shared.core.errors import CorkError
from cork_shared.util.files import create_directory, write_atomically

# The values arrive as environment variables, so PowerShell never parses them.
_CREATE_LINK_SCRIPT = (
    "$link = (New-Object -ComObject WScript.Shell).CreateShortcut($env:CORK_LINK);"
    "$link.TargetPath = $env:CORK_PROGRAM; $link.Arguments = $env:CORK_ARGUMENTS;"
    "$link.IconLocation = $env:CORK_ICON; $link.Save()"
)
_ICON_PX = 256


def create_launcher(directory: Path, name: str, command: Sequence[str], platform: str) -> Path:
    """Create the launcher `name` in `directory`, and return its path.

    `platform` is a value of `sys.platform`. `command` starts with a Python interpreter.
    """
    create_directory(directory)
    create = {"win32": _create_link, "darwin": _create_bundle}.get(platform, _create_desktop_entry)
    return create(directory, name, command)


def _create_desktop_entry(directory: Path, name: str, command: Sequence[str]) -> Path:
    def escape_value(value: str) -> str:
        return value.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")

    quoted = ('"{}"'.format(re.sub(r'["`$\\]', r"\\\g<0>", argument)) for argument in command)
    fields = {
        "Type": "Application",
        "Name": name,
        "Exec": " ".join(quoted).replace("%", "%%"),
        "Icon": str(_save_icon(platformdirs.user_data_path("corkgrade", False) / "icon.png")),
        "Terminal": "false",
    }
    lines = ["[Desktop Entry]", *(f"{key}={escape_value(value)}" for key, value in fields.items())]
    path = directory / f"{name}.desktop"
    write_atomically(path, os.fsencode("\n".join(lines) + "\n"))
    path.chmod(0o755)
    return path


def _create_bundle(directory: Path, name: str, command: Sequence[str]) -> Path:
    contents = directory / f"{name}.app" / "Contents"
    _save_icon(contents / "Resources" / "icon.icns")
    script = contents / "MacOS" / "launch"
    create_directory(script.parent)
    # The script exits at once, because Finder does not start a bundle that is still running.
    write_atomically(script, os.fsencode(f"#!/bin/sh\n{shlex.join(command)} >/dev/null 2>&1 &\n"))
    script.chmod(0o755)
    properties = {
        "CFBundleName": name,
        "CFBundlePackageType": "APPL",
        "CFBundleExecutable": script.name,
        "CFBundleIconFile": "icon.icns",
    }
    write_atomically(contents / "Info.plist", plistlib.dumps(properties))
    return contents.parent


def _create_link(directory: Path, name: str, command: Sequence[str]) -> Path:
    path = directory / f"{name}.lnk"
    variables = {
        "CORK_LINK": str(path),
        "CORK_PROGRAM": str(Path(command[0]).with_name("pythonw.exe")),
        "CORK_ARGUMENTS": subprocess.list2cmdline(command[1:]),
        "CORK_ICON": str(_save_icon(platformdirs.user_data_path("corkgrade", False) / "icon.ico")),
    }
    arguments = ["powershell", "-NoProfile", "-NonInteractive", "-Command", _CREATE_LINK_SCRIPT]
    if subprocess.run(arguments, env=os.environ | variables, capture_output=True).returncode:
        raise CorkError(f"{path}: Windows could not create the shortcut; give another --into")
    return path


def _save_icon(path: Path) -> Path:
    """Save the shapes of icon.svg, whose view box is 32 wide, in the format of `path`'s suffix."""
    scale = 32
    image = Image.new("RGBA", (32 * scale, 32 * scale))
    draw = ImageDraw.Draw(image)
    draw.circle((16 * scale, 16 * scale), 15 * scale, "#dba86a")
    for line in (8, 14, 13, 9), (11, 21, 21, 11), (19, 23, 24, 18):
        draw.line([value * scale for value in line], "#4a2d14", 2 * scale)
    create_directory(path.parent)
    image.resize((_ICON_PX, _ICON_PX)).save(path)
    return path
