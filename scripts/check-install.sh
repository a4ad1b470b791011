#!/usr/bin/env bash
# Usage: check-install.sh PYTHON
# Installs the committed Firesteel from a wheel and from git, as a user would, and runs each outside
# the checkout with an empty PATH. PYTHON lends its PyTorch, which spares a download.
set -euo pipefail

python=$1
checkout=$PWD
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
unset PYTHONPATH

# Both builds compile the same sources, in different temporary folders.
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$folder CCACHE_NOHASHDIR=1 TMPDIR=$folder

check() {
  local venv=$folder/$1 source=$2
  echo "== Installing $source"
  "$python" -m venv "$venv"
  local site
  site=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  "$venv/bin/python" -m pip install --quiet --no-deps "$source" \
    --config-settings build-dir=build/wheel
  "$python" -c 'import pathlib, torch; print(pathlib.Path(torch.__file__).parents[1])' \
    >"$site/lent.pth"

  local libraries
  libraries=$(ldd "$site"/firesteel/_core*.so)
  if grep -Ei 'llvm|z3|libxml2|omp|torch|not found' <<<"$libraries"; then
    echo "The extension module must not need the libraries above." >&2
    exit 1
  fi
  if nm --dynamic --defined-only "$site"/firesteel/_core*.so | grep -i llvm; then
    echo "The extension module must hide the symbols above." >&2
    exit 1
  fi
  env -i PATH= HOME="$venv" "$venv/bin/python" "$folder/resnet50.py"
  env -i PATH= "$venv/bin/firesteel" bench "$checkout/tests/data/archives/2.14/text.pt2" --runs 10
}

git clone --quiet "$checkout" "$folder/source"
cp examples/resnet50.py "$folder"
cd "$folder"
"$python" -m build --wheel --outdir dist --config-setting build-dir=build/wheel source >build.log ||
  { cat build.log; exit 1; }
du -h dist/*.whl
check from-wheel dist/*.whl
check from-git "git+file://$checkout"
