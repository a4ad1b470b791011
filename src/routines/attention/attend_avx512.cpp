#include "routines/attention/engines.h"

#ifdef __x86_64__

#define FIRESTEEL_TARGET "avx512f,avx512dq,avx512bw,avx512vl,fma,f16c"
#include "routines/attention/head_for_target.h"

void firesteel::routines::attention::run_avx512(const Task& task) { run_head<64>(task); }

#endif
