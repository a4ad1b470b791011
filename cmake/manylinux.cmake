# The toolchain of `make wheel`: the presets' Clang, against what scripts/prepare-manylinux.sh installs.

cmake_path(SET root NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../build/wheel)
set(libraries ${root}/libraries)
set(triple ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)

set(CMAKE_C_COMPILER clang-19)
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_SYSROOT ${libraries}/${triple}/sysroot)
set(CMAKE_C_FLAGS_INIT --gcc-install-dir=${libraries}/lib/gcc/${triple}/14.4.0)
set(CMAKE_CXX_FLAGS_INIT ${CMAKE_C_FLAGS_INIT})

# The system's C++ runtime stays in use, since callers of libfiresteel pass it streams and catch its
# exceptions.
set(runtime ${root}/oldest-libstdcxx/lib)
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT
    "-nostdlib++ ${runtime}/libstdc++.so.6 ${runtime}/libnewer.a -pthread")
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld)
endforeach()

set(CMAKE_PREFIX_PATH ${libraries})
set(CMAKE_CXX_STANDARD_INCLUDE_DIRECTORIES ${libraries}/include)
set(FIRESTEEL_LLVM_CONFIG ${libraries}/bin/llvm-config CACHE FILEPATH "")
set(FIRESTEEL_ZSTD ${libraries}/lib/libzstd.a CACHE FILEPATH "")
set(ZLIB_LIBRARY ${libraries}/lib/libz.a CACHE FILEPATH "")

# conda-forge has no static libdeflate. Debian's needs nothing of a newer glibc.
set(FIRESTEEL_DEFLATE /usr/lib/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux-gnu/libdeflate.a CACHE FILEPATH "")

set(FIRESTEEL_LICENSES ${root}/licenses)
