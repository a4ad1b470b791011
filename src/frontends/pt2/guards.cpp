#include "frontends/pt2/guards.h"

#include <algorithm>
#include <cctype>
#include <exception>
#include <functional>

#include "formats/json.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

// Thrown for a guard on where the example lay in memory, such as in the tensor that it was cut
// from. Export needed that to plan its views. Inputs reach the graph contiguous, whatever their
// strides.
struct AboutLayout : std::exception {};

// As export names a placeholder: L['Pair'].a becomes pair_a.
std::string placeholder_of(std::span<const std::string> path) {
  std::string name = join(path, std::identity(), "_");
  for (char& letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalnum(code) != 0 ? static_cast<char>(std::tolower(code)) : '_';
  }
  return name;
}

const GuardedInput& find_input(std::span<const GuardedInput> inputs, const Path& path) {
  if (std::ranges::count(path, "_base") > 0) throw AboutLayout{};
  // The tree calls args[0] "args_0", and has what forward takes as **kwargs at its top.
  std::vector<Path> spellings = {path};
  if (path.size() > 1) {
    spellings.emplace_back(path.begin() + 1, path.end()).front() = path[0] + "_" + path[1];
    spellings.emplace_back(path.begin() + 1, path.end());
  }
  for (const Path& spelling : spellings) {
    const auto found = std::ranges::find(inputs, spelling, &GuardedInput::path);
    if (found != inputs.end()) return *found;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (path == Path{"flat_args", std::to_string(i)}) return inputs[i];
  }
  // A class need not save the names of its children. Their placeholders have them, but a name that
  // was taken has been given a number.
  for (const Path& spelling : spellings) {
    const std::string name = placeholder_of(spelling);
    const auto found = std::ranges::find(inputs, name, &GuardedInput::name);
    if (found != inputs.end() &&
        std::ranges::count(inputs, name + "_1", &GuardedInput::name) == 0) {
      return *found;
    }
  }
  fail(ErrorKind::Unsupported, "{} is not an input", join(path, std::identity(), "."));
}

Size read_property(const GuardedInput& input, const InputProperty& wanted) {
  if (wanted.property.empty() && input.number) return *input.number;
  if (input.tensor) {
    const auto& [type, layout, aliases] = *input.tensor;
    const bool has_axis = wanted.axis >= 0 && wanted.axis < type.rank();
    if (wanted.property == "size" && has_axis) return type.shape[wanted.axis];
    if (!layout && (wanted.property == "stride" || wanted.property == "storage_offset")) {
      throw AboutLayout{};
    }
    if (wanted.property == "stride" && has_axis) return layout->strides[wanted.axis];
    if (wanted.property == "storage_offset") return layout->offset;
  }
  fail(ErrorKind::Unsupported, "it asks for something other than a size");
}

}  // namespace

void require_guards(const io::Json& guards, std::span<const GuardedInput> inputs,
                    Symbols& symbols) {
  const Names names{
      [](const std::string& name) -> Size { fail(ErrorKind::Unsupported, "{} is unknown", name); },
      [&](const InputProperty& wanted) {
        return read_property(find_input(inputs, wanted.path), wanted);
      }};
  for (const io::Json& guard : io::as_array(guards)) {
    try {
      symbols.require(parse_expression(io::as_string(guard), names).integer(),
                      io::as_string(guard));
    } catch (const AboutLayout&) {
      continue;
    } catch (const Error& error) {
      fail(error.kind(),
           "the model was exported on the condition {}, which cannot be checked: {}. Export it "
           "with fixed sizes there",
           io::as_string(guard).substr(0, 300), error.what());
    }
  }
}

}  // namespace firesteel::pt2
