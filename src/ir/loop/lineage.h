// Which of the user's operators a kernel holds, and why it holds no more.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/loop/kernel.h"

namespace firesteel::loop {

void add_lineage(Lineage& whole, const Lineage& part);

// The two halves of a source such as "aten.relu_.default at model.py:12". Either may be empty.
struct SourceParts {
  std::string_view name;
  std::string_view place;
};
SourceParts split_source(std::string_view source);

// An identifier such as "product_128x3072x768_linear_gelu".
std::string full_name_of(const Kernel& kernel, const Program& program);

// Why a kernel's result goes to memory instead of further through the kernel.
struct Boundary {
  int reader;  // The position of a later kernel, or -1 for the caller.
  std::string reason;
};
// For each kernel.
std::vector<std::vector<Boundary>> find_boundaries(const Program& program);

// Each kernel with its operators and boundaries.
std::string describe_fusion(const Program& program);

}  // namespace firesteel::loop
