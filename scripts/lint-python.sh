#!/usr/bin/env bash
# Lints all the Python code, and checks the types of what is not a test.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

tests='(^|/)(tests/|test_[^/]*$|conftest\.py$)'
files=$(find . \( -name target -o -name '.?*' \) -prune -o \( -name '*.py' -o -name '*.pyi' \) -print)
[ -n "$files" ] || exit 0

venv=$tools/venv
pinned=scripts/lint-requirements.txt
if ! cmp -s "$pinned" "$venv/installed.txt"; then
    python3 -c 'import ensurepip, venv' 2>/dev/null || apt_install python3 python3-venv ||
        fail "install Python 3 with its venv module, then try again"
    say "about to install with pip into $venv: $(xargs <"$pinned")"
    python3 -m venv "$venv"
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$pinned"
    cp "$pinned" "$venv/installed.txt"
fi

export RUFF_CACHE_DIR=$tools/ruff-cache MYPY_CACHE_DIR=$tools/mypy-cache
"$venv/bin/ruff" check --extend-exclude .tools,target .
"$venv/bin/ruff" format --check --extend-exclude .tools,target .
if grep -Eqv "$tests" <<<"$files"; then
    "$venv/bin/mypy" --strict --exclude "$tests" --exclude '^target/' .
fi
