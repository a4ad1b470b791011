#include "compiler/machine_code.h"

#include <optional>

#include "backends/llvm/codegen.h"
#include "compiler/compile.h"
#include "compiler/disk_cache.h"
#include "runtime/plan/support.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel {
namespace {

std::string cache_key(std::span<const vector_ir::Function> functions, const Target& target) {
  std::string all =
      text("{}\n{}\n{}\n{}\n{} {} {}\n", codegen::build_identity(), target.triple, target.cpu,
           target.features, target.vector_bytes, target.has_fma, target.cache_line_bytes);
  for (const vector_ir::Function& function : functions) {
    all += text("{} {} {}\n", digest(fingerprint(function)), function.name, function.is_cold);
  }
  return digest(all);
}

std::string_view architecture(const Target& target) {
  return std::string_view(target.triple).substr(0, target.triple.find('-'));
}

}  // namespace

Target host_target() {
  static const Target host = codegen::detect_host();
  return host;
}

std::string digest(std::string_view bytes) { return codegen::hash_bytes(bytes); }

MachineCode machine_code(std::span<const vector_ir::Function> functions, const Target& target,
                         const std::string& cache_directory, int threads) {
  if (functions.empty()) return {};
  if (const Target host = host_target(); architecture(target) != architecture(host)) {
    fail(ErrorKind::Invalid, "code for {} cannot run on {}", target.triple, host.triple);
  }
  const DiskCache cache(cache_directory);
  const std::string key = cache.is_usable() ? cache_key(functions, target) : "";
  // Code from the cache would leave nothing to print.
  const bool is_logged = logging("llvm") || logging("assembly");
  std::optional<std::vector<std::string>> objects = is_logged ? std::nullopt : cache.read(key);
  MachineCode result{.from_cache = objects.has_value()};
  if (!objects) {
    objects = codegen::compile_objects(functions, target, threads);
    cache.write(key, *objects);
  }

  std::vector<std::string> names;
  for (const vector_ir::Function& function : functions) names.push_back(function.name);
  const codegen::LoadedObjects loaded =
      codegen::load_objects(*objects, names, runtime::find_support_function);
  for (void* const address : loaded.addresses) {
    result.functions.push_back(reinterpret_cast<runtime::KernelFunction>(address));
  }
  result.keep_loaded = loaded.memory;
  return result;
}

}  // namespace firesteel
