// From vector code to functions that can be called, by way of the disk cache.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/target/target.h"
#include "backends/vector_ir/function.h"
#include "runtime/plan/program.h"

namespace firesteel {

struct MachineCode {
  std::vector<runtime::KernelFunction> functions;  // In the order given.
  std::shared_ptr<const void> keep_loaded;
  bool from_cache = false;
};

// The functions' names must differ. Nothing is cached if `cache_directory` is empty.
MachineCode machine_code(std::span<const vector_ir::Function> functions, const Target& target,
                         const std::string& cache_directory, int threads);

// A cryptographic hash, in hexadecimal.
std::string digest(std::string_view bytes);

}  // namespace firesteel
