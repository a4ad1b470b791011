// The C text that belongs to a built library.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executable/signature.h"

namespace firesteel::library {

// What stands for the model's name in runtime/c_api/library.h.
constexpr std::string_view kPlaceholder = "prefix";

// runtime/c_api/library.h for this model.
std::string c_header(std::string_view name, const runtime::Signature& signature);

// The functions that it declares, such as "_load".
std::vector<std::string> function_suffixes();

// Defines a runtime::Embedded. `functions` has the name of each step's.
std::string c_definitions(std::string_view package, std::span<const std::string> functions);

}  // namespace firesteel::library
