#include "tools/cli/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "formats/files.h"
#include "frontends/exported/convert.h"
#include "support/message.h"
#include "support/text.h"
#include "tools/cli/console.h"

namespace firesteel::cli {
namespace {

// Export puts names in lower case and numbers those that then clash, so an input has up to three:
// `inspect` shows "batch_mask" for what forward() calls batch["Mask"], that is "batch_Mask", or
// "Mask" for short.
class InputNames {
 public:
  explicit InputNames(const pt2::Description& description)
      : keywords_(description.signature.inputs.size()) {
    std::size_t leaf = 0;
    for (const pt2::Tree* tree : {&description.trees.positional, &description.trees.keywords}) {
      for (const pt2::Path& path : leaf_paths(*tree)) {
        const int port = description.input_leaves.at(leaf++).port;
        if (port < 0) continue;
        whole_[description.signature.inputs[port].name].insert(port);
        if (path.empty()) continue;
        whole_[join(path, std::identity(), "_")].insert(port);
        // A position in a list is no name.
        if (path.back().find_first_not_of("0123456789") != std::string::npos) {
          short_[path.back()].insert(port);
        }
        if (tree == &description.trees.keywords) keywords_[port] = path.front();
      }
    }
  }

  // The inputs that `name` may stand for.
  std::set<int> find(const std::string& name) const {
    for (const auto* names : {&whole_, &short_}) {
      if (const auto found = names->find(name); found != names->end()) return found->second;
    }
    return {};
  }

  // The file keeps keywords in the order of export's call, which need not be that of forward().
  bool have_no_order(int first, int second) const {
    return !keywords_[first].empty() && !keywords_[second].empty() &&
           keywords_[first] != keywords_[second];
  }

 private:
  std::map<std::string, std::set<int>> whole_;
  std::map<std::string, std::set<int>> short_;
  std::vector<std::string> keywords_;  // For each input, the one that it was given under, if any.
};

// Whether some array would pass for either.
bool could_be_swapped(const runtime::Port& first, const runtime::Port& second) {
  const auto ranges_meet = [](const runtime::Dimension& a, const runtime::Dimension& b) {
    return a.minimum <= b.maximum && b.minimum <= a.maximum;
  };
  return is_float(first.dtype) == is_float(second.dtype) &&
         (first.dtype == DType::Bool) == (second.dtype == DType::Bool) &&
         std::ranges::equal(first.shape, second.shape, ranges_meet);
}

class InputMatcher {
 public:
  explicit InputMatcher(const pt2::Description& description)
      : ports_(description.signature.inputs), names_(description), places_(ports_.size()) {}

  void add(const std::string& argument) {
    const std::string name = argument.substr(0, argument.find('='));
    if (name != argument && !names_.find(name).empty()) {
      const std::string path = argument.substr(name.size() + 1);
      io::about_file(path, [&] { add_one(name, io::Source::open(path)); });
      return;
    }
    const std::string path = split_file_argument(argument, ports_, "input").path;
    io::about_file(path, [&] { add_all(io::Source::open(path)); });
  }

  // Those without an input's name fill the places that are left.
  std::vector<Tensor> finish() && {
    place_named();
    std::vector<int> open;
    for (int port = 0; port < std::ssize(ports_); ++port) {
      if (!places_[port]) open.push_back(port);
    }
    require_one_for_each(open);
    for (std::size_t i = 0; i < open.size(); ++i) {
      for (std::size_t earlier = 0; earlier < i; ++earlier) require_known_order(open, earlier, i);
      places_[open[i]] = in_order_[i].tensor;
    }
    std::vector<Tensor> inputs;
    for (const std::optional<Tensor>& place : places_) inputs.push_back(*place);
    return inputs;
  }

 private:
  // The file's other arrays are not read.
  void add_one(const std::string& name, const io::Source& file) {
    const std::vector<std::string> stored = io::tensor_names(file);
    const bool has_spelling = std::ranges::count(stored, name) > 0;
    const auto is_wanted = [&](const std::string& other) {
      return stored.size() == 1 ||
             (has_spelling ? other == name : names_.find(other) == names_.find(name));
    };
    const std::vector<io::NamedTensor> tensors = io::read_tensors(file, is_wanted);
    if (tensors.size() != 1) {
      fail(ErrorKind::Invalid, "it holds {} tensors, and {} called '{}'", stored.size(),
           tensors.empty() ? "none is" : "several are", name);
    }
    named_.push_back({name, tensors[0].tensor});
  }

  void add_all(const io::Source& file) {
    const std::vector<std::string> stored = io::tensor_names(file);
    const std::set<std::string> present(stored.begin(), stored.end());
    if (present.size() < stored.size()) fail(ErrorKind::Invalid, "it holds two arrays of one name");
    // As numpy.savez numbers them. A file may store arr_10 before arr_2.
    std::map<std::string, std::size_t> numbers;
    for (std::size_t n = 0; present.contains(text("arr_{}", n)); ++n) {
      numbers[text("arr_{}", n)] = n;
    }
    for (const std::string& name : stored) {
      if (numbers.contains(name) || !names_.find(name).empty()) continue;
      if (name.starts_with("arr_")) {
        fail(ErrorKind::Invalid, "it holds '{}' but no 'arr_{}'. Number the arrays from 0", name,
             numbers.size());
      }
      if (stored.size() == 1) continue;
      fail(ErrorKind::Invalid,
           "it holds '{}', but the model's inputs are {}. Use those names, or take single arrays "
           "with --input NAME=FILE",
           name, runtime::to_string(ports_));
    }
    std::map<std::size_t, Tensor> numbered;
    for (io::NamedTensor& array : io::read_tensors(file)) {
      if (!names_.find(array.name).empty()) {
        named_.push_back(std::move(array));
      } else if (numbers.contains(array.name)) {
        numbered.emplace(numbers[array.name], array.tensor);
      } else {
        in_order_.push_back(std::move(array));
      }
    }
    for (const auto& [number, tensor] : numbered) in_order_.push_back({"", tensor});
  }

  // A name that fits several inputs stands for the one that the other names leave.
  void place_named() {
    std::ranges::stable_sort(
        named_, {}, [&](const io::NamedTensor& array) { return names_.find(array.name).size(); });
    const auto describe = [&](int port) { return text("'{}'", ports_[port].name); };
    for (const auto& [name, tensor] : named_) {
      std::set<int> fitting = names_.find(name);
      const int first = *fitting.begin();
      std::erase_if(fitting, [&](int port) { return places_[port].has_value(); });
      if (fitting.empty()) fail(ErrorKind::Invalid, "the input {} is given twice", describe(first));
      if (fitting.size() > 1) {
        fail(ErrorKind::Invalid,
             "the name '{}' may stand for the input {}. Name all of these as forward() does, or "
             "all as inspect does",
             name, join(fitting, describe, " or "));
      }
      places_[*fitting.begin()] = tensor;
    }
  }

  void require_one_for_each(std::span<const int> open) const {
    if (open.size() == in_order_.size()) return;
    const auto option = [&](int port) { return text(" --input {}=FILE", ports_[port].name); };
    fail(ErrorKind::Invalid, "the model takes {} input{} ({}), but was given {}. {}", ports_.size(),
         ports_.size() == 1 ? "" : "s", runtime::to_string(ports_),
         named_.size() + in_order_.size(),
         open.size() < in_order_.size() ? "Leave the others out"
                                        : "Add" + join(open.subspan(in_order_.size()), option, ""));
  }

  // Order alone must not decide where it is in doubt and a mistake would go unnoticed.
  void require_known_order(std::span<const int> open, std::size_t i, std::size_t j) const {
    const runtime::Port& first = ports_[open[i]];
    const runtime::Port& second = ports_[open[j]];
    const bool names_differ = in_order_[i].name != in_order_[j].name;
    if (!names_differ && !names_.have_no_order(open[i], open[j])) return;
    if (!could_be_swapped(first, second)) return;
    const std::string doubt =
        names_differ ? text("an array is called '{}', which is no input's name",
                            in_order_[in_order_[i].name.empty() ? j : i].name)
                     : "export got them as keywords, and does not keep their order in forward()";
    fail(ErrorKind::Invalid,
         "cannot tell which array is '{0}' and which is '{1}': {2}. Give them by name, as with "
         "--input {0}=FILE --input {1}=FILE",
         first.name, second.name, doubt);
  }

  std::span<const runtime::Port> ports_;
  InputNames names_;
  std::vector<std::optional<Tensor>> places_;
  std::vector<io::NamedTensor> named_;
  std::vector<io::NamedTensor> in_order_;  // A name here is that of a file's only array.
};

}  // namespace

FileArgument split_file_argument(const std::string& argument, std::span<const runtime::Port> ports,
                                 std::string_view side) {
  const std::size_t sign = argument.find('=');
  if (sign == std::string::npos) return {std::nullopt, argument};
  const std::string name = argument.substr(0, sign);
  const auto port = std::ranges::find(ports, name, &runtime::Port::name);
  if (port != ports.end()) return {port - ports.begin(), argument.substr(sign + 1)};
  if (name.find('/') != std::string::npos || access(argument.c_str(), F_OK) == 0) {
    return {std::nullopt, argument};
  }
  fail(ErrorKind::Invalid, "the model has no {} '{}'; it has {}", side, name,
       runtime::to_string(ports));
}

std::vector<Tensor> read_inputs(std::span<const std::string> arguments,
                                const pt2::Description& description) {
  InputMatcher matcher(description);
  for (const std::string& argument : arguments) matcher.add(argument);
  std::vector<Tensor> inputs = std::move(matcher).finish();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const runtime::Port& port = description.signature.inputs[i];
    if (port.is_written) inputs[i] = io::copy_of(inputs[i]);
    if (const auto notice = exported::convert_input(port, inputs[i])) {
      print_message("note", *notice);
    }
  }
  bind_sizes(description.signature, inputs);
  return inputs;
}

}  // namespace firesteel::cli
