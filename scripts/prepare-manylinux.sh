#!/usr/bin/env bash
# Fills build/wheel with what the wheels are built against: glibc 2.28, an LLVM that was compiled for
# it, and a Python for each wheel. Debian's own LLVM needs a newer glibc.
set -euo pipefail

folder=$PWD/build/wheel
platform=linux-$([[ $(uname -m) == aarch64 ]] && echo aarch64 || echo 64)

# Makes an environment, unless it was made from the same words before.
create() {
  local prefix=$folder/$1
  shift
  [[ -f $prefix/made-from && $(<"$prefix/made-from") == "$prefix $*" ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "make wheel takes its libraries from conda-forge. Install micromamba, and run it again." >&2
    exit 1
  fi
  echo "Installing $*"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$prefix $*" >"$prefix/made-from"
}

create libraries "sysroot_$platform=2.28" "libgcc-devel_$platform=14.4.0" \
  "libstdcxx-devel_$platform=14.4.0" libgcc=16.2.0 llvmdev=19.1.7 cli11=2.3.2 dlpack=1.3 fmt=9.1.0 \
  eigen=3.4.0 libdeflate=1.14 nlohmann_json=3.11.2 zlib=1.3.2 zstd-static=1.5.7
# The newest C++ runtime that manylinux_2_28 promises.
create oldest-libstdcxx --no-deps libstdcxx-ng=7.5.0
for version in 3.11 3.12; do
  create "python$version" "python=$version" pip
  "$folder/python$version/bin/python" -m pip install --quiet --root-user-action ignore \
    --requirement requirements-wheel.txt --constraint requirements-dev.txt
done

# What that runtime lacks is linked in from GCC 14's. A second copy of the locales or of the state of
# exceptions would disagree with the system's, so a link that needs one must fail.
newer=$folder/oldest-libstdcxx/lib/libnewer.a
cp "$folder"/libraries/lib/gcc/*/14.4.0/libstdc++.a "$newer"
ar t "$newer" | grep -E 'locale|facets|ctype|^ios|globals' | xargs ar d "$newer"

# The licences of the code that is linked in.
mkdir -p "$folder/licenses"
for name in libcli11 libdeflate libdlpack libeigen3 libfmt libzstd llvm-19 nlohmann-json3 zlib1g; do
  cp "/usr/share/doc/$name-dev/copyright" "$folder/licenses/$name.txt"
done
site=$folder/python3.12/lib/python3.12/site-packages
cp "$site"/nanobind-*/licenses/LICENSE "$folder/licenses/nanobind.txt"
sed '/\*\//q' "$site/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$folder/licenses/robin-map.txt"
