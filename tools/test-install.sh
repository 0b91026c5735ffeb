#!/usr/bin/env bash
# Installs Corkgrade with pip from the source directory, from a wheel and from a git URL (the last
# commit), and runs check_install.py on each installation. usage: tools/test-install.sh 3.15
set -euo pipefail
cd "$(dirname "$0")/.."

python=$(tools/find-python.sh "${1:?usage: $0 MAJOR.MINOR}")
project=$PWD
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"

unset PYTHONPATH
export CORK_CACHE=$project/.cache/install/kernels PIP_DISABLE_PIP_VERSION_CHECK=1

"$python" -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$project"

for requirement in "$project" dist/corkgrade-*.whl "git+file://${project// /%20}"; do
    echo "== $(venv/bin/python --version): pip install $requirement"
    venv/bin/pip install --quiet --no-compile --only-binary :all: "$requirement"
    venv/bin/pip check
    venv/bin/python -I "$project/tools/check_install.py"
    venv/bin/pip uninstall --quiet --yes corkgrade
done
