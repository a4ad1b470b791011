#include "routines/fourier/engines.h"

#ifdef __x86_64__

// Only what is defined from here on may use these instructions: other code is shared between files.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

#include "routines/fourier/transforms.h"

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

namespace firesteel::routines::fft {

void run_avx2(const Job<float>& job) { Transformer<float, 32>(job).run(); }
void run_avx2(const Job<double>& job) { Transformer<double, 32>(job).run(); }

}  // namespace firesteel::routines::fft

#endif
