#!/usr/bin/env bash
# Runs the rig's tests on the Python, NumPy and TFLite runtime of Pi OS Bookworm and of Trixie,
# each with the rig's dependencies alone. usage: tools/test-stacks.sh [3.11] [3.13]
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/stacks.sh

RIG_TESTS=(tests/device tests/shared/protocol tests/system --ignore tests/system/test_installed.py)

set_up() {
    local version=$1 stack=$2
    local install=(.venv/bin/uv pip install --quiet --system-certs --python "$stack/bin/python")
    if [ ! -x "$stack/bin/pip" ]; then
        command -v micromamba >/dev/null || fail "micromamba is needed, for Python $version"
        rm -rf "$stack"
        micromamba create --yes --quiet --prefix "$stack" --channel conda-forge "python=$version" pip
    fi
    "${install[@]}" "${NUMPY[$version]}" --requirement tools/pi/requirements.txt \
        cobs hypothesis pytest pytest-xdist
    "${install[@]}" --no-deps --requirement tools/driver-requirements.txt --editable .
}

# The tests' photos and models are made there, by several processes at once.
"$CORK_LAPTOP_PYTHON" -m cork_device check --software >/dev/null

[ $# -gt 0 ] || set -- 3.11 3.13
for version in "$@"; do
    [ -n "${NUMPY[$version]:-}" ] || fail "no Pi OS has Python $version; give 3.11 or 3.13"
    stack=$PWD/.cache/stacks/$version
    set_up "$version" "$stack"
    echo "== Python $version, ${NUMPY[$version]}, ${RUNTIME[$version]}"
    "$stack/bin/python" -c "import ${RUNTIME[$version]}.interpreter"
    # Compiles the kernels once, rather than in each process of the tests.
    "$stack/bin/cork-rig" check --software
    "$stack/bin/python" -m pytest --quiet -n "${WORKERS:-auto}" -m "not laptop" "${RIG_TESTS[@]}"
done
