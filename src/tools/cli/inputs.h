// The files of --input, matched with the inputs of a model.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "frontends/pt2/import.h"

namespace firesteel::cli {

// FILE or NAME=FILE.
struct FileArgument {
  std::optional<int> port;
  std::string path;
};
// `side` is "input" or "output".
FileArgument split_file_argument(const std::string& argument, std::span<const runtime::Port> ports,
                                 std::string_view side);

// One tensor for each input, checked against the signature. Throws where the match is in doubt.
std::vector<Tensor> read_inputs(std::span<const std::string> arguments,
                                const pt2::Description& description);

}  // namespace firesteel::cli
