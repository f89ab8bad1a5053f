#!/usr/bin/env bash
# Builds the Python wheel into dist/, with copies of the shared libraries that LLVM needs.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

make_venv "$tools/venv"
pip_install "$tools/venv" scripts/wheel-requirements.txt
PATH=$tools/venv/bin:$PATH maturin build --release --auditwheel repair --out dist
