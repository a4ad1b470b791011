#!/usr/bin/env bash
# Writes the source archive to dist/, and the wheels that are built from it.
set -euo pipefail

folder=$PWD/build/wheel
tools=$folder/python3.12/bin
source scripts/wheel-environment.sh "$folder/source"

rm -rf dist "$folder/unchecked"
"$tools/python" -m build --quiet --no-isolation --sdist --outdir dist

# The second build finds all but the extension module in the cache.
for version in 3.11 3.12; do
  rm -rf "$folder/source"
  mkdir "$folder/source"
  tar --extract --file dist/*.tar.gz --strip-components 1 --directory "$folder/source"
  "$folder/python$version/bin/python" -m build --no-isolation --wheel \
    --outdir "$folder/unchecked" "$folder/source"
done

# This refuses a wheel that needs more of the system than the tag allows.
PATH=$tools:$PATH auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" \
  --wheel-dir dist "$folder"/unchecked/*.whl
du -h dist/*
