#include "tools/report/summary.h"

#include <algorithm>
#include <span>

#include "compiler/details.h"
#include "formats/json.h"
#include "runtime/plan/schedule.h"
#include "support/text.h"
#include "tools/report/units.h"

namespace firesteel::report {
namespace {

using Json = io::OrderedJson;

constexpr std::size_t kMostGroups = 8;
constexpr std::size_t kMostNotices = 5;
constexpr std::size_t kMostInputs = 4;

std::string line(std::string_view label, std::string content) {
  std::ranges::replace_if(
      content, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text("{:{}}{}\n", label, label.empty() ? 0 : 12, content);
}

std::string list_notices(std::span<const Notice> notices) {
  std::string lines;
  for (const auto& [what, source] : notices.first(std::min(notices.size(), kMostNotices))) {
    lines += line(" ", text("  {}{}{}", source, source.empty() ? "" : ": ", what));
  }
  if (notices.size() > kMostNotices) {
    lines += line(" ", text("  and {} more", notices.size() - kMostNotices));
  }
  return lines;
}

std::string list_groups(const Report& report) {
  const auto row = [](const auto&... cells) {
    return line("", text("{:>9} {:>5} {:>5} {:>8} {:>6} {:>5} {:7}  {}", cells...));
  };
  std::string lines =
      row("time", "share", "runs", "GFLOP/s", "GB/s", "limit", "", "kernel and source");
  const auto add = [&](const Usage& usage, const std::string& name) {
    lines += row(describe_seconds(usage.seconds),
                 describe_share(share(usage.seconds, report.total.seconds)), usage.runs,
                 describe_number(usage.gigaflops()), describe_number(usage.gigabytes_per_second()),
                 describe_share(usage.share_of_limit()), name_of(usage.bound()), name);
  };
  const auto add_remark = [&](const std::string& remark) {
    lines += row("", "", "", "", "", "", "", "  " + remark);
  };
  Usage rest;
  for (const Group& group : report.groups) {
    if (group.usage.runs == 0) continue;
    if (&group - report.groups.data() >= std::ptrdiff_t{kMostGroups}) {
      rest += group.usage;
      continue;
    }
    const Kernel& first = report.kernels[group.kernels[0]];
    add(group.usage, first.name);
    const std::string more =
        group.kernels.size() > 1 ? text(", and {} more", group.kernels.size() - 1) : "";
    if (!first.source.empty()) add_remark(first.source + more);
    if (first.is_generated) add_remark(first.schedule);
  }
  if (rest.runs > 0) add(rest, "the rest");
  return lines;
}

template <typename Item, typename Convert>
Json array_of(const std::vector<Item>& items, Convert convert) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(convert(item));
  return array;
}

Json notice_to_json(const Notice& notice) {
  return {{"what", notice.what}, {"source", notice.source}};
}

Json operator_to_json(const Operator& given) {
  return {{"name", given.name}, {"source", given.source}};
}

Json stop_to_json(const Stop& stop) {
  return {{"reader", stop.reader < 0 ? Json() : Json(stop.reader)}, {"reason", stop.reason}};
}

Json kernel_to_json(const Kernel& kernel) {
  const Usage& usage = kernel.usage;
  return {{"name", kernel.name},
          {"source", kernel.source},
          {"operators", array_of(kernel.operators, operator_to_json)},
          {"stops", array_of(kernel.stops, stop_to_json)},
          {"schedule", kernel.schedule},
          {"runs", usage.runs},
          {"seconds", usage.seconds},
          {"flops", usage.flops},
          {"bytes", usage.bytes},
          {"share_of_limit", usage.share_of_limit()},
          {"bound", name_of(usage.bound())},
          {"is_vectorised", kernel.is_vectorised},
          {"tasks", kernel.tasks},
          {"most_threads", runtime::most_threads(kernel.tasks, kernel.work)},
          {"work", kernel.work}};
}

}  // namespace

std::string describe_setting(const Report& report) {
  const Subject& subject = report.subject;
  std::vector<std::string> inputs = subject.inputs;
  if (inputs.size() > kMostInputs) {
    inputs.resize(kMostInputs);
    inputs.back() = text("{} more", subject.inputs.size() - kMostInputs + 1);
  }
  const std::shared_ptr<const Backend> backend =
      subject.programs.empty() ? host_backend() : subject.programs[0].details->backend;
  return text("{} on {}, compiled for {}",
              inputs.empty() ? "no inputs" : join(inputs, std::identity{}),
              describe_count(subject.threads, "thread"), backend->description());
}

std::vector<StageTime> main_stages(const Report& report) {
  constexpr double kLeastShare = 0.02;
  std::vector<StageTime> stages;
  StageTime rest{"the rest", 0};
  for (const StageTime& time : report.subject.compile_times) {
    if (time.seconds >= kLeastShare * report.compile_seconds()) {
      stages.push_back(time);
    } else {
      rest.seconds += time.seconds;
    }
  }
  std::ranges::stable_sort(stages, std::greater{}, &StageTime::seconds);
  if (rest.seconds > 0) stages.push_back(rest);
  return stages;
}

std::string summarize(const Report& report) {
  const Subject& subject = report.subject;
  const auto stage = [](const StageTime& time) {
    return text("{} {}", time.stage, describe_seconds(time.seconds));
  };
  std::string all = line("", text("{}: {}", subject.title, describe_setting(report)));
  all += line("graphs", text("{}, with {}; {}", subject.graph_count,
                             describe_count(std::ssize(subject.breaks), "graph break"),
                             describe_count(report.native_calls, "native call")));
  all += list_notices(subject.breaks);
  all += line("fallbacks",
              subject.fallbacks.empty() ? "none" : std::to_string(subject.fallbacks.size()));
  all += list_notices(subject.fallbacks);
  all += line("kernels",
              text("{} in, {} out, {} distinct", describe_count(report.operator_count, "operator"),
                   describe_count(report.kernel_count(), "kernel"), report.distinct_count()));
  all += line("vectorised", text("{} of them, with {} of their time",
                                 std::ranges::count_if(report.kernels, &Kernel::is_vectorised),
                                 describe_share(report.vectorised_share())));
  for (std::size_t i = 0; i < std::min(report.course.size(), kMostNotices); ++i) {
    all += line(i == 0 ? "control" : " ", report.course[i]);
  }
  if (report.course.size() > kMostNotices) {
    all += line(" ", text("and {} more", report.course.size() - kMostNotices));
  }
  all += line("arena", describe_bytes(report.arena_bytes));
  all += line("compile", text("{}: {}", describe_seconds(report.compile_seconds()),
                              join(main_stages(report), stage)));
  all += line("call", text("{}, the median of {}; the kernels add up to {} ({})",
                           describe_seconds(report.call_seconds), report.rounds,
                           describe_seconds(report.total.seconds),
                           describe_share(share(report.total.seconds, report.call_seconds))));
  all += line("machine",
              text("{} GFLOP/s, and {} GB/s from memory; the kernels reach {} of that limit",
                   describe_number(report.limits.flops_per_second / 1e9),
                   describe_number(report.limits.memory_bandwidth() / 1e9),
                   describe_share(report.total.share_of_limit())));
  for (const std::string& note : subject.notes) all += line("note", note);
  return report.groups.empty() ? all : all + "\n" + list_groups(report);
}

std::string to_json(const Report& report) {
  const Subject& subject = report.subject;
  Json stages = Json::object();
  for (const auto& [stage, seconds] : subject.compile_times) stages[stage] = seconds;
  return io::dump(Json{{"threads", subject.threads},
                       {"graphs", subject.graph_count},
                       {"graph_breaks", array_of(subject.breaks, notice_to_json)},
                       {"fallbacks", array_of(subject.fallbacks, notice_to_json)},
                       {"operators", report.operator_count},
                       {"vectorised_share", report.vectorised_share()},
                       {"arena_bytes", report.arena_bytes},
                       {"stage_seconds", stages},
                       {"call_seconds", report.call_seconds},
                       {"kernel_seconds", report.total.seconds},
                       {"peak_flops_per_second", report.limits.flops_per_second},
                       {"memory_bytes_per_second", report.limits.memory_bandwidth()},
                       {"kernels", array_of(report.kernels, kernel_to_json)}});
}

}  // namespace firesteel::report
