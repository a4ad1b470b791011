// Results go to standard output; notices, errors and progress to standard error.
#pragma once

#include <string>
#include <string_view>

#include "tools/report/units.h"

namespace firesteel::cli {

// What a command has to say, in both forms.
struct Report {
  std::string lines;
  std::string json;
};

// On a terminal, shows the activity until the next thing is printed.
void show_progress(std::string_view activity);
// `kind` is "note" or "error".
void print_message(std::string_view kind, std::string_view message);
void print_result(std::string_view result);

using report::describe_bytes;

}  // namespace firesteel::cli
