#!/usr/bin/env bash
# Prints the path of a CPython of the given minor version, or says how to install one.
# usage: tools/find-python.sh 3.14
set -euo pipefail

version=${1:?usage: $0 MAJOR.MINOR}

list_candidates() {
    type -aP "python$version" python3 python || true
    if command -v uv >/dev/null; then uv python find --system "$version" 2>/dev/null || true; fi
}

# PYENV_VERSION overrides .python-version in pyenv's shims, which fail for a missing version.
# The base interpreter is printed, because the candidate may be in a venv about to be replaced.
while IFS= read -r candidate; do
    PYENV_VERSION=$version "$candidate" -c '
import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]:
    sys.exit(1)
print(sys._base_executable)' "$version" </dev/null 2>/dev/null && exit
done < <(list_candidates)

cat >&2 <<MESSAGE
Python $version was not found. Install it in one of these ways, then run this again:
    from https://www.python.org/downloads/
    uv python install $version
    pyenv install $version
    brew install python@$version
MESSAGE
exit 2
