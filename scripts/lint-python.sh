#!/usr/bin/env bash
# Lints all the Python code, and checks the types of what is not a test.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

tests='(^|/)(tests/|test_[^/]*$|conftest\.py$)'
venv=$tools/venv
make_venv "$venv"
pip_install "$venv" scripts/lint-requirements.txt

export RUFF_CACHE_DIR=$tools/ruff-cache MYPY_CACHE_DIR=$tools/mypy-cache
"$venv/bin/ruff" check --extend-exclude .tools,target .
"$venv/bin/ruff" format --check --extend-exclude .tools,target .
"$venv/bin/mypy" --strict --exclude "$tests" --exclude '^target/' .
