#!/usr/bin/env bash
# Lints all the Python code, and checks the types of what is not a test.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

tests='(^|/)(tests/|test_[^/]*$|conftest\.py$)'
files=$(find . \( -name target -o -name '.?*' \) -prune -o \( -name '*.py' -o -name '*.pyi' \) -print)
[ -n "$files" ] || exit 0

venv=$tools/venv
make_venv "$venv"
pip_install "$venv" scripts/lint-requirements.txt

export RUFF_CACHE_DIR=$tools/ruff-cache MYPY_CACHE_DIR=$tools/mypy-cache
"$venv/bin/ruff" check --extend-exclude .tools,target .
"$venv/bin/ruff" format --check --extend-exclude .tools,target .
if grep -Eqv "$tests" <<<"$files"; then
    "$venv/bin/mypy" --strict --exclude "$tests" --exclude '^target/' .
fi
