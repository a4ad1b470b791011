// What makes two graphs the same to the compiler.
#pragma once

#include <string>

#include "ir/graph/graph.h"

namespace firesteel {

// Bytes that two graphs share only if they are equal in every field. That includes the sources,
// which messages and kernels' names are made of, and the ranges and hints of sizes.
std::string identity_of(const Graph& graph);

}  // namespace firesteel
