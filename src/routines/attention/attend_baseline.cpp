#include "routines/attention/head.h"

void firesteel::routines::attention::run_baseline(const Task& task) { run_head<16>(task); }
