#!/usr/bin/env bash
# Usage: scripts/with-llvm.sh COMMAND [ARGUMENT...]
#
# Runs a command with LLVM_SYS_221_PREFIX set to an LLVM 22 that can be linked statically. Uses one
# that is there, or else installs one with apt, Homebrew or conda-forge.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[ $# -gt 0 ] || fail "usage: $0 COMMAND [ARGUMENT...]"

# GNU ld has made binaries that crash from LLVM's archives. On x86-64, Rust brings its own lld.
needs_lld() { [ "$(uname -s)" = Linux ] && [ "$(uname -m)" != x86_64 ]; }

# Prints what keeps the LLVM at prefix $1 from being used, if anything does.
flaw_of() {
    local config=$1/bin/llvm-config probe libraries=()
    if [[ $("$config" --version 2>/dev/null) != 22.* ]]; then
        echo "it is not LLVM 22"
    elif [ ! -f "$("$config" --includedir)/llvm-c/Core.h" ]; then
        echo "its headers are missing"
    elif ! "$config" --link-static --libfiles >/dev/null 2>&1; then
        echo "some of its static libraries are missing"
    elif [ ! -x "$1/bin/llc" ] || [ ! -x "$1/bin/llvm-mc" ]; then
        echo "llc or llvm-mc is missing"
    elif needs_lld && [ ! -x "$1/bin/ld.lld" ]; then
        echo "ld.lld is missing"
    else
        read -ra libraries <<<"$("$config" --link-static --system-libs)"
        if [ "$(uname -s)" = Darwin ]; then libraries+=(-lc++); else libraries+=(-lstdc++); fi
        if has brew; then libraries+=("-L$(brew --prefix)/lib"); fi
        probe=$(mktemp)
        echo 'int main(void) { return 0; }' |
            cc -x c - -x none -o "$probe" "-L$("$config" --libdir)" "${libraries[@]}" 2>/dev/null ||
            echo "one of these libraries is missing: ${libraries[*]}"
        rm -f "$probe"
    fi
}

# Prints the prefixes that may hold an LLVM 22, best first.
candidates() {
    local config
    if [ -n "${LLVM_SYS_221_PREFIX:-}" ]; then echo "$LLVM_SYS_221_PREFIX"; fi
    for config in llvm-config-22 llvm-config /usr/lib{,64}/llvm{-22,22,/22}/bin/llvm-config \
        {/opt/homebrew,/usr/local,/home/linuxbrew/.linuxbrew}/opt/llvm{@22,}/bin/llvm-config \
        "$tools/llvm/bin/llvm-config"; do
        if [[ $("$config" --version 2>/dev/null) == 22.* ]]; then "$config" --prefix; fi
    done
}

# Sets $prefix to the first usable LLVM.
find_llvm() {
    local flaw
    while IFS= read -r prefix; do
        [ -n "$prefix" ] || continue
        flaw=$(flaw_of "$prefix")
        [ -n "$flaw" ] || return 0
        say "passing over $prefix: $flaw"
    done <<<"$(candidates | awk '!seen[$0]++')"
    return 1
}

from_apt() {
    local packages=(llvm-22-dev libpolly-22-dev libzstd-dev zlib1g-dev g++)
    if needs_lld; then packages+=(lld-22); fi
    apt_install "${packages[@]}"
}

from_homebrew() {
    has brew || return 1
    say "about to install with Homebrew: llvm@22 zstd"
    brew install llvm@22 zstd >&2
}

from_conda_forge() {
    local packages=(llvmdev=22 zlib zstd libxml2-devel libffi)
    if needs_lld; then packages+=(lld=22); fi
    conda_create "$tools/llvm" "${packages[@]}"
}

# Adds a linker option to Rust's flags, in the form that lets it hold spaces.
add_link_argument() {
    local separator=$'\x1f' flags=()
    if [ -z "${CARGO_ENCODED_RUSTFLAGS:-}" ]; then
        read -ra flags <<<"${RUSTFLAGS:-}"
        CARGO_ENCODED_RUSTFLAGS=$(IFS=$separator && echo "${flags[*]:-}")
    fi
    CARGO_ENCODED_RUSTFLAGS+=${CARGO_ENCODED_RUSTFLAGS:+$separator}-Clink-arg=$1
    export CARGO_ENCODED_RUSTFLAGS
}

has cargo || fail "cargo is not on PATH; install Rust, then try again"
has cc || apt_install gcc g++ libc6-dev || fail "install a C compiler, then try again"

find_llvm ||
    { from_apt && find_llvm; } ||
    { from_homebrew && find_llvm; } ||
    { from_conda_forge && find_llvm; } ||
    fail "could not install LLVM 22 with apt, Homebrew or conda-forge; put micromamba on PATH," \
        "or install LLVM 22 with its static libraries and set LLVM_SYS_221_PREFIX to its prefix"

# A conda LLVM needs the shared libraries that came with it.
if [ -d "$prefix/conda-meta" ]; then add_link_argument "-Wl,-rpath,$prefix/lib"; fi
if needs_lld; then
    add_link_argument "-B$prefix/bin"
    add_link_argument -fuse-ld=lld
fi
export LLVM_SYS_221_PREFIX=$prefix
exec "$@"
