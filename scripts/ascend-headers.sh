#!/usr/bin/env bash
# Installs the torch-npu wheel into .tools/torch-npu. The tests check emitted code against its headers.
set -euo pipefail
source "$(dirname "$0")/common.sh"

wheel=torch-npu==2.14.0
if [ -d "$tools/torch-npu/torch_npu/include" ]; then exit; fi
make_venv "$tools/venv"
say "about to install with pip into $tools/torch-npu: $wheel"
"$tools/venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
    --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64 \
    --target "$tools/torch-npu" "$wheel"
