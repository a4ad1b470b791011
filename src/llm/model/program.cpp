#include "llm/model/program.h"

#include <algorithm>

#include "llm/model/lower_attention.h"
#include "support/message.h"
#include "support/stack.h"

namespace firesteel::llm {
namespace {

void check_signature(const runtime::Signature& signature) {
  for (const runtime::Weight& weight : signature.weights) {
    if (weight.is_written) io::refuse("the model keeps state of its own in '", weight.name, "'");
  }
  if (signature.has_seed) io::refuse("the model draws random numbers");
  const auto is_list = [](const runtime::Port& port) {
    return port.dtype == DType::Int64 && port.shape.size() == 1 && !port.is_written;
  };
  const std::vector<runtime::Port>& outputs = signature.outputs;
  if (signature.inputs.empty() || !std::ranges::all_of(signature.inputs, is_list) ||
      outputs.size() != 1 || outputs[0].dtype != DType::Float32 || outputs[0].shape.size() != 2 ||
      outputs[0].shape[1].minimum != outputs[0].shape[1].maximum) {
    io::refuse("the program takes ", to_string(signature.inputs), " and gives ", to_string(outputs),
               ", unlike any that `firesteel-llm export` writes");
  }
}

}  // namespace

ModelProgram read_program(const pt2::Archive& archive) {
  ModelProgram program;
  with_large_stack([&] {
    auto [description, graph] = pt2::import_program(archive);
    pt2::require_no_lacks(description.lacks);
    check_signature(description.signature);
    program = {std::move(description), std::move(graph)};
    program.layers = lower_attention(program.graph);
  });
  return program;
}

Options options_for(const std::string& quantize, int threads) {
  Options options = with_environment(
      read_options(quantize.empty() ? NamedOptions{} : NamedOptions{{"quantize", quantize}}));
  options.compile_threads = threads;
  return options;
}

}  // namespace firesteel::llm
