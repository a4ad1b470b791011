#!/usr/bin/env bash
# Usage: prepare-venv.sh FOLDER [--build-only | PIN...]
# Makes a virtual environment with the pinned packages, in which Firesteel is this checkout. With
# --build-only it stops at what the C++ build needs, so that the rest can come while that runs.
# Each PIN, such as torch==2.11.0, takes the place of that package's own.
set -euo pipefail

venv=$1
python=$venv/bin/python

install() { "$python" -m pip install --quiet "$@"; }

if ! "$python" -m pip --version >/dev/null 2>&1; then
  "${PYTHON:-python3}" -m venv "$venv"
fi

if [[ ${2:-} == --build-only ]]; then
  install --constraint requirements-dev.txt nanobind
  exit
fi

printf '%s\n' "${@:2}" | awk -F == '!seen[$1]++' - requirements-dev.txt >"$venv/requirements.txt"

# PyPI's PyTorch brings several GB of CUDA libraries that Firesteel never uses.
if [[ -n ${TORCH_INDEX_URL:-} ]]; then
  mapfile -t torch < <(grep '^torch' "$venv/requirements.txt")
  install --retries 0 --timeout 10 --index-url "$TORCH_INDEX_URL" "${torch[@]}" ||
    echo "No PyTorch from TORCH_INDEX_URL; using the default index." >&2
fi
echo "Installing the Python packages in $venv"
install --requirement "$venv/requirements.txt"

# torch.compile finds the backend by its entry point. The build itself is left to the dev preset,
# which puts the extension module beside the Python source.
find_backend='import importlib.metadata as m; m.entry_points(group="torch_dynamo_backends")["firesteel"]'
if [[ ! -x $venv/bin/firesteel-llm ]] || ! "$python" -c "$find_backend" 2>/dev/null; then
  install --no-build-isolation --no-deps --editable . \
    --config-settings wheel.cmake=false --config-settings wheel.py-api=py3 \
    --config-settings editable.mode=inplace
fi
