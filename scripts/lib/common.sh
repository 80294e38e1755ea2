# shellcheck shell=bash
# What the scripts share. Sourced, not run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# Downloads are kept across checkouts.
# shellcheck disable=SC2034
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pmgate

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0#"$root"/}" "$*" >&2
  exit 1
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has() { command -v "$1" >/dev/null; }

has_library() { PATH=$PATH:/sbin ldconfig -p | grep -F "$1" >/dev/null; }

# Installs Debian packages, and says so first.
install() {
  [ $# -gt 0 ] || return 0
  has apt-get || die "please install what Debian calls: $*"
  say "Installing with apt-get: $*"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}
