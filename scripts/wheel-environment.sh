# Usage: source wheel-environment.sh FOLDER
# Has pip and build compile a copy of the source in FOLDER as `make wheel` does. Wherever the copy
# is, ccache finds the same objects.
export CMAKE_TOOLCHAIN_FILE=$PWD/cmake/manylinux.cmake SKBUILD_BUILD_DIR=build
export CMAKE_CXX_COMPILER_LAUNCHER=$PWD/scripts/relative-ccache.sh
export CCACHE_BASEDIR=$1 CCACHE_DEPEND=1
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_ctime,include_file_mtime
unset PYTHONPATH
