// The native part of an export.
#pragma once

#include <string>

namespace firesteel::llm {

// Writes the weights of a whole archive to a folder. `quantize` is "int8", "int4" or empty.
void write_weights(const std::string& archive, const std::string& folder,
                   const std::string& quantize);

}  // namespace firesteel::llm
