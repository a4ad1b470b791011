// Before a process first uses a dot instruction, a small product checks it on that machine. The
// product is compiled like any other, so this covers the packing, the tiles and LLVM's code too.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/compile.h"
#include "ir/graph/dot.h"
#include "runtime/c_api/check.h"

namespace firesteel {

struct DotUse {
  Dot dot;
  bool has_groups = false;
};

// Each once, and none that is plain arithmetic. `optimized` was rewritten for this back end.
std::vector<DotUse> dots_in(const Graph& optimized, const Backend& backend);

struct GeneratedCheck {
  runtime::Check check;  // Its steps have no functions.
  GeneratedGraph generated;
};
GeneratedCheck generate_check(const DotUse& use, std::shared_ptr<const Backend> backend,
                              const std::string& prefix = "");

// Null if this process may use all of these instructions. Otherwise the options' back end without
// the first that it may not, which standard error is told once.
std::shared_ptr<const Backend> backend_after_checks(std::span<const DotUse> uses,
                                                    const Options& options);

// What those ask of a back end. backends.cpp defines them.

// Null for plain arithmetic, which nothing can replace.
std::shared_ptr<const Backend> backend_without(const Backend& backend,
                                               std::string_view instruction);
// The one that stands in for it where there are few rows, or itself.
std::string_view instruction_for_few_rows(const Backend& backend, std::string_view instruction);
// Asks the operating system, if the instruction needs its leave.
bool is_permitted(const Backend& backend, std::string_view instruction);

}  // namespace firesteel
