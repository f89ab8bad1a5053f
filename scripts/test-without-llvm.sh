#!/usr/bin/env bash
# Builds tilex without the `llvm` feature, and checks that it works.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

packages=$(cargo tree --package tilex --no-default-features --edges normal,build --prefix none)
if grep -q '^llvm-sys ' <<<"$packages"; then fail "tilex needs LLVM even without its feature"; fi

# With the whole workspace chosen, the dependencies are those that the other tests built. What has
# to be built again is left unoptimised, which is quicker.
cargo test --workspace --no-default-features --test without_llvm \
    --config profile.dev.package.tilex.opt-level=0 \
    --config profile.dev.package.tilex-backends.opt-level=0
