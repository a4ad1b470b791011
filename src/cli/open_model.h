#pragma once

#include <memory>

#include "cli/request.h"
#include "deploy/exported_model.h"

namespace firesteel::cli {

// The request's model, quantised if it says so. Operators may be lacking.
std::shared_ptr<deploy::ExportedModel> open_model(const Request& request);

}  // namespace firesteel::cli
