#!/usr/bin/env bash
# Builds the Python wheel into dist/. On Linux it is manylinux_2_28, whatever the system's glibc.
#
# A system's own LLVM needs that system's glibc and libstdc++, so this takes conda-forge's, which is
# built for an old glibc. All but glibc and libgcc_s is linked statically.
set -euo pipefail
source "$(dirname "$0")/common.sh"
cd "$root"

has cargo || fail "cargo is not on PATH; install Rust, then try again"
has cc || apt_install gcc g++ libc6-dev || fail "install a C compiler, then try again"
make_venv "$tools/venv"
pip_install "$tools/venv" scripts/wheel-requirements.txt
toolchain=$(cd "$tools" && pwd -P)/wheel

linked=(llvmdev libffi zlib zstd-static)
# LLVM asks for libxml2 on the link line, but nothing that tilex calls uses it.
packages=("${linked[@]}" llvmdev=22 libxml2-devel)
archives=("$toolchain"/lib/lib{ffi,z,zstd}.a)
if [ "$(uname -s)" = Linux ]; then
    platform=linux-$(uname -m | sed s/x86_64/64/)
    packages+=("gxx_impl_$platform" "sysroot_$platform=2.28")
    # As in with-llvm.sh: GNU ld will not do, and on x86-64 Rust brings its own lld.
    if [ "$platform" != linux-64 ]; then packages+=(lld=22); fi
fi

if [ "$(cat "$toolchain/installed" 2>/dev/null)" != "${packages[*]}" ]; then
    rm -rf "$toolchain"
    conda_create "$toolchain" "${packages[@]}" ||
        fail "could not install from conda-forge; put micromamba on PATH, then try again"
    # A package's licence stays in conda's cache, which may be emptied before the next build.
    "$tools/venv/bin/python" scripts/licences.py conda "$toolchain" "${linked[@]}" \
        >"$toolchain/licences.txt"
    echo "${packages[*]}" >"$toolchain/installed"
fi

# The linker takes a library from the first folder that has it, and this one has only archives.
static=$toolchain/static
maturin_options=(--release --out dist)
rustc_options=(-L "native=$static")
if [ "$(uname -s)" = Linux ]; then
    export CC=$toolchain/bin/$(uname -m)-conda-linux-gnu-gcc
    archives+=("$("$CC" -print-file-name=libstdc++.a)")
    # maturin then refuses a library that needs anything which manylinux_2_28 does not promise.
    maturin_options+=(--compatibility manylinux_2_28 --auditwheel check)
    # conda's own specs would leave the toolchain's path in the library, as its run path.
    "$CC" -dumpspecs >"$toolchain/specs"
    rustc_options+=("-Clinker=$CC" "-Clink-arg=-specs=$toolchain/specs")
    if [ "$platform" != linux-64 ]; then
        rustc_options+=("-Clink-arg=-B$toolchain/bin" -Clink-arg=-fuse-ld=lld)
    fi
else
    # The system's libc++, not conda's.
    rustc_options+=(-L "native=$(xcrun --show-sdk-path)/usr/lib")
fi
mkdir -p "$static"
ln -sf "${archives[@]}" "$static"

export LLVM_SYS_221_PREFIX=$toolchain
trap 'rm -f LICENSE-libraries.txt LICENSE-crates.txt LICENSE-rust.html' EXIT
cp "$toolchain/licences.txt" LICENSE-libraries.txt
"$tools/venv/bin/python" scripts/licences.py crates tilex-python >LICENSE-crates.txt
cp "$(rustc --print sysroot)/share/doc/rust/COPYRIGHT-library.html" LICENSE-rust.html
"$tools/venv/bin/maturin" build "${maturin_options[@]}" -- "${rustc_options[@]}"
