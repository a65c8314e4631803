# Sourced with VERSION PYTHON [FOLDER]. Makes a virtual environment in FOLDER, or in a temporary one, and
# defines `install` and `train` for it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
interpreter=${2:?Name a Python $1, as in: $0 python$1}
if [[ $("$interpreter" --version) != "Python $1."* ]]; then
    echo "$interpreter is not Python $1." >&2
    exit 2
fi
folder=$(realpath -m "${3:-$(mktemp -d)}")
[ $# -ge 3 ] || trap 'rm -rf "$folder"' EXIT
python=$folder/venv/bin/python
unset PYTHONPATH

"$interpreter" -m venv "$folder/venv"
"$python" -m pip install --quiet --disable-pip-version-check uv

install() {
    "$python" -m uv pip install --quiet --cache-dir "$folder/cache" --reinstall-package marl-orchestrator "$@"
}

# The trackers' clients and Ray call out by default, so they get a network that has only loopback.
train() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(--map-root-user)
    unshare --net "${as_root[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
        "$python" "$root/scripts/check_installation.py" "$@"
}
