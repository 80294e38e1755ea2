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

# Prints the path of libfaketime, which lies outside the linker's path, or nothing.
find_faketime() { find /usr/lib* -maxdepth 3 -name libfaketimeMT.so.1 -print -quit 2>/dev/null || true; }

# Installs Debian packages, and says so first.
install() {
  [ $# -gt 0 ] || return 0
  has apt-get || die "please install what Debian calls: $*"
  say "Installing with apt-get: $*"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# Usage: fetch_jars NAME FOLDER POM [MAVEN_ARGUMENT...]
# Fetches what a file in scripts/lib depends on, and says so first. The folder is whole or absent.
fetch_jars() {
  local name=$1 folder=$2 pom=$3 draft
  say "Fetching $name from Maven Central into $folder"
  mkdir -p "$cache"
  draft=$(mktemp -d "$folder.XXXXXX")
  mvn --batch-mode --quiet --file "$root/scripts/lib/$pom" "${@:4}" \
    -DoutputDirectory="$draft" dependency:copy-dependencies >&2 ||
    { rm -rf "$draft" && die "Maven could not fetch $name"; }
  mv -T "$draft" "$folder" 2>/dev/null || rm -rf "$draft"
}
