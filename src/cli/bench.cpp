#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <fstream>
#include <memory>
#include <random>

#include "base/number.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "deploy/runner.h"
#include "support/text.h"
#include "tensor_io/message.h"

namespace firesteel::cli {
namespace {

using io::Json;

constexpr double kMeasuredSeconds = 2;
constexpr std::size_t kFewestRuns = 5;
constexpr std::size_t kMostRuns = 100'000;

std::vector<std::int64_t> choose_symbols(std::span<const std::string> arguments,
                                         const ship::Signature& signature) {
  std::vector<std::int64_t> values;
  for (const ship::Symbol& symbol : signature.symbols) values.push_back(symbol.example);
  for (const std::string& argument : arguments) {
    std::size_t position = 0;
    while (position < values.size() && !argument.starts_with(text("s{}=", position))) ++position;
    if (position == values.size()) {
      throw UsageError(text("--size {}: the model has {} dynamic sizes, which inspect lists",
                            argument, values.size()));
    }
    const char* const end = argument.data() + argument.size();
    const auto [stop, problem] =
        std::from_chars(argument.data() + argument.find('=') + 1, end, values[position]);
    if (problem != std::errc{} || stop != end) {
      throw UsageError(text("--size {} must end in an integer", argument));
    }
    const ship::Symbol& symbol = signature.symbols[position];
    if (values[position] < symbol.minimum || values[position] > symbol.maximum) {
      fail(ErrorKind::Invalid, "--size {} is outside its range: it must be {}", argument,
           ship::describe_range(symbol.minimum, symbol.maximum));
    }
  }
  return values;
}

// Floats are normally distributed. Integers are 1, which is both a token and an open mask.
std::vector<Tensor> generate_inputs(const ship::Signature& signature,
                                    const std::vector<std::int64_t>& symbols,
                                    std::int64_t integer) {
  const ship::Sizes sizes{symbols, signature.formulas.evaluate(symbols)};
  std::mt19937 generator;
  std::normal_distribution<double> normal;
  std::vector<Tensor> inputs;
  for (const ship::Port& port : signature.inputs) {
    const Tensor& input = inputs.emplace_back(Tensor::empty(port.dtype, sizes.shape_of(port)));
    auto* element = static_cast<char*>(input.data());
    for (std::int64_t left = input.element_count(); left > 0; --left) {
      const Number number = is_float(port.dtype) ? Number(normal(generator)) : integer;
      store_number(element, port.dtype, convert(number, port.dtype));
      element += byte_size(port.dtype);
    }
  }
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const ship::Symbol& symbol = signature.symbols[i];
    if (symbol.axis == ship::Symbol::kValue)
      *inputs[symbol.input].data<std::int64_t>() = symbols[i];
  }
  return inputs;
}

// Unlike getrusage, this does not count the process that started us.
std::int64_t peak_memory_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  std::int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
}

class TimedCall {
 public:
  TimedCall(ship::Context& context, std::vector<Tensor> inputs)
      : context_(context),
        inputs_(std::move(inputs)),
        sizes_(bind_sizes(context.model().signature(), inputs_)) {
    for (const ship::Port& port : context.model().signature().outputs) {
      outputs_.push_back(Tensor::empty(port.dtype, sizes_.shape_of(port)));
    }
    first_seconds_ = seconds();
  }

  // State such as a position in a cache would run past its end if it were not set back.
  double seconds() {
    context_.reset();
    const auto start = std::chrono::steady_clock::now();
    context_.run(inputs_, sizes_, outputs_);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  double first_seconds() const { return first_seconds_; }
  const std::vector<Tensor>& inputs() const { return inputs_; }
  std::int64_t workspace_bytes() const { return context_.workspace_bytes(sizes_); }

 private:
  ship::Context& context_;
  std::vector<Tensor> inputs_;
  ship::Sizes sizes_;
  std::vector<Tensor> outputs_;
  double first_seconds_;
};

TimedCall call_on_generated(ship::Context& context, const std::vector<std::int64_t>& symbols) {
  for (std::int64_t integer = 1;; --integer) {
    try {
      return {context, generate_inputs(context.model().signature(), symbols, integer)};
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Runtime) throw;
      if (integer > 0) continue;
      fail(error.kind(), "the model refuses generated inputs; give real ones with --input: {}",
           error.what());
    }
  }
}

// In rising order.
std::vector<double> time_calls(TimedCall& call, std::size_t runs) {
  std::vector<double> seconds;
  for (double total = 0; runs > 0 ? seconds.size() < runs
                                  : seconds.size() < kFewestRuns ||
                                        (total < kMeasuredSeconds && seconds.size() < kMostRuns);) {
    total += seconds.emplace_back(call.seconds());
  }
  std::ranges::sort(seconds);
  return seconds;
}

}  // namespace

Report bench(const Request& request) {
  const auto exported = std::make_shared<deploy::ExportedModel>(request.model, show_progress);
  exported->graph();
  const ship::Signature& signature = exported->description().signature;
  const std::vector<std::int64_t> symbols = choose_symbols(request.sizes, signature);
  std::vector<Tensor> given;
  if (!request.inputs.empty()) given = read_inputs(request.inputs, signature);

  deploy::Runner runner(exported, request.threads);
  ship::Context& context = runner.context();
  show_progress("timing");
  TimedCall call = given.empty() ? call_on_generated(context, symbols) : TimedCall(context, given);
  const std::vector<double> seconds = time_calls(call, request.runs);

  std::map<std::string, double> stages;
  for (const auto& [stage, spent] : exported->times()) stages[stage] = spent;
  const double read_seconds = stages["opening"] + stages["reading"];
  const auto percentile = [&](double share) {
    const double rank = std::ceil(share * static_cast<double>(seconds.size()));
    return 1e3 * seconds[static_cast<std::size_t>(std::max(rank, 1.0)) - 1];
  };
  const std::int64_t peak_bytes = peak_memory_bytes();
  const std::int64_t packed_bytes = context.model().packed_bytes();

  Report report;
  for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
    report.lines += io::concatenate("input       ", signature.inputs[i].name, ": ",
                                    call.inputs()[i].dtype(), call.inputs()[i].shape(), "\n");
  }
  report.lines += text(
      "threads     {}\n"
      "load        read {:.3f} s, compile {:.3f} s{}, pack {:.3f} s\n"
      "first call  {:.3f} ms\n"
      "latency     min {:.3f}, p50 {:.3f}, p90 {:.3f}, p99 {:.3f}, max {:.3f} ms over {} calls\n"
      "memory      peak {}, packed weights {}, workspace {}\n",
      context.threads(), read_seconds, stages["compiling"],
      exported->from_cache() ? " (machine code from the cache)" : "", stages["packing"],
      1e3 * call.first_seconds(), percentile(0), percentile(0.5), percentile(0.9), percentile(0.99),
      percentile(1), seconds.size(), describe_bytes(peak_bytes), describe_bytes(packed_bytes),
      describe_bytes(call.workspace_bytes()));
  const Json::Object latency = {{"min", {percentile(0)}},
                                {"p50", {percentile(0.5)}},
                                {"p90", {percentile(0.9)}},
                                {"p99", {percentile(0.99)}},
                                {"max", {percentile(1)}}};
  report.json = {{"threads", {std::int64_t{context.threads()}}},
                 {"read_seconds", {read_seconds}},
                 {"compile_seconds", {stages["compiling"]}},
                 {"from_cache", {exported->from_cache()}},
                 {"pack_seconds", {stages["packing"]}},
                 {"first_call_ms", {1e3 * call.first_seconds()}},
                 {"runs", {std::ssize(seconds)}},
                 {"latency_ms", {latency}},
                 {"peak_bytes", {peak_bytes}},
                 {"packed_weight_bytes", {packed_bytes}},
                 {"workspace_bytes", {call.workspace_bytes()}}};
  return report;
}

}  // namespace firesteel::cli
