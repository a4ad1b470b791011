// Keeps the runtime of built libraries to what glibc 2.28 and GCC 8's libstdc++ have, whichever
// headers compile it. It comes first in that one translation unit, and nothing else includes it.
// What it defines is local to each library.
#pragma once

#include <version>

// Headers of glibc 2.38 would rename strtol and its kin.
#undef __GLIBC_USE_C2X_STRTOL
#define __GLIBC_USE_C2X_STRTOL 0
#undef __GLIBC_USE_C23_STRTOL
#define __GLIBC_USE_C23_STRTOL 0

// Has strings instantiated here, and streams still taken from the library.
#undef _GLIBCXX_EXTERN_TEMPLATE
#define _GLIBCXX_EXTERN_TEMPLATE -1

#include <exception>
#include <new>

extern "C" {
// From glibc 2.32. Zero is always right: reference counts are then atomic.
char __libc_single_threaded = 0;

// From GCC 14.
[[noreturn]] void __cxa_call_terminate(void*) noexcept { std::terminate(); }
}

namespace std {
// From GCC 11.
void __throw_bad_array_new_length() { throw bad_array_new_length(); }
}  // namespace std
