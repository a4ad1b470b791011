#pragma once

#include <memory>

#include "frontends/exported/exported_model.h"
#include "tools/cli/request.h"

namespace firesteel::cli {

// The request's model, quantised if it says so. Operators may be lacking.
std::shared_ptr<exported::ExportedModel> open_model(const Request& request);

}  // namespace firesteel::cli
