"""The offline bundle. `make test-boot` installs a whole one, with its libraries."""

import io
import subprocess
import sys
import tarfile

import pytest

from cork_host.sync import bundle
from cork_shared.core.errors import CorkError
from cork_shared.util.runtime import get_installed_version


@pytest.mark.parametrize(
    ("system", "runtime", "other"),
    [
        ("bookworm", "tflite-runtime", "ai-edge-litert"),
        ("trixie", "ai-edge-litert", "tflite-runtime"),
    ],
)
def test_each_system_gets_its_own_tflite_whatever_the_laptops_python(system, runtime, other):
    wanted = " ".join(bundle.list_requirements(bundle.SYSTEMS[system]))
    assert runtime in wanted
    assert other not in wanted


def test_pip_installs_the_rig_from_the_bundle_without_an_index(tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    bundle.write_corkgrade_wheel(wheels)
    bundle.pack_bundle(wheels, packed := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
        archive.extractall(tmp_path, filter="data")
    unpacked, site = tmp_path / bundle.DIRECTORY_NAME, tmp_path / "site"
    assert b"\r" not in (unpacked / "tools/install-pi.sh").read_bytes()
    assert (unpacked / "tools/pi/corkgrade.service").is_file()

    (wheel,) = (unpacked / "wheels").iterdir()
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", site, wheel], check=True, capture_output=True)
    assert (site / f"corkgrade-{get_installed_version()}.dist-info").is_dir()
    assert (site / "cork_device/server/static/index.html").is_file()
    assert (site / "cork_shared/i18n/pt/LC_MESSAGES/corkgrade.mo").is_file()
    assert not (site / "cork_host").exists()


def test_a_laptop_that_is_offline_is_told(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(CorkError, match="connect this laptop to the internet"):
        bundle.download_libraries(bundle.SYSTEMS["trixie"], "aarch64", tmp_path)
