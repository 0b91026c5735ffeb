"""An emulated computer with no network, a root shell on one serial port and the link on another."""

import re
import socket
import subprocess
import time
from pathlib import Path

TIMEOUT_S = 3600
_KERNEL_OPTIONS = (
    "root=/dev/vda rw quiet console=ttyS0 systemd.debug_shell=ttyS2 "
    "systemd.default_timeout_start_sec=600"
)


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Machine:
    def __init__(self, directory: Path, disk: Path, stick: Path):
        self._link_port, shell_port = _find_free_port(), _find_free_port()
        self.link = f"socket://127.0.0.1:{self._link_port}"
        options = [
            ("-accel", "tcg"),
            ("-cpu", "Nehalem"),
            ("-m", "1536"),
            ("-nic", "none"),
            ("-display", "none"),
            ("-kernel", directory / "vmlinuz"),
            ("-initrd", directory / "initrd.img"),
            ("-append", _KERNEL_OPTIONS),
            ("-drive", f"file={disk},format=raw,if=virtio"),
            ("-drive", f"file={stick},format=raw,if=none,id=stick"),
            ("-device", "qemu-xhci"),
            ("-device", "usb-storage,drive=stick,removable=on"),
            ("-serial", f"file:{directory / 'console.txt'}"),
            ("-serial", f"tcp:127.0.0.1:{self._link_port},server,nowait"),
            ("-serial", f"tcp:127.0.0.1:{shell_port},server,nowait"),
        ]
        self._qemu = subprocess.Popen(
            ["qemu-system-x86_64", *(w for pair in options for w in pair)]
        )
        self._shell = wait_until("QEMU starts", lambda: self._connect(shell_port))
        self._read_until(rb"# $")
        self.run(
            "stty -echo; bind 'set enable-bracketed-paste off'; PS1= PS2=; export SYSTEMD_PAGER="
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut_power()

    def cut_power(self):
        self._qemu.kill()
        self._qemu.wait()
        self._shell.close()

    def run(self, command):
        """Run `command` in the root shell and return its output. It must exit with status 0."""
        self._shell.sendall(f'{command}\necho "<status $?>"\n'.encode())
        match = self._read_until(rb"(.*)<status (\d+)>")
        output = match[1].decode(errors="replace").replace("\r", "").strip()
        assert match[2] == b"0", f"{command}\n{output}"
        return output

    def get_unit_property(self, unit, name):
        return self.run(f"systemctl show --value --property={name} {unit}")

    def _connect(self, port):
        assert self._qemu.poll() is None, "QEMU has stopped"
        try:
            return socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        except ConnectionRefusedError:
            return None

    def _read_until(self, pattern):
        received = b""
        while not (match := re.search(pattern, received, re.S)):
            chunk = self._shell.recv(4096)
            assert chunk, "QEMU has stopped"
            received += chunk
        return match


def wait_until(description, condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"timed out after {TIMEOUT_S} s waiting until {description}"
        )
        time.sleep(3)
    return result
