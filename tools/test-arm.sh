#!/usr/bin/env bash
# Grades the same photos here and on an emulated Pi 4 (aarch64), and compares every integer.
# Needs Debian Bookworm or Trixie, and root if qemu-user-static is still to be installed.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/stacks.sh

WORK=$PWD/.cache/arm
ROOT=$WORK/root

# An apt with its own state, so that the machine's packages stay as they are.
arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
        -o Dir::State="$WORK/apt" -o Dir::State::status="$WORK/apt/status" \
        -o Dir::Cache="$WORK/apt" -o APT::Sandbox::User="$(id -un)" "$@"
}

unpack_python() {
    rm -rf "$ROOT" "$WORK/apt"
    mkdir -p "$ROOT"/{proc,usr/lib} "$WORK"/apt/{lists,archives}/partial
    ln -s usr/lib "$ROOT/lib"
    touch "$WORK/apt/status"
    # A source without arm64 packages is no matter, as long as Debian's own answers.
    arm_apt update || true
    arm_apt install --download-only --no-install-recommends python3 libstdc++6
    local package
    for package in "$WORK"/apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink -C "$ROOT"
    done
    # LLVM and TFLite choose their instructions by this file.
    printf '%s\n' "processor : 0" "Features : fp asimd evtstrm crc32 cpuid" \
        "CPU implementer : 0x41" "CPU architecture: 8" "CPU variant : 0x0" "CPU part : 0xd08" \
        "CPU revision : 3" "" >"$ROOT/proc/cpuinfo"
}

install_wheels() {
    local version
    version=$(readlink "$ROOT/usr/bin/python3")
    version=${version#python}
    [ -n "${NUMPY[$version]:-}" ] || fail "no Pi OS has Python $version; use Bookworm or Trixie"
    # Unlike pip, uv evaluates the requirements' markers for the target interpreter.
    .venv/bin/uv pip install --quiet --system-certs --python .venv/bin/python --target "$ROOT/wheels" \
        --only-binary :all: --python-version "$version" --python-platform aarch64-manylinux_2_36 \
        "${NUMPY[$version]}" --requirement tools/pi/requirements.txt
}

on_arm() {
    CORK_CACHE=$WORK/kernels PYTHONHOME=$ROOT/usr PYTHONPATH=$ROOT/wheels:shared:device \
        qemu-aarch64-static -cpu cortex-a72 -L "$ROOT" "$ROOT/usr/bin/python3" "$@"
}

command -v qemu-aarch64-static >/dev/null || { apt-get -qq update && apt-get -qq install qemu-user-static; }
if [ ! -f "$ROOT/ready" ]; then
    unpack_python
    touch "$ROOT/ready"
fi
install_wheels

rm -rf "$WORK/inputs"
"$CORK_LAPTOP_PYTHON" tools/every_integer.py make "$WORK/inputs" >/dev/null
"$CORK_LAPTOP_PYTHON" tools/every_integer.py print "$WORK/inputs" >"$WORK/here.txt"
echo "Emulating; the first run compiles the kernels, which takes some minutes."
# tflite-runtime makes ARM flush tiny floats to zero, which NumPy remarks on and integers never meet.
on_arm -W "ignore:The value of the smallest subnormal" tools/every_integer.py print "$WORK/inputs" >"$WORK/arm.txt"
diff "$WORK/here.txt" "$WORK/arm.txt"
echo "aarch64 and $(uname -m) agree on all $(wc -l <"$WORK/arm.txt") lines of $WORK/arm.txt."
