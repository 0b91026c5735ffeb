"""Uploads that fail, are abandoned or are too large."""

import errno
import io
import subprocess
import sys
from unittest import mock

import pytest

from cork_host.workbench.uploads import MAX_UPLOAD_BYTES, Uploads
from tests.support.workbench import click, serve_workbench

STORE_AND_DIE = """
import io, os, pathlib, sys
from cork_host.workbench.uploads import Uploads
uploads = Uploads(pathlib.Path(sys.argv[1]))
uploads.store("0123abcd", "abandoned.png", io.BytesIO(b"photo"))
os._exit(0)
"""


def test_store_discards_batch_on_full_disk(tmp_path):
    uploads = Uploads(tmp_path)
    uploads.store("0123abcd", "1.png", io.BytesIO(b"photo"))
    content = mock.Mock(read=mock.Mock(side_effect=[b"half", OSError(errno.ENOSPC, "full")]))
    with pytest.raises(OSError, match="full"):
        uploads.store("0123abcd", "2.png", content)
    assert not list(tmp_path.rglob("*.png"))


def test_delete_abandoned_spares_only_running_workbench(tmp_path):
    running = Uploads(tmp_path)
    running.store("0123abcd", "running.png", io.BytesIO(b"photo"))
    subprocess.run([sys.executable, "-c", STORE_AND_DIE, tmp_path], check=True)
    assert len(list(tmp_path.rglob("*.png"))) == 2
    Uploads(tmp_path).delete_abandoned()
    assert [path.name for path in tmp_path.rglob("*.png")] == ["running.png"]


def test_upload_names_oversized_file(visit, product, tmp_path):
    from playwright.sync_api import expect

    with (path := tmp_path / "huge.tif").open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    with serve_workbench(product.root) as url:
        page = visit(url)
        with page.expect_file_chooser() as chooser:
            click(page, "Add photos")
        chooser.value.set_files(path)
        expect(page.get_by_role("alert").last).to_contain_text(
            "huge.tif: this file is larger than 1 GB"
        )
