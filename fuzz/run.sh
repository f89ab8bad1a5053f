#!/usr/bin/env bash
# Builds a fuzz target and runs it. README.md says more.
set -euo pipefail
source "$(dirname "$0")/../scripts/common.sh"
fuzz=$root/fuzz

name=${1:-}
[ -f "$fuzz/targets/$name.rs" ] || fail "usage: fuzz/run.sh tile|xir|formats [SECONDS | FILE]"

# Fuzz the versions of dependencies that tilex uses.
cp "$root/Cargo.lock" "$fuzz/Cargo.lock"
# Naming the target keeps the instrumentation out of build scripts.
host=$(rustc -vV | sed -n 's/^host: //p')
flags="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4"
for counter in inline-8bit-counters pc-table trace-compares; do
    flags="$flags -Cllvm-args=-sanitizer-coverage-$counter"
done
RUSTFLAGS=$flags cargo build --manifest-path "$fuzz/Cargo.toml" --target-dir "$fuzz/target" \
    --target "$host" --features link --example "$name"
program=$fuzz/target/$host/debug/examples/$name

if [ -f "${2:-}" ]; then exec "$program" "$2"; fi

work=$fuzz/work/$name
mkdir -p "$work/corpus" "$work/findings"
python3 "$fuzz/seed.py" "$name" "$work/corpus"
# In fork mode, one finding does not end the run.
"$program" "$work/corpus" -dict="$fuzz/targets/$name.dict" -artifact_prefix="$work/findings/" \
    -max_total_time="${2:-600}" -max_len=4096 -timeout=10 -rss_limit_mb=2048 \
    -fork=1 -ignore_crashes=1 -ignore_timeouts=1 -ignore_ooms=1 || status=$?
[ -z "$(ls "$work/findings")" ] || fail "there are findings in $work/findings"
exit "${status:-0}"
