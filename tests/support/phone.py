"""A workspace with a model and tray photos, and a workbench that offers a phone only loopback."""

import shutil
from contextlib import closing, contextmanager

from cork_host.product.directory import create_product
from cork_host.workbench.app import start_server
from cork_host.workbench.context import Workbench
from tests.support.workbench import raise_no_rig


def create_workspace(root, model_path):
    """Create the product Cork with the model at `model_path`, and return `root`."""
    root.mkdir()
    directory = create_product(root, "Cork", "24").directory
    (directory / "grades.txt").write_text("Flor\nExtra\nSuperior\n")
    shutil.copy(model_path, directory / "model.cork")
    return root


def read_tray_photos(directory):
    """Return the contents of both photos of each tray in `directory`."""
    contents = [path.read_bytes() for path in sorted(directory.glob("*_[ab].*"))]
    return list(zip(contents[::2], contents[1::2], strict=True))


@contextmanager
def serve_with_phone(root):
    """Serve `root`, and yield the workbench's URL."""
    workbench = Workbench(root, raise_no_rig, phone_address="127.0.0.1")
    with closing(start_server(workbench, 0)) as server:
        yield server.url
