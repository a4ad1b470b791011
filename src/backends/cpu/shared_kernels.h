// Layers whose sizes are symbols of their own, as the lengths of a decoder's caches often are, have
// kernels that differ only in which parameters they read. The first of those is compiled. Each
// later one is a stub, which calls that with its own parameters in the places of the first's.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>

#include "backends/backend.h"
#include "backends/vector_ir/function.h"
#include "ir/loop/identity.h"

namespace firesteel::cpu {

class SharedKernels {
 public:
  struct Emitted {
    vector_ir::Function function;
    Launch launch;
  };

  // A stub called `symbol` if an earlier kernel will do, and otherwise what `emit` gives.
  Emitted find_or_emit(const loop::Kernel& kernel, const loop::Program& program,
                       const Schedule& schedule, const std::string& symbol,
                       const std::function<Emitted()>& emit);

 private:
  struct Original {
    Schedule schedule;
    std::map<int, Size> parameters;
    Launch launch;
  };

  std::unordered_multimap<loop::Identity, Original, loop::Identity::Hash> originals_;
};

}  // namespace firesteel::cpu
