#!/usr/bin/env bash
# Installs the peers of `tilex measure` into TILEX_PEERS, by default .tools/peers.
# With --models, also those of `tilex measure models`, and tilex itself.
set -euo pipefail
source "$(dirname "$0")/common.sh"

python=$peers/bin/python
torch=2.13.0

has c++ || apt_install g++ || fail "TorchInductor needs a C++ compiler; install one, then try again"

if ! "$python" -c 'import importlib.metadata as m; m.version("torch")' 2>/dev/null; then
    conda=$(command -v micromamba || command -v mamba || command -v conda || true)
    if [ -n "$conda" ]; then
        say "about to install from conda-forge into $peers: pytorch-cpu $torch"
        "$conda" create --yes --quiet --prefix "$peers" --override-channels --channel conda-forge \
            python=3.12 pip numpy "pytorch-cpu=$torch" >&2
    else
        make_venv "$peers"
        say "about to install with pip into $peers: torch $torch"
        say "on Linux that brings several GB of CUDA; with micromamba on PATH a CPU build is used"
        "$python" -m pip install --quiet --disable-pip-version-check numpy "torch==$torch"
    fi
fi

pip_install "$peers" "$root/measure/peers/requirements.txt"
if [ "${1:-}" = --models ]; then
    pip_install "$peers" "$root/measure/peers/models-requirements.txt"
    "$root/scripts/with-llvm.sh" "$python" -m pip install --quiet "$root"
fi
say "the peers are ready; from another folder, reach them with TILEX_PEERS=$peers"
