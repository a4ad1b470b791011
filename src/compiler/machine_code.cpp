#include "compiler/machine_code.h"

#include <optional>

#include "compiler/disk_cache.h"
#include "routines/routine.h"
#include "runtime/plan/support.h"
#include "support/log.h"

namespace firesteel {
namespace {

void* find_callee(std::string_view name) {
  const std::string_view prefix = kRoutinePrefix;
  if (!name.starts_with(prefix)) return runtime::find_support_function(name);
  return reinterpret_cast<void*>(routines::find_routine(name.substr(prefix.size())));
}

// Control steps have none.
std::vector<std::string> present(std::span<const std::string> symbols) {
  std::vector<std::string> kept(symbols.begin(), symbols.end());
  std::erase(kept, "");
  return kept;
}

}  // namespace

MachineCode machine_code(const Module& code, std::span<const std::string> symbols,
                         const Backend& backend, const std::string& cache_directory, int threads) {
  if (present(symbols).empty()) return {};
  const DiskCache cache(cache_directory);
  const std::string key = cache.is_usable() ? digest(backend.identity() + code.fingerprint()) : "";
  // Code from the cache would leave nothing to print.
  const bool is_logged = logging("llvm") || logging("assembly");
  std::optional<std::vector<std::string>> objects = is_logged ? std::nullopt : cache.read(key);
  const bool from_cache = objects.has_value();
  if (!objects) {
    objects = code.compile(threads);
    cache.write(key, *objects);
  }
  MachineCode result = load_machine_code(*objects, symbols, backend);
  result.from_cache = from_cache;
  result.key = key;
  return result;
}

MachineCode load_machine_code(std::span<const std::string> objects,
                              std::span<const std::string> all_symbols, const Backend& backend) {
  const std::vector<std::string> symbols = present(all_symbols);
  const LoadedCode loaded = backend.load(objects, symbols, find_callee);
  MachineCode result;
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    result.functions[symbols[i]] = reinterpret_cast<runtime::KernelFunction>(loaded.addresses[i]);
  }
  result.keep_loaded = loaded.memory;
  return result;
}

}  // namespace firesteel
