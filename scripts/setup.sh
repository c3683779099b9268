# Sourced by compare.sh and test.sh: makes .venv, installs the project with the given extras, and activates it.
# $PYTHON chooses the interpreter. Without it, an existing .venv is kept, and a new one is made with the
# version in .python-version. That is not the newest, because h5py, which reads HDF5 files, has no build for Python 3.15 yet.

# Prints which installation an interpreter belongs to, or fails if it is missing or too old.
get_python_identity() {
  "$1" -c 'import sys; sys.version_info >= (3, 14) or sys.exit(1); print(sys.base_prefix, sys.version)' 2>/dev/null
}

install_project() {
  local root=$1 extras=$2 venv=$1/.venv python=${PYTHON:-} existing requested
  local stamp=$venv/installed$extras
  existing=$(get_python_identity "$venv/bin/python") || existing=
  if [[ -z $existing || -n ${PYTHON:-} ]]; then
    # It is looked up in the clone, because there pyenv and similar tools read .python-version.
    python=${python:-$(cd "$root" && "python$(<.python-version)" -c 'import sys; print(sys.executable)' 2>/dev/null || echo python3)}
    if ! requested=$(get_python_identity "$python"); then
      echo "error: $python is missing or older than Python 3.14. Set PYTHON to a newer one, as in PYTHON=/opt/bin/python3.14 $0" >&2
      return 2
    fi
    [[ $existing == "$requested" ]] || "$python" -m venv --clear "$venv"
  fi
  if ! cmp -s "$root/pyproject.toml" "$stamp"; then
    "$venv/bin/python" -m pip install --editable "$root$extras" >&2
    cp "$root/pyproject.toml" "$stamp"
  fi
  export PATH=$venv/bin:$PATH
}
