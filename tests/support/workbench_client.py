"""An HTTP client for a `cork workbench` process. It imports nothing from the packages."""

import json
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

from tests.support.command_line import LAPTOP_PYTHON
from tests.support.golden import UTC_ENVIRONMENT

TIMEOUT_S = 300


class WorkbenchClient:
    def __init__(self, url):
        self._api_url = f"{url.rstrip('/')}/api"
        self._opener = build_opener(ProxyHandler({}))

    def get(self, route, **query):
        """Return the route's JSON, once the product's photos have been measured."""
        while "measuring" in (body := self.send(f"{route}?{urlencode(query)}")):
            pass
        return body

    def post(self, route, **fields):
        return self.send(route, json.dumps(fields).encode())

    def send(self, route, body=None, content_type="application/json"):
        request = Request(self._api_url + route, body, {"Content-Type": content_type})
        try:
            with self._opener.open(request, timeout=TIMEOUT_S) as response:
                return json.load(response)
        except HTTPError as error:
            with error:
                text = error.read().decode()
            raise AssertionError(f"{route}: HTTP {error.code}: {text}") from None


@contextmanager
def run_workbench(directory, *options):
    """Serve `directory` on a free loopback port, and yield its `WorkbenchClient`."""
    command = [LAPTOP_PYTHON, "-m", "cork_host", "workbench", directory.name, *options]
    with subprocess.Popen(
        [*command, "--no-browser", "--http-port=0"],
        cwd=directory.parent,
        env=UTC_ENVIRONMENT,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield WorkbenchClient(process.stdout.readline().strip())
        finally:
            process.terminate()
