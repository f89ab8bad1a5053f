# Shared by the set-up scripts. It has to suit macOS's bash 3.2.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools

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
