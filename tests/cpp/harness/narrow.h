// For tests of products of narrow numbers.
#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/product/dot_instructions.h"
#include "harness/compare.h"

namespace firesteel::harness {

inline const InputOptions kWeights = {.frozen = true};

// A machine that takes this instruction: the real one, or its meaning in plain arithmetic.
Machine machine_for(const cpu::DotInstruction& dot, bool is_real);
bool can_run(const cpu::DotInstruction& dot);
// One for each feature that has an instruction with such a right operand, and one with tiny caches.
std::vector<Machine> machines_for(DType right);

std::vector<std::string_view> instructions_in(const Graph& graph);

// The outputs of `reference`, within this share of the largest.
std::vector<Outcome> outcomes_of(const Example& example, const Graph& reference, double share);
void expect_narrow_product(const Example& example, const Graph& reference, double share,
                           const Machine& machine);
void expect_exact(const Example& example, DType right);
// The bytes are near the floats, and the code gives just what the bytes do.
void expect_quantized(Example example, const Machine& machine, double of_floats, double of_bytes,
                      int bits = 8);
void expect_quantized(const Example& example, double of_floats = 0.02, double of_bytes = 1e-5);

// Inputs, as float32.
Value dequantized(Example& example, DType dtype, const Shape& shape, const Shape& varying,
                  const InputOptions& options = {});
Value halves(Example& example, const Shape& shape, const InputOptions& options = {});

}  // namespace firesteel::harness
