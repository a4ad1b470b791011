// Machine code through LLVM. This header keeps LLVM's own headers out of the rest of the project.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/target/target.h"
#include "backends/vector_ir/function.h"

namespace firesteel::codegen {

Target detect_host();

// Changes whenever the same functions could give different machine code.
std::string build_identity();

// The BLAKE3 hash in hexadecimal.
std::string hash_bytes(std::string_view bytes);

// Position-independent object files that together define every function under its name.
std::vector<std::string> compile_objects(std::span<const vector_ir::Function> functions,
                                         const Target& target, int threads);

// The listing of each function, as `compile_objects` compiles it.
std::vector<std::string> compile_assembly(std::span<const vector_ir::Function> functions,
                                          const Target& target);

struct LoadedObjects {
  std::vector<void*> addresses;
  std::shared_ptr<const void> memory;  // The code goes when the last copy of this does.
};

// Gives the address of a callee, or null to have it looked up in the C library.
using FindCallee = std::function<void*(std::string_view name)>;

// Makes object files for the host executable, and finds `names` in them.
LoadedObjects load_objects(std::span<const std::string> objects, std::span<const std::string> names,
                           const FindCallee& find_callee);

}  // namespace firesteel::codegen
