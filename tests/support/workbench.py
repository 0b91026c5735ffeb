"""Helpers that serve the workbench and drive its page in Chromium."""

import base64
import shutil
from contextlib import closing, contextmanager

from cork_host.product.directory import find_product
from cork_host.sync.discovery import connect
from cork_host.workbench.app import start_server
from cork_host.workbench.context import Workbench
from cork_shared.core.errors import RigError

LAPTOP = {"width": 1366, "height": 768}
_DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, data] of files) dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], name));
  document.querySelector(".screen").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""  # noqa: E501


def raise_no_rig():
    raise RigError("no USB serial cable is plugged in")


@contextmanager
def serve_workbench(root, link=None):
    """Serve `root`, and yield the page's URL. Without a `link` there is no rig."""
    root.mkdir(exist_ok=True)
    with closing(
        start_server(Workbench(root, (lambda: connect(link)) if link else raise_no_rig), 0)
    ) as server:
        yield server.url


def copy_as_product(dataset, root):
    """Copy the three grades of the `dataset` fixture into `root` as the product Cork."""
    directory = shutil.copytree(dataset, root / "Cork")
    (directory / "grades.txt").write_bytes(b"Flor\nExtra\nSuperior\n")
    return find_product(root, "Cork")


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True).last


def click(page, *names):
    for name in names:
        find_button(page, name).click()


def press(page, *names):
    """Activate the buttons `names` with the keyboard."""
    for name in names:
        # Waits until no dialog covers it.
        find_button(page, name).click(trial=True)
        find_button(page, name).press("Enter")


def drop_files(page, files):
    """Drop `files`, which maps names to contents, onto the page."""
    page.locator(".screen > *").first.wait_for()
    page.evaluate(_DROP, [(name, base64.b64encode(data).decode()) for name, data in files.items()])


def expect_counts(page, *counts):
    """Wait until the grade bar shows the piece `counts`."""
    from playwright.sync_api import expect

    expect(page.locator(".segment span")).to_have_text(list(map(str, counts)))


def run_job(client, route, **body):
    """POST `body` to `route` through a Flask test `client`, and return the finished job."""
    url = f"/api/jobs/{client.post(f'/api/{route}', json=body).json['job']}"
    while not (job := client.get(url).json["job"])["finished"]:
        pass
    return job
