// Paged attention, compiled once for each width of vectors. Only attention.cpp chooses among them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "support/paged_step.h"

namespace firesteel::routines::attention {

// One head of keys and values for one tile. The tensors are [rows, heads, size].
struct Task {
  const paged::Step& step;
  const paged::Layer& layer;
  int tile;
  int head;
  const float* keys;     // Null if the cache has them already.
  const float* values;   // Likewise.
  const float* queries;  // Null if those are only to be stored.
  float* results;
  float* scratch;
};

void run_baseline(const Task& task);
#ifdef __x86_64__
void run_avx2(const Task& task);
void run_avx512(const Task& task);
#endif

}  // namespace firesteel::routines::attention
