# Shared by the set-up scripts. It has to suit macOS's bash 3.2.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
peers=${TILEX_PEERS:-$tools/peers}

say() { echo "tilex: $*" >&2; }
fail() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else has sudo && sudo "$@"; fi
}

# Installs Debian packages. Fails where there is no apt, no such package or no permission.
apt_install() {
    has apt-get || return 1
    say "about to install with apt: $*"
    # One unreachable source fails the update, though the others may have all we need.
    as_root apt-get update -qq >&2 || say "could not update every package list"
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$@" >&2
}

# Makes the environment $1 from the conda-forge packages that follow. Fails where there is no conda.
conda_create() {
    local conda
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        say "about to install from conda-forge into $1: ${*:2}"
        "$conda" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge \
            "${@:2}" >&2
        return
    done
    return 1
}

# Installs the requirements in the file $2 into the Python environment $1, unless it has them.
pip_install() {
    local record=$1/installed-${2##*/}
    if cmp -s "$2" "$record"; then return; fi
    say "about to install with pip into $1: $(xargs <"$2")"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2"
    cp "$2" "$record"
}

# Makes the Python environment $1, unless it is there.
make_venv() {
    if "$1/bin/python" -m pip --version >/dev/null 2>&1; then return; fi
    python3 -c 'import ensurepip, venv' 2>/dev/null || apt_install python3 python3-dev python3-venv ||
        fail "install Python 3 with its venv module, then try again"
    python3 -m venv "$1"
}

# The Python tests run in the peers' environment, which has torch.
install_python_tests() {
    "$root/scripts/peers.sh"
    pip_install "$peers" "$root/python/test-requirements.txt"
}
