#!/usr/bin/env bash
# Checks the Rust code's formatting and lints it.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

# Makes sure that `cargo $1` works, which takes the component $2.
need_component() {
    if cargo "$1" --version >/dev/null 2>&1; then return; fi
    has rustup || fail "install $2 for your Rust toolchain, then try again"
    say "about to install with rustup: $2"
    rustup component add "$2"
}

need_component fmt rustfmt
need_component clippy clippy
cargo fmt --all --check
cargo clippy --workspace --all-targets -- -D warnings

# The fuzz targets are a workspace of their own. They borrow this one's versions and build folder.
cp Cargo.lock fuzz/Cargo.lock
cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo clippy --manifest-path fuzz/Cargo.toml --target-dir target --all-targets -- -D warnings
