#!/usr/bin/env bash
# Holds the stand-in player and env=unity against Unity's own Python clients. Linux only, and not part of CI.
#
#     scripts/check_unity_clients.sh PYTHON_3_10 [FOLDER]
#
# The clients are installed into FOLDER, or a temporary one. They listen on every interface, so they run
# in a network namespace that has only loopback.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python310=${1:?Name a Python 3.10, as in: $0 python3.10}
folder=${2:-$(mktemp -d)}
[ $# -ge 2 ] || trap 'rm -rf "$folder"' EXIT

if [ ! -e "$folder/installed" ]; then
    "$python310" -m venv "$folder/venv"
    install=("$folder/venv/bin/python" -m pip install --quiet --disable-pip-version-check)
    "${install[@]}" numpy==1.23.5 protobuf==3.20.3 grpcio==1.48.2 pillow pyyaml
    # Their own pins cannot be met together, and cover parts that are not used here.
    for client in mlagents-envs==1.1.0 mlagents-envs==0.28.0 unityagents==0.4.0; do
        "${install[@]}" --no-deps --ignore-requires-python --target "$folder/${client/==/-}" "$client"
    done
    touch "$folder/installed"
fi

as_root=()
[ "$(id -u)" = 0 ] || as_root=(--map-root-user)
unshare --net "${as_root[@]}" sh -c 'ip link set lo up && exec "$@"' sh \
    "${PYTHON:-$root/.venv/bin/python}" "$root/scripts/check_unity_clients.py" "$folder"
