#!/usr/bin/env bash
# Runs the laptop's tests on Windows Python under Wine, and compares every integer with this
# machine's. Needs Debian on x86-64, micromamba, and root if Wine is still to be installed.
# usage: tools/test-windows.sh [pytest's arguments]
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/stacks.sh

WORK=$PWD/.cache/windows
PYTHON=$WORK/python
# Wine's own C runtime lacks functions that NumPy calls, so conda-forge's copy is used.
export WINEPREFIX=$WORK/wine WINEDEBUG=-all WINEDLLOVERRIDES="ucrtbase=n;mscoree=;mshtml="

install_python() {
    command -v micromamba >/dev/null || fail "micromamba is needed, for Python for Windows"
    rm -rf "$PYTHON"
    micromamba create --yes --quiet --platform win-64 --prefix "$PYTHON" --channel conda-forge \
        python=3.11
    WINEDLLOVERRIDES="mscoree=;mshtml=" winecfg -v win10
    touch "$PYTHON/ready"
}

install_corkgrade() {
    .venv/bin/uv pip install --quiet --system-certs --python .venv/bin/python --target "$PYTHON/Lib/site-packages" \
        --python-version 3.11 --python-platform x86_64-pc-windows-msvc \
        --reinstall-package corkgrade . babel hypothesis pip playwright pytest pytest-xdist tflite
}

# Under Wine, Python's streams must be pipes, and not files or a terminal.
on_windows() {
    true | env -u PYTHONPATH -u CORK_LAPTOP_PYTHON CORK_CACHE="Z:$WORK/kernels" \
        WINEPATH="Z:$PYTHON;Z:$PYTHON/Library/bin" wine "$PYTHON/python.exe" "$@" \
        2> >(cat >&2) | stdbuf -oL tr -d '\r'
}

command -v wine >/dev/null ||
    { apt-get -qq update && apt-get -qq install --no-install-recommends wine wine64; }
[ -f "$PYTHON/ready" ] || install_python
install_corkgrade

rm -rf "$WORK/inputs"
"$CORK_LAPTOP_PYTHON" tools/every_integer.py make "$WORK/inputs" >/dev/null
"$CORK_LAPTOP_PYTHON" tools/every_integer.py print "$WORK/inputs" >"$WORK/here.txt"
on_windows tools/every_integer.py print "Z:$WORK/inputs" >"$WORK/windows.txt"
diff "$WORK/here.txt" "$WORK/windows.txt"
echo "Windows and Linux agree on all $(wc -l <"$WORK/windows.txt") lines of $WORK/windows.txt."

[ $# -gt 0 ] || set -- -n auto --dist loadscope tests/host tests/shared --ignore tests/shared/protocol
on_windows -m pytest --quiet "$@"
