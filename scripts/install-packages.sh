#!/usr/bin/env bash
# Usage: install-packages.sh [--lint | --browser]
# Installs the system packages that are missing. Without apt, says what to install.
set -euo pipefail

packages=(
  ccache clang-19 clang-format-19 cmake g++ git libclang-rt-19-dev libcli11-dev
  libdeflate-dev libdlpack-dev libeigen3-dev libfmt-dev libgmock-dev libgtest-dev libzstd-dev lld-19
  llvm-19-dev ninja-build nlohmann-json3-dev python3-dev python3-venv qemu-user zlib1g-dev
)
# The tests build a library for AArch64, and run it under qemu-user.
[[ $(uname -m) == aarch64 ]] || packages+=(g++-aarch64-linux-gnu)
# Apart, since building and testing need no more than Ubuntu 24.04 has.
[[ ${1:-} != --lint ]] || packages+=(clang-22 clang-tidy-22)
# For a long test of explain's page. Ubuntu has no such package, so there that test is skipped.
if [[ ${1:-} == --browser ]] && grep -qsx ID=debian /etc/os-release; then packages+=(chromium); fi

if ! command -v apt-get >/dev/null; then
  absent=()
  for program in ccache clang++-19 cmake ninja python3; do
    command -v "$program" >/dev/null || absent+=("$program")
  done
  ((${#absent[@]} == 0)) && exit 0
  cat >&2 <<END
Not found: ${absent[*]}. Set-up is automatic only on Debian and Ubuntu. Please install
  LLVM 19 with its static libraries, and clang, lld and clang-format 19
  for make tidy, clang and clang-tidy 22
  CMake 3.22 or later, Ninja, ccache and g++
  the development files of CLI11, DLPack, Eigen, {fmt}, GoogleTest, GoogleMock, libdeflate,
    nlohmann/json, zlib and zstd
  Python 3.11 or later with its headers and venv
and run make again. CONTRIBUTING.md shows how to build with another compiler.
END
  exit 1
fi

missing=()
for package in "${packages[@]}"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]} == 0)) && exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo "${as_root[@]}")
fi

echo "Installing ${missing[*]}"
# One broken source that has nothing to do with these packages should not stop the set-up.
"${as_root[@]}" apt-get update -qq || echo "Some package lists are out of date; going on." >&2
if ! "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}"; then
  echo "apt failed. LLVM 19 is packaged from Debian 12 and Ubuntu 24.04 on. clang-tidy 22, which" \
    "only make tidy needs, is in Debian 12's updates and in LLVM's own apt repository." >&2
  exit 1
fi
