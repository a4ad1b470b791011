// Holds compiled code against the evaluator.
#pragma once

#include "backends/cuda/device.h"
#include "harness/example.h"
#include "harness/judge.h"
#include "harness/machines.h"

namespace firesteel::harness {

// Makes each call as 1, 2 and 5 threads: first one share of each step after another, with guards
// around every buffer, the arena and the scratch space; then through the runtime, on real threads.
Trial compiled_for(const Machine& machine, const Walk& walk = {});
Trial compiled_by(const std::shared_ptr<const Backend>& backend);

// Makes each call on the emulator of PTX. What ran is added to `record`.
struct GpuRecord;
Trial emulated_on(const cuda::Device& device, const Walk& walk = {}, GpuRecord* record = nullptr);

// For named tests: on every machine and on one with other schedules. Few elements may be left open.
void expect_right(const Example& example);

}  // namespace firesteel::harness
