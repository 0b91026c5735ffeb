"""The kernel cache, through real processes."""

import os
import subprocess
import sys

import pytest

CALLEE = """
from cork_shared.vision.jit.compiler import jit_inline
from settings import FACTOR

@jit_inline
def scaled(value):
    return value * FACTOR
"""
MAIN = """
from callee import scaled
from cork_shared.vision.jit.compiler import jit_kernel

@jit_kernel
def answer(value):
    return scaled(value) + 1

print(answer(10), "loaded" if answer.stats.cache_hits else "compiled")
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "settings.py").write_text("FACTOR = 2")
    (tmp_path / "callee.py").write_text(CALLEE)
    (tmp_path / "main.py").write_text(MAIN)
    return tmp_path


def start_process(project):
    home = str(project / "home")
    variables = {"CORK_CACHE": str(project / "cache"), "HOME": home, "XDG_CACHE_HOME": home}
    variables["WIN_PD_OVERRIDE_LOCAL_APPDATA"] = home
    command = [sys.executable, "-B", str(project / "main.py")]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def run_program(project):
    return start_process(project).communicate()[0].strip()


def test_kernel_cache_detects_changed_callee_and_constant(project):
    assert [run_program(project), run_program(project)] == ["21 compiled", "21 loaded"]
    (project / "settings.py").write_text("FACTOR = 3")
    assert run_program(project) == "31 compiled"
    (project / "callee.py").write_text(CALLEE.replace("*", "+"))
    assert run_program(project) == "14 compiled"


def test_loaded_kernel_links_into_a_caller_that_is_being_compiled(project):
    assert run_program(project) == "21 compiled"
    caller = "@jit_kernel\ndef double(value):\n    return 2 * answer(value)\nprint(double(10))"
    (project / "main.py").write_text(MAIN + caller)
    assert run_program(project).split() == ["21", "loaded", "42"]


def test_kernel_cache_survives_race_and_truncation(project):
    processes = [start_process(project), start_process(project)]
    assert [process.communicate()[0][:2] for process in processes] == ["21", "21"]
    (cache_file,) = (project / "cache").iterdir()
    cache_file.write_bytes(cache_file.read_bytes()[:-100])
    assert [run_program(project), run_program(project)] == ["21 compiled", "21 loaded"]


def test_kernel_cache_skips_unwritable_directories(project):
    # A file with the directory's name blocks even the superuser.
    for name in ("cache", "__pycache__", "home"):
        (project / name).touch()
    assert run_program(project) == "21 compiled"
    (project / "home").unlink()
    assert [run_program(project), run_program(project)] == ["21 compiled", "21 loaded"]


def test_kernel_cache_distinguishes_constants_with_the_same_digits(project):
    (project / "callee.py").write_text(CALLEE.replace("* FACTOR", "* FACTOR[0] + FACTOR[1]"))
    (project / "settings.py").write_text("FACTOR = 3, 22")
    assert run_program(project) == "53 compiled"
    (project / "settings.py").write_text("FACTOR = 32, 2")
    assert run_program(project) == "323 compiled"
