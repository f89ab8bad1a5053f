#!/usr/bin/env bash
# Lints and tests everything. What uses one core, or the network, runs beside what uses all.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

# Runs the function $1 in the background and the function $2 in the foreground. Both must succeed.
side_by_side() {
    local log status=0
    log=$(mktemp)
    "$1" >"$log" 2>&1 &
    "$2"
    wait $! || status=$?
    cat "$log"
    rm "$log"
    return $status
}

prepare_python() {
    scripts/lint-python.sh
    scripts/ascend-headers.sh
    install_python_tests
}
prepare_rust() {
    scripts/lint-rust.sh
    cargo build --workspace --lib --tests
}
test_python() { scripts/test-python.sh; }
test_rust() { cargo test --workspace; }

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
scripts/cross-tools.sh
make_venv "$tools/venv"
say "installing the Python tools and the peers in the background"
side_by_side prepare_python prepare_rust
side_by_side test_python test_rust
scripts/test-without-llvm.sh
