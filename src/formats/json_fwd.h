// The name of the JSON type, for headers. The library's own header is slow to compile.
#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>

namespace firesteel::io {

using Json = nlohmann::json;
// Keeps members in their order, and so takes linear time to find one. Only for output.
using OrderedJson = nlohmann::ordered_json;

constexpr std::size_t kMostJsonBytes = std::size_t{256} << 20;
constexpr int kMostJsonDepth = 200;

}  // namespace firesteel::io
