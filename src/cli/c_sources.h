// The C text that belongs to a built library.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ship/signature.h"

namespace firesteel::cli {

// What stands for the model's name in ship/library.h.
constexpr std::string_view kPlaceholder = "prefix";

// ship/library.h for this model.
std::string c_header(std::string_view name, const ship::Signature& signature);

// The functions that it declares, such as "_load".
std::vector<std::string> function_suffixes();

// Defines a ship::Embedded. `functions` has the name of each step's.
std::string c_definitions(std::string_view package, std::span<const std::string> functions);

}  // namespace firesteel::cli
