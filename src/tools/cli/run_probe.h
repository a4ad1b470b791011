// The values for explain's view inside products.
#pragma once

#include <span>
#include <string>

#include "frontends/exported/exported_model.h"
#include "tools/cli/timed_call.h"
#include "tools/report/probe.h"

namespace firesteel::cli {

// Computes the chosen products of `call` once more. `compiled` is what `context` runs.
report::Probe run_probe(exported::ExportedModel& exported, const CompiledGraph& compiled,
                        runtime::Context& context, const TimedCall& call,
                        std::span<const std::string> choices);

}  // namespace firesteel::cli
