#include "backends/cuda/generate.h"

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/nest/nest.h"
#include "backends/cuda/nest/scatter.h"
#include "backends/cuda/nest/sort.h"
#include "backends/cuda/product/matrices.h"
#include "backends/cuda/product/product.h"
#include "support/text.h"

namespace firesteel::cuda {
namespace {

constexpr const char* kWrittenOut = "written_out";

template <typename Form>
bool has_form(const Problem& problem) {
  return std::holds_alternative<Form>(problem.kernel.form);
}

loop::Kernel as_nest(const Problem& problem) {
  return has_form<loop::Product>(problem) ? as_reduction(problem.kernel) : problem.kernel;
}

template <typename Typed>
std::vector<Schedule> described(const std::vector<Typed>& schedules) {
  std::vector<Schedule> all;
  for (const Typed& schedule : schedules) all.push_back(schedule.describe());
  return all;
}

// The best comes first.
std::vector<Schedule> attention_schedules(const Problem& problem) {
  std::vector<Schedule> all = described(flash_schedules(problem));
  all.insert(has_few_queries(problem) ? all.begin() : all.end(), {kWrittenOut});
  return all;
}

}  // namespace

Schedule choose_schedule(const Problem& problem) {
  if (has_form<loop::Routine>(problem) || has_form<loop::Control>(problem)) {
    fail(ErrorKind::Unsupported, "{} runs only on a CPU",
         problem.program.sources[problem.kernel.lineage.source]);
  }
  if (has_form<loop::Sort>(problem)) return choose_sort(problem);
  if (has_form<loop::Attention>(problem)) return attention_schedules(problem).front();
  if (has_form<loop::Product>(problem)) {
    if (const std::optional<TileSchedule> tiles = choose_tiles(problem)) return tiles->describe();
  } else if (std::optional<Schedule> scatter = choose_scatter(problem)) {
    return std::move(*scatter);
  }
  return choose_nest(problem.with(as_nest(problem))).describe();
}

std::vector<Schedule> neighbours(const Problem& problem, const Schedule& schedule) {
  if (schedule.strategy == "nest") {
    return described(neighbours(problem.with(as_nest(problem)), NestSchedule::from(schedule)));
  }
  if (schedule.strategy == "tiles")
    return described(neighbours(problem, TileSchedule::from(schedule)));
  if (schedule.strategy == "sort") {
    const int grids = setting(schedule, "grids");
    return {make_schedule("sort", {{"grids", grids < 3 ? grids + 1 : grids - 1}})};
  }
  if (!has_form<loop::Attention>(problem)) return {choose_nest(problem).describe()};
  std::vector<Schedule> others = attention_schedules(problem);
  std::erase(others, schedule);
  return others;
}

void emit(Step& step, const Problem& problem, const Schedule& schedule) {
  const std::string& strategy = schedule.strategy;
  if (strategy == "nest") {
    emit_nest(step, problem.with(as_nest(problem)), NestSchedule::from(schedule));
  } else if (strategy == "tiles") {
    emit_tiles(step, problem, TileSchedule::from(schedule));
  } else if (strategy == "flash") {
    emit_flash(step, problem, FlashSchedule::from(schedule));
  } else if (strategy == kWrittenOut) {
    for (const loop::Kernel& part : write_out_attention(step, problem.kernel)) {
      emit(step, problem.with(part), choose_schedule(problem.with(part)));
    }
  } else if (strategy == "atomic_sums") {
    emit_atomic_sums(step, problem);
  } else if (strategy == "last_wins") {
    emit_last_wins(step, problem);
  } else if (strategy == "sort") {
    emit_sort(step, problem, schedule);
  } else {
    fail(ErrorKind::Internal, "a GPU has no strategy '{}'", strategy);
  }
}

}  // namespace firesteel::cuda
