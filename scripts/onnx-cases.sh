#!/usr/bin/env bash
# Installs the package whose node tests the index tests read. Later releases lack their data.
set -euo pipefail
source "$(dirname "$0")/common.sh"

version=1.22.0
folder=$tools/onnx
[ -d "$folder/onnx-$version.dist-info" ] && exit 0
python3 -m pip --version >/dev/null 2>&1 || apt_install python3 python3-pip ||
    fail "install Python 3 with pip, then try again"
say "about to install with pip into $folder: onnx==$version"
python3 -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --upgrade \
    --target "$folder" "onnx==$version"
