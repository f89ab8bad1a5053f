#!/usr/bin/env bash
# Usage: scripts/test-python.sh [PYTEST ARGUMENT...]
#
# Tests the Python package from the working tree.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

install_python_tests

# With the tests chosen too, the dependencies are those that `cargo test` built.
cargo build --workspace --lib --tests
for library in "${CARGO_TARGET_DIR:-target}"/debug/lib_native.{so,dylib}; do
    if [ -f "$library" ]; then cp "$library" python/tilex/_native.abi3.so; fi
done
PYTHONPATH=$root/python "$peers/bin/python" -m pytest --quiet "$@"
