#include <algorithm>
#include <cmath>
#include <fstream>
#include <memory>

#include "formats/json.h"
#include "frontends/exported/runner.h"
#include "support/message.h"
#include "support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/open_model.h"
#include "tools/cli/timed_call.h"

namespace firesteel::cli {
namespace {

using Json = io::OrderedJson;

constexpr double kMeasuredSeconds = 2;
constexpr std::size_t kFewestRuns = 5;
constexpr std::size_t kMostRuns = 100'000;

// Unlike getrusage, this does not count the process that started us.
std::int64_t peak_memory_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  std::int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes << 10;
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
  const auto exported = open_model(request);
  const runtime::OperatorTable operators = open_operators(request, *exported);
  const runtime::Signature& signature = exported->description().signature;
  const ChosenInputs chosen = choose_inputs(request, exported->description());

  exported::Runner runner(exported, request.threads, operators);
  runtime::Context& context = runner.context();
  show_progress("timing");
  TimedCall call = make_timed_call(context, chosen);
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
  const std::int64_t workspace_bytes = context.workspace_bytes(call.sizes());

  Report report;
  for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
    report.lines += io::concatenate("input       ", signature.inputs[i].name, ": ",
                                    call.inputs()[i].dtype(), call.inputs()[i].shape(), "\n");
  }
  Json shapes = Json::array();
  for (std::size_t i = 0; i < signature.outputs.size(); ++i) {
    const Tensor& output = call.outputs()[i];
    shapes.push_back(output.shape());
    if (!context.model().is_sized_by_run(i)) continue;
    report.lines += io::concatenate("output      ", signature.outputs[i].name, ": ", output.dtype(),
                                    output.shape(), "\n");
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
      describe_bytes(workspace_bytes));
  const Json latency = {{"min", percentile(0)},
                        {"p50", percentile(0.5)},
                        {"p90", percentile(0.9)},
                        {"p99", percentile(0.99)},
                        {"max", percentile(1)}};
  report.json = io::dump(Json{{"threads", context.threads()},
                              {"read_seconds", read_seconds},
                              {"compile_seconds", stages["compiling"]},
                              {"from_cache", exported->from_cache()},
                              {"pack_seconds", stages["packing"]},
                              {"first_call_ms", 1e3 * call.first_seconds()},
                              {"runs", std::ssize(seconds)},
                              {"latency_ms", latency},
                              {"peak_bytes", peak_bytes},
                              {"packed_weight_bytes", packed_bytes},
                              {"workspace_bytes", workspace_bytes},
                              {"output_shapes", shapes}});
  return report;
}

}  // namespace firesteel::cli
