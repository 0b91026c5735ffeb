"""A bundle that upgrades a rig with no network: the installer, Corkgrade and its libraries."""

import base64
import hashlib
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO, NamedTuple

from packaging.requirements import Requirement

from cork_shared.core.errors import CorkError

DIRECTORY_NAME = "corkgrade-rig"
RIG_PACKAGES = ("cork_device", "cork_shared")
# Bookworm has glibc 2.36, and pip does not derive the older tags from the newest.
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 37)))


class PiSystem(NamedTuple):
    python: str
    # The rig keeps apt's NumPy, so every other library must accept that release.
    numpy: str


SYSTEMS = {"bookworm": PiSystem("3.11", "1.24.2"), "trixie": PiSystem("3.13", "2.2.4")}


def list_requirements(system: PiSystem) -> list[str]:
    """Return the requirements of `system`. pip would evaluate markers for the host's Python."""
    lines = (
        (_get_installer_directory() / "tools/pi/requirements.txt")
        .read_text(encoding="utf-8")
        .splitlines()
    )
    requirements = [Requirement(line) for line in lines if line and not line.startswith("#")]
    return [f"numpy=={system.numpy}"] + [
        f"{requirement.name}{requirement.specifier}"
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate({"python_version": system.python})
    ]


def download_libraries(system: PiSystem, machine: str, wheels: Path) -> None:
    """Download the wheels for `system` on architecture `machine`, except NumPy, to `wheels`."""
    command = [
        *(sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"),
        *(f"--dest={wheels}", f"--python-version={system.python}"),
        *(f"--platform={platform}_{machine}" for platform in _PLATFORMS),
        *list_requirements(system),
    ]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if process.returncode:
        cause = (process.stderr.strip().splitlines() or ["pip failed"])[-1]
        raise CorkError(
            f"the rig's libraries cannot be downloaded ({cause}); "
            "connect this laptop to the internet and try again"
        )
    for numpy_wheel in wheels.glob("numpy-*.whl"):
        numpy_wheel.unlink()


def write_corkgrade_wheel(wheels: Path) -> None:
    """Repack the installed code as a wheel in `wheels`, since the host may have no source tree."""
    version = distribution("corkgrade").version
    dist_info = f"corkgrade-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: corkgrade\nVersion: {version}\n"
    files = dict(_iter_rig_files()) | {
        f"{dist_info}/METADATA": metadata.encode(),
        f"{dist_info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/entry_points.txt": b"[console_scripts]\ncork-rig = cork_device.cli:main\n",
    }
    record = [
        f"{name},sha256={_compute_digest(data)},{len(data)}\n" for name, data in files.items()
    ]
    files[f"{dist_info}/RECORD"] = "".join([*record, f"{dist_info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(wheels / f"corkgrade-{version}-py3-none-any.whl", "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data, zipfile.ZIP_DEFLATED)


def pack_bundle(wheels: Path, target: BinaryIO) -> None:
    """Write a tar archive of the installer and the directory `wheels` to `target`."""
    with tarfile.open(fileobj=target, mode="w") as bundle:
        bundle.add(_get_installer_directory(), DIRECTORY_NAME, filter=_reset_ownership)
        bundle.add(wheels, f"{DIRECTORY_NAME}/wheels", filter=_reset_ownership)


def _get_installer_directory() -> Path:
    return Path(str(distribution("corkgrade").locate_file("cork_installer")))


def _iter_rig_files() -> Iterator[tuple[str, bytes]]:
    for package in RIG_PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        directory = Path(spec.origin).parent
        for path in sorted(directory.rglob("*")):
            if path.is_file() and "__pycache__" not in path.relative_to(directory).parts:
                yield path.relative_to(directory.parent).as_posix(), path.read_bytes()


def _compute_digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


def _reset_ownership(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Return `member` without the host's user and permissions, which do not apply on the rig."""
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    member.mode = 0o755 if member.isdir() else 0o644
    return member
