#pragma once

#include <memory>

#include "frontends/exported/exported_model.h"
#include "runtime/c_api/custom_operators.h"
#include "tools/cli/request.h"

namespace firesteel::cli {

// The request's model, quantised if it says so. Operators may be lacking.
std::shared_ptr<exported::ExportedModel> open_model(const Request& request);

// Those of --operators. Throws if an operator that the model calls is unsupported or not among
// them.
runtime::OperatorTable open_operators(const Request& request,
                                      const exported::ExportedModel& exported);

}  // namespace firesteel::cli
