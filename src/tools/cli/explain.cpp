#include <filesystem>
#include <utility>

#include "formats/output_file.h"
#include "frontends/exported/exported_model.h"
#include "support/message.h"
#include "support/text.h"
#include "tools/cli/commands.h"
#include "tools/cli/open_model.h"
#include "tools/cli/run_probe.h"
#include "tools/cli/timed_call.h"
#include "tools/report/page.h"
#include "tools/report/summary.h"

namespace firesteel::cli {
namespace {

// The model's own stages, with those of the compiler in the place of "compiling".
std::vector<StageTime> list_stages(const exported::ExportedModel& exported,
                                   const CompiledGraph& compiled) {
  std::vector<StageTime> stages;
  for (const StageTime& time : exported.times()) {
    if (time.stage == "compiling") {
      stages.insert(stages.end(), compiled.times.begin(), compiled.times.end());
    } else {
      stages.push_back(time);
    }
  }
  return stages;
}

void check_destination(const Request& request) {
  std::error_code missing;
  if (std::filesystem::equivalent(request.html, request.model, missing)) {
    throw UsageError(text("--html {} would overwrite the model", request.html));
  }
  io::OutputFile::check(request.html);
}

}  // namespace

Report explain(const Request& request) {
  if (!request.html.empty()) check_destination(request);
  if (!request.inside.empty() && (request.html.empty() || request.options.device != "cpu")) {
    throw UsageError("--inside needs --html for its page, and shows only the CPU's schedules");
  }
  const auto opened = open_model(request);
  exported::ExportedModel& exported = *opened;
  const runtime::OperatorTable table = open_operators(request, exported);
  const ChosenInputs chosen = choose_inputs(request, exported.description());
  const int threads = runtime::thread_count(request.threads);
  const auto [model, compiled] = exported.detailed_model(threads);
  runtime::Context context(model, threads);
  runtime::CustomOperators operators(context.hooks(), table, "--operators");

  show_progress("timing");
  TimedCall call = make_timed_call(context, chosen);
  std::vector<report::Probe> probes;
  if (!request.inside.empty()) {
    probes.push_back(run_probe(exported, compiled, context, call, request.inside));
  }
  const auto time_steps = [&, steps = compiled.main.plan().steps.size()] {
    report::Run run{.step_seconds = std::vector<double>(steps),
                    .step_runs = std::vector<std::int64_t>(steps)};
    call.seconds([&, timer = runtime::step_timer(run.step_seconds)](std::size_t step) {
      timer(step);
      if (step < steps) ++run.step_runs[step];
    });
    run.parameters = context.parameters().empty() ? call.sizes().symbols : context.parameters();
    return std::vector{std::move(run)};
  };
  const report::Profile profile =
      report::profile({[&] { return call.seconds(); }, time_steps}, request.runs);

  report::Subject subject{.title = std::filesystem::path(request.model).filename(),
                          .threads = threads,
                          .compile_times = list_stages(exported, compiled),
                          .programs = {compiled},
                          .choices = request.inside,
                          .probes = std::move(probes)};
  if (!request.inside.empty() && chosen.given.empty()) {
    subject.notes.emplace_back(
        "the products' values come from generated inputs; give real ones with --input");
  }
  for (const Tensor& input : call.inputs()) {
    subject.inputs.push_back(io::concatenate(input.dtype(), input.shape()));
  }
  show_progress("measuring the machine");
  report::Limits limits = report::limits_for(subject);
  const report::Report made = report::make_report(std::move(subject), profile, std::move(limits));
  if (!request.html.empty()) {
    show_progress("writing the page");
    io::OutputFile file(request.html);
    file.write(report::render_page(made));
    file.commit();
  }
  return {report::summarize(made), report::to_json(made)};
}

}  // namespace firesteel::cli
