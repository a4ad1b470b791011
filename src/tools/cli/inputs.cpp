#include "tools/cli/inputs.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "formats/files.h"
#include "frontends/exported/convert.h"
#include "support/message.h"
#include "support/text.h"
#include "tools/cli/console.h"

namespace firesteel::cli {
namespace {

std::optional<int> find_port(std::span<const runtime::Port> ports, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &runtime::Port::name);
  return found == ports.end() ? std::nullopt : std::optional<int>(found - ports.begin());
}

class InputMatcher {
 public:
  explicit InputMatcher(std::span<const runtime::Port> ports)
      : ports_(ports), named_(ports.size()) {}

  void add(const FileArgument& file) {
    const std::vector<io::NamedTensor> tensors = io::read_tensors(io::Source::open(file.path));
    if (file.port) {
      const std::string& name = ports_[*file.port].name;
      const auto found = tensors.size() == 1
                             ? tensors.begin()
                             : std::ranges::find(tensors, name, &io::NamedTensor::name);
      if (found == tensors.end()) {
        fail(ErrorKind::Invalid, "it holds {} tensors, and none is called '{}'", tensors.size(),
             name);
      }
      set(*file.port, found->tensor);
      return;
    }
    for (const auto& [name, tensor] : tensors) {
      if (const std::optional<int> port = find_port(ports_, name)) {
        set(*port, tensor);
      } else if (tensors.size() == 1 || name.starts_with("arr_")) {  // As numpy.savez numbers them.
        in_order_.push_back(tensor);
      } else {
        fail(ErrorKind::Invalid, "it holds '{}', but the model's inputs are {}. Use those names",
             name, runtime::to_string(ports_));
      }
    }
  }

  // Those without a name fill the places that are left.
  std::vector<Tensor> finish() const {
    std::vector<Tensor> inputs;
    std::string missing;
    std::size_t next = 0;
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      if (named_[i] || next < in_order_.size()) {
        inputs.push_back(named_[i] ? *named_[i] : in_order_[next++]);
      } else {
        missing += text(" --input {}=FILE", ports_[i].name);
      }
    }
    if (!missing.empty() || next < in_order_.size()) {
      fail(ErrorKind::Invalid, "the model takes {} input{} ({}), but was given {}. {}{}",
           ports_.size(), ports_.size() == 1 ? "" : "s", runtime::to_string(ports_),
           inputs.size() + in_order_.size() - next,
           missing.empty() ? "Leave the others out" : "Add", missing);
    }
    return inputs;
  }

 private:
  void set(int port, const Tensor& tensor) {
    if (named_[port]) fail(ErrorKind::Invalid, "the input '{}' is given twice", ports_[port].name);
    named_[port] = tensor;
  }

  std::span<const runtime::Port> ports_;
  std::vector<std::optional<Tensor>> named_;
  std::vector<Tensor> in_order_;
};

}  // namespace

FileArgument split_file_argument(const std::string& argument, std::span<const runtime::Port> ports,
                                 std::string_view side) {
  const std::size_t sign = argument.find('=');
  if (sign == std::string::npos) return {std::nullopt, argument};
  const std::string name = argument.substr(0, sign);
  if (const std::optional<int> port = find_port(ports, name))
    return {port, argument.substr(sign + 1)};
  if (name.find('/') != std::string::npos || access(argument.c_str(), F_OK) == 0) {
    return {std::nullopt, argument};
  }
  fail(ErrorKind::Invalid, "the model has no {} '{}'; it has {}", side, name,
       runtime::to_string(ports));
}

std::vector<Tensor> read_inputs(std::span<const std::string> arguments,
                                const runtime::Signature& signature) {
  InputMatcher matcher(signature.inputs);
  for (const std::string& argument : arguments) {
    const FileArgument file = split_file_argument(argument, signature.inputs, "input");
    io::about_file(file.path, [&] { matcher.add(file); });
  }
  std::vector<Tensor> inputs = matcher.finish();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const runtime::Port& port = signature.inputs[i];
    if (const auto notice = exported::convert_input(port, inputs[i]))
      print_message("note", *notice);
    if (port.is_written) inputs[i] = io::copy_of(inputs[i]);
  }
  bind_sizes(signature, inputs);
  return inputs;
}

}  // namespace firesteel::cli
