#!/usr/bin/env bash
# Installs the torch-npu wheel into .tools/torch-npu. The tests check emitted code against its headers.
set -euo pipefail
source "$(dirname "$0")/common.sh"

# One that goes with CANN 9.0.0, which the emitted project is for.
version=2.9.0.post2
wheel=torch-npu==$version
if [ -d "$tools/torch-npu/torch_npu-$version.dist-info" ]; then exit; fi
rm -rf "$tools/torch-npu"
make_venv "$tools/venv"
say "about to install with pip into $tools/torch-npu: $wheel"
"$tools/venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
    --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64 \
    --target "$tools/torch-npu" "$wheel"
