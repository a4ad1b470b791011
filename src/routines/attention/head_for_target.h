// head.h with the instructions that FIRESTEEL_TARGET names. Nothing else may use those, since other
// code is shared between files.
#pragma once

#include "routines/attention/engines.h"

#define FIRESTEEL_PRAGMA(words) _Pragma(#words)
#define FIRESTEEL_EXPANDED_PRAGMA(words) FIRESTEEL_PRAGMA(words)

#ifdef __clang__
#pragma clang attribute push(__attribute__((target(FIRESTEEL_TARGET))), apply_to = function)
#else
#pragma GCC push_options
FIRESTEEL_EXPANDED_PRAGMA(GCC target(FIRESTEEL_TARGET))
#endif

#include "routines/attention/head.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
