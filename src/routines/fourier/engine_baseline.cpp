// For SSE2 and NEON, which every supported CPU has.
#include "routines/fourier/transforms.h"

namespace firesteel::routines::fft {

void run_baseline(const Job<float>& job) { Transformer<float, 16>(job).run(); }
void run_baseline(const Job<double>& job) { Transformer<double, 16>(job).run(); }

}  // namespace firesteel::routines::fft
