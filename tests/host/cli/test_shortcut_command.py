"""Desktop launchers, started by the programs that a desktop uses."""

import json
import os
import plistlib
import shutil
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from cork_host.util.desktop import create_launcher
from tests.support.stand_ins.fake_pi import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs gio and a POSIX shell")
ARGUMENT = "oficina São João 100% \"a\" $HOME `id` \\ 'b'"
RECORD_ARGUMENT = "import os, sys; open('t', 'w').write(sys.argv[1]); os.rename('t', 'argument')"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in "HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME":
        monkeypatch.setenv(name, str(tmp_path))


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_launcher_passes_argument_unchanged(tmp_path, platform):
    command = [sys.executable, "-c", RECORD_ARGUMENT, ARGUMENT]
    launcher = create_launcher(tmp_path, "Corkgrade", command, platform)
    if platform == "darwin":
        properties = plistlib.loads((launcher / "Contents/Info.plist").read_bytes())
        start = [launcher / "Contents/MacOS" / properties["CFBundleExecutable"]]
    else:
        start = [shutil.which("gio") or pytest.skip("gio is not installed"), "launch", launcher]
    subprocess.run(start, cwd=tmp_path, check=True)
    wait_until((tmp_path / "argument").exists)
    assert (tmp_path / "argument").read_text() == ARGUMENT


def test_shortcut_command_starts_one_workbench_that_the_page_can_close(tmp_path):
    cork = [sys.executable, "-m", "cork_host"]
    subprocess.run([*cork, "shortcut", "shop"], cwd=tmp_path, check=True, capture_output=True)
    entry = (tmp_path / "Desktop/Corkgrade - shop.desktop").read_text()
    assert f'"workbench" "--desktop" "{os.path.realpath(tmp_path / "shop")}"' in entry

    command = [*cork, "workbench", "--desktop", tmp_path / "shop", "--no-browser", "--http-port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as workbench:
        try:
            url = workbench.stdout.readline().strip()
            assert subprocess.check_output(command, text=True, timeout=60).strip() == url
            request = Request(url + "api/quit", b"{}", {"Content-Type": "application/json"})
            with build_opener(ProxyHandler({})).open(request) as response:
                assert json.load(response) == {}
            assert workbench.wait(30) == 0
        finally:
            workbench.kill()
