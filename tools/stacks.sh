# shellcheck shell=bash
# Shared by the test-*.sh scripts, which run from the project's root.

# NumPy as Pi OS ships it with each Python, and the TFLite runtime that goes with that.
declare -A NUMPY=([3.11]=numpy==1.24.2 [3.13]=numpy==2.2.4)
declare -A RUNTIME=([3.11]=tflite_runtime [3.13]=ai_edge_litert)
export NUMPY RUNTIME

fail() {
    echo "$(basename "$0"): $*" >&2
    exit 2
}

# The Python that has the training libraries, and makes the photos and models.
make --silent .venv/.ready
export CORK_LAPTOP_PYTHON=${CORK_LAPTOP_PYTHON:-$PWD/.venv/bin/python}
