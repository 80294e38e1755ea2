# shellcheck shell=bash
# Python environments for the scripts. Sourced after common.sh, not run.

# Usage: python_env NAME REQUIREMENTS_FILE
# Puts a virtual environment with those packages on PATH, after making it if need be.
python_env() {
  local name=$1 requirements=$2 stamp folder
  [ -f "$requirements" ] || die "there is no $requirements"
  python3 -c 'import ensurepip, venv' 2>/dev/null || install python3-venv
  # Other requirements or another Python get an environment of their own.
  stamp=$({ python3 -VV && cat "$requirements"; } | sha256sum | cut -c 1-12)
  folder=${cache:?source common.sh first}/python-$name-$stamp

  mkdir -p "$cache"
  # An environment cannot be renamed into place, so a lock and a last file stand in for that.
  (
    flock 9
    [ ! -e "$folder/complete" ] || exit 0
    say "Installing with pip into $folder: the packages of $requirements"
    python3 -m venv --clear "$folder" >&2 &&
      "$folder/bin/pip" install --quiet --no-compile --disable-pip-version-check \
        --requirement "$requirements" >&2 &&
      touch "$folder/complete"
  ) 9>"$folder.lock" || die "could not install the packages of $requirements"

  export VIRTUAL_ENV=$folder PATH=$folder/bin:$PATH
}
