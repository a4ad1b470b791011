#include "tools/cli/timed_call.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <functional>
#include <random>
#include <utility>

#include "support/number.h"
#include "support/text.h"
#include "tools/cli/console.h"
#include "tools/cli/inputs.h"

namespace firesteel::cli {
namespace {

// Such as s0, and x.1 for axis 1 of the input x.
std::vector<std::string> names_of_symbol(const runtime::Signature& signature,
                                         std::size_t position) {
  std::vector<std::string> names = {text("s{}", position)};
  const runtime::Symbol& symbol = signature.symbols[position];
  if (symbol.axis == runtime::Symbol::kValue) names.push_back(signature.inputs[symbol.input].name);
  for (const runtime::Port& port : signature.inputs) {
    for (std::size_t axis = 0; axis < port.shape.size(); ++axis) {
      if (port.shape[axis].text == names[0]) names.push_back(text("{}.{}", port.name, axis));
    }
  }
  return names;
}

std::size_t find_symbol(const runtime::Signature& signature, const std::string& argument) {
  const std::string name = argument.substr(0, argument.find('='));
  if (name.empty() || name == argument)
    throw UsageError(text("--size {} must be NAME=N", argument));
  std::vector<std::string> choices;
  for (std::size_t position = 0; position < signature.symbols.size(); ++position) {
    const std::vector<std::string> names = names_of_symbol(signature, position);
    if (std::ranges::count(names, name) > 0) return position;
    choices.push_back(join(names, std::identity(), " or "));
  }
  if (choices.empty()) throw UsageError(text("--size {}: the model has no dynamic size", argument));
  // PyTorch saves no Dim's name, but the only dynamic size is the only one that it can mean.
  const bool is_ours = name.find('.') != std::string::npos ||
                       (name.size() > 1 && name[0] == 's' &&
                        name.find_first_not_of("0123456789", 1) == std::string::npos);
  if (choices.size() == 1 && !is_ours) return 0;
  throw UsageError(text("--size {}: {}the model's dynamic sizes are {}", argument,
                        is_ours ? "" : "torch.export.save does not keep the names of Dims, and ",
                        join(choices, std::identity(), "; ")));
}

std::vector<std::int64_t> choose_symbols(std::span<const std::string> arguments,
                                         const runtime::Signature& signature) {
  std::vector<std::int64_t> values;
  for (const runtime::Symbol& symbol : signature.symbols) values.push_back(symbol.example);
  for (const std::string& argument : arguments) {
    const std::size_t position = find_symbol(signature, argument);
    const char* const end = argument.data() + argument.size();
    const auto [stop, problem] =
        std::from_chars(argument.data() + argument.find('=') + 1, end, values[position]);
    if (problem != std::errc{} || stop != end) {
      throw UsageError(text("--size {} must end in an integer", argument));
    }
    const runtime::Symbol& symbol = signature.symbols[position];
    if (values[position] < symbol.minimum || values[position] > symbol.maximum) {
      fail(ErrorKind::Invalid, "--size {} is outside its range: it must be {}", argument,
           runtime::describe_range(symbol.minimum, symbol.maximum));
    }
  }
  return values;
}

// Floats are normally distributed. Integers are 1, which is both a token and an open mask.
std::vector<Tensor> generate_inputs(const runtime::Signature& signature,
                                    const std::vector<std::int64_t>& symbols,
                                    std::int64_t integer) {
  const runtime::Sizes sizes{symbols, signature.formulas.evaluate(symbols)};
  std::mt19937 generator;
  std::normal_distribution<double> normal;
  std::vector<Tensor> inputs;
  for (const runtime::Port& port : signature.inputs) {
    const Tensor& input = inputs.emplace_back(Tensor::empty(port.dtype, sizes.shape_of(port)));
    auto* element = static_cast<char*>(input.data());
    const DType part = part_type(port.dtype);
    for (std::int64_t left = input.byte_count() / byte_size(part); left > 0; --left) {
      const Number number = is_float(part) ? Number(normal(generator)) : integer;
      store_number(element, part, convert(number, part));
      element += byte_size(part);
    }
  }
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const runtime::Symbol& symbol = signature.symbols[i];
    if (symbol.axis == runtime::Symbol::kValue)
      *inputs[symbol.input].data<std::int64_t>() = symbols[i];
  }
  return inputs;
}

// A loop of a fixed count does not.
bool follows_data(const runtime::Plan& plan) {
  return std::ranges::any_of(plan.steps, [&](const runtime::Step& step) {
    return step.control >= 0 && !step.buffers.empty() &&
           plan.controls[step.control].action != runtime::Control::Action::CallOut;
  });
}

}  // namespace

ChosenInputs choose_inputs(const Request& request, const pt2::Description& description) {
  ChosenInputs chosen{.symbols = choose_symbols(request.sizes, description.signature)};
  if (!request.inputs.empty()) chosen.given = read_inputs(request.inputs, description);
  return chosen;
}

TimedCall::TimedCall(runtime::Context& context, std::vector<Tensor> inputs)
    : context_(context),
      inputs_(std::move(inputs)),
      sizes_(bind_sizes(context.model().signature(), inputs_)),
      outputs_(context.make_outputs(sizes_)),
      first_seconds_(seconds()) {}

// State such as a position in a cache would run past its end if it were not set back.
double TimedCall::seconds(const runtime::StepListener& listener) {
  context_.reset();
  const auto start = std::chrono::steady_clock::now();
  context_.run(inputs_, sizes_, outputs_, nullptr, listener);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

TimedCall make_timed_call(runtime::Context& context, const ChosenInputs& chosen) {
  if (!chosen.given.empty()) return {context, chosen.given};
  if (follows_data(context.model().program().plan())) {
    print_message("note",
                  "the model's work depends on its data, and these inputs are generated; give real "
                  "ones with --input");
  }
  for (std::int64_t integer = 1;; --integer) {
    try {
      return {context, generate_inputs(context.model().signature(), chosen.symbols, integer)};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Runtime) throw;
      if (integer > 0) continue;
      fail(error.kind(), "the model refuses generated inputs; give real ones with --input: {}",
           error.what());
    }
  }
}

}  // namespace firesteel::cli
