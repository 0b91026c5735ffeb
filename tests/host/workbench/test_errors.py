"""Every error that the workbench shows is translated."""

import ast
import errno
from pathlib import Path

import pytest

import cork_host
from cork_host.workbench.app import create_app
from cork_host.workbench.context import Workbench
from cork_host.workbench.jobs import describe_error
from cork_shared.core.errors import ModelError, RigError
from cork_shared.i18n import load_language
from tests.support.workbench import raise_no_rig

COMMAND_ONLY_PATHS = (
    "cli/",
    "studies/",
    "scan3d/",
    "synthetic/",
    "grading/evaluation.py",
    "reports/tray_template.py",
    "sync/backup.py",
    "sync/bundle.py",
)
# An error that names an option, or begins with its value, comes only from the command line.
COMMAND_ONLY_TEXTS = ("--", "{options.", "are not for", "is not a percentage", "}: {message}")


def test_cork_errors_outside_commands_take_message():
    package_directory, untranslated = Path(cork_host.__file__).parent, []
    for path in package_directory.rglob("*.py"):
        if path.relative_to(package_directory).as_posix().startswith(COMMAND_ONLY_PATHS):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "CorkError":
                text = ast.unparse(node.args[0])
                if not any(part in text for part in ("Message(", *COMMAND_ONLY_TEXTS)):
                    untranslated.append(f"{path.name}: {text}")
    assert untranslated == []


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("diameter.txt", b"big", "não é um diâmetro"),
        ("grades.txt", b"Flor\nExtra\n", "não é uma das classes"),
        ("product.json", b'{"format": 99}', "mais recente"),
    ],
)
def test_grades_route_translates_file_error(product, name, content, expected):
    (product.directory / name).write_bytes(content)
    client = create_app(Workbench(product.root, raise_no_rig)).test_client()
    while "measuring" in (body := client.get("/api/grades?product=Cork&language=pt").json):
        pass
    assert expected in body["error"] and name in body["error"]


@pytest.mark.parametrize(
    "error",
    [
        RigError("English"),
        ModelError("English"),
        OSError(errno.ENOSPC, "English"),
        OSError(errno.EACCES, "English"),
    ],
)
def test_describe_error_omits_untranslated_cause(error):
    message = describe_error(error)["text"]
    translated = load_language("es").format_message(message)
    assert "English" not in translated and translated != str(message)
