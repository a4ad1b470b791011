// The weights of a built library: a safetensors file with each one whole, unpacked and under its
// name in the module. So one file serves every CPU, and other values can take their place.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/source.h"
#include "runtime/executable/model.h"

namespace firesteel::runtime {

// In the file's metadata. It must change whenever a library could misread the file.
constexpr std::string_view kWeightsVersionKey = "firesteel_weights_version";
constexpr std::string_view kWeightsVersion = "1";

struct WeightsLayout {
  std::string header;
  std::vector<int> order;  // The positions of the weights whose elements follow it.
};
WeightsLayout lay_out_weights(std::span<const Weight> weights);

// Throws unless the file has the right version, and each of `weights` with its dtype and shape.
ReadWeight open_weights(const io::Source& file, std::span<const Weight> weights);

}  // namespace firesteel::runtime
