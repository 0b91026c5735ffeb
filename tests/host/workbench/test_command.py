"""`cork workbench` as a process, without a browser, so that it also runs under Wine."""

import json
import subprocess
import sys
from urllib.request import ProxyHandler, build_opener

from tests.support.workbench import copy_as_product


def test_workbench_prints_url_and_serves_workspace(dataset, tmp_path):
    copy_as_product(dataset, tmp_path / "oficina São João")
    command = [sys.executable, "-m", "cork_host", "workbench", tmp_path / "oficina São João"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--no-browser", "--http-port=0"], **pipes) as workbench:
        try:
            url = workbench.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            fetch = build_opener(ProxyHandler({})).open
            with fetch(url + "static/main.js") as script, fetch(url + "api/state") as state:
                # Windows' registry can give scripts a type that browsers refuse to run.
                assert script.headers.get_content_type() == "text/javascript"
                assert "Cork" in str(json.load(state)["products"])
        finally:
            workbench.kill()
