#include "routines/attention/engines.h"

#ifdef __x86_64__

#define FIRESTEEL_TARGET "avx2,fma,f16c"
#include "routines/attention/head_for_target.h"

void firesteel::routines::attention::run_avx2(const Task& task) { run_head<32>(task); }

#endif
