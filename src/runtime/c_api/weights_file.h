// The weights of a built library: a safetensors file with each one whole, unpacked and under its
// name in the module. So one file serves every CPU, and other values can take their place.
//
// In version 2, which quantised builds write, rounded tensors stand for some of those weights.
// docs/deploying.md defines both versions.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/source.h"
#include "runtime/executable/model.h"

namespace firesteel::runtime {

// A signature's weights are the rounded tensors, and then those of the module.
struct Quantization {
  std::string scheme;  // "int8" or "int4". Empty if no tensor is rounded.
  int rounded_count = 0;
  std::vector<int> replaced;  // The positions of the weights that they stand for, in order.
};

struct WeightsLayout {
  std::string header;
  std::vector<int> order;  // The positions of the weights whose elements follow it.
};
WeightsLayout lay_out_weights(std::span<const Weight> weights, const Quantization& quantization);

// Throws unless the file has a version and a scheme that fit, and each weight with its dtype and
// shape. One that holds floats is rounded here, by `rounding`.
ReadWeight open_weights(const io::Source& file, std::span<const Weight> weights,
                        const Quantization& quantization, const Plan& rounding);

// Runs `rounding`, whose arguments are the original graph's inputs and then `rounded`. The result
// gives each of those once, and after them whatever `read_original` does.
ReadWeight with_rounded(std::span<const Weight> rounded, const Plan& rounding,
                        ReadWeight read_original, int threads);

}  // namespace firesteel::runtime
