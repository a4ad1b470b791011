// What a Program holds. The methods that trace it are in src/frontends/cpp.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "firesteel/program.h"
#include "frontends/exported/runner.h"

namespace firesteel {

struct Program::Implementation {
  Implementation(std::shared_ptr<exported::ExportedModel> exported, int threads,
                 runtime::OperatorTable operators = {});

  // The graph as it is before any weight is packed.
  struct Traceable {
    pt2::Imported imported;
    std::vector<Tensor> weights;
    std::map<std::string, Tensor> parameters;
  };
  const Traceable& load_traceable();

  // Forgets an interrupt that has come too late for the last call.
  exported::Runner& begin_call();

  exported::Runner runner;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::optional<Traceable> traceable;
};

}  // namespace firesteel
