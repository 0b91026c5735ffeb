#!/usr/bin/env bash
# Checks that every laptop named in the README, and both Pi OS stacks, can install Corkgrade's
# dependencies without a compiler.
set -euo pipefail
cd "$(dirname "$0")/.."
. tools/stacks.sh

check_wheels() {
    local platform=$1 version=$2
    MACOSX_DEPLOYMENT_TARGET=14.0 .venv/bin/uv pip compile --quiet --system-certs \
        --python .venv/bin/python --python-version "$version" --python-platform "$platform" \
        --only-binary :all: "${@:3}" >/dev/null
    echo "$platform has wheels of $3 for Python $version."
}

for platform in x86_64-pc-windows-msvc aarch64-apple-darwin {x86_64,aarch64}-manylinux_2_35; do
    for version in 3.11 3.12 3.13 3.14 3.15; do
        check_wheels "$platform" "$version" pyproject.toml
    done
done
for version in 3.11 3.12 3.13; do
    check_wheels x86_64-apple-darwin "$version" pyproject.toml
done
for version in "${!NUMPY[@]}"; do
    echo "${NUMPY[$version]}" | check_wheels aarch64-manylinux_2_36 "$version" tools/pi/requirements.txt -
done
