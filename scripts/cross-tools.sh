#!/usr/bin/env bash
# Installs what the tests use to link and run code for other machines, and to build C++.
set -euo pipefail
source "$(dirname "$0")/common.sh"

packages=()
has qemu-aarch64 || packages+=(qemu-user)
has aarch64-linux-gnu-gcc || packages+=(gcc-aarch64-linux-gnu)
[ -f /usr/aarch64-linux-gnu/include/stdio.h ] || packages+=(libc6-dev-arm64-cross)
has c++ || packages+=(g++)
has cmake || packages+=(cmake)
[ ${#packages[@]} = 0 ] || apt_install "${packages[@]}" ||
    fail "install what Debian calls ${packages[*]}, then try again"
