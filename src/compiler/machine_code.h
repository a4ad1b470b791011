// From a module to functions that can be called, by way of the disk cache.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_map>

#include "backends/backend.h"
#include "runtime/plan/program.h"

namespace firesteel {

struct MachineCode {
  std::unordered_map<std::string, runtime::KernelFunction> functions;  // By symbol.
  std::shared_ptr<const void> keep_loaded;
  bool from_cache = false;
  std::string key;  // Of its object files in the cache, if there is one.
};

// It holds the functions of `symbols`. Nothing is cached if `cache_directory` is empty.
MachineCode machine_code(const Module& code, std::span<const std::string> symbols,
                         const Backend& backend, const std::string& cache_directory, int threads);

MachineCode load_machine_code(std::span<const std::string> objects,
                              std::span<const std::string> all_symbols, const Backend& backend);

}  // namespace firesteel
