#pragma once

#include <string>

#include "runtime/c_api/custom_operators.h"

namespace firesteel::exported {

// The custom operators of a shared library, as firesteel/c_types.h describes it. It stays loaded.
runtime::OperatorTable load_operator_library(const std::string& path);

}  // namespace firesteel::exported
