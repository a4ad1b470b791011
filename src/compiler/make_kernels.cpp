#include "compiler/make_kernels.h"

#include <utility>

#include "ir/graph/print.h"
#include "ir/loop/lineage.h"
#include "ir/loop/print.h"
#include "passes/fuse/contract.h"
#include "passes/fuse/fuse.h"
#include "passes/fuse/move_origins.h"
#include "passes/fuse/reshape_loops.h"
#include "passes/group/chain_kernels.h"
#include "passes/group/run_side_by_side.h"
#include "passes/layout/choose_layouts.h"
#include "passes/lower/lower.h"
#include "passes/lower/splice_subgraphs.h"
#include "support/log.h"

namespace firesteel {
namespace {

loop::Program kernels_of(const Graph& graph, const CostModel& costs) {
  const loop::LayoutPlan layouts = loop::choose_layouts(graph, costs);
  if (logging("layouts")) write_log(to_string(layouts));

  loop::Program program = loop::lower(graph, layouts, costs);
  if (logging("unfused")) write_log(to_string(program));

  program = loop::fuse(std::move(program), costs);
  program = loop::contract_buffers(std::move(program));
  program = loop::reshape_loops(std::move(program));
  program = loop::move_origins(std::move(program), costs.alignment_of_origins());
  return loop::splice_subgraphs(std::move(program),
                                [&](const Graph& inner) { return kernels_of(inner, costs); });
}

}  // namespace

loop::Program make_kernels(const Graph& graph, const CostModel& costs) {
  if (logging("graph")) write_log(to_string(graph));
  loop::Program program = graph.found_count == 0 ? kernels_of(graph, costs)
                                                 : kernels_of(number_found_sizes(graph), costs);
  if (logging("fusion")) write_log(describe_fusion(program));
  if (logging("loops")) write_log(to_string(program));
  return program;
}

loop::Program group_kernels(loop::Program program, const CostModel& costs) {
  program = loop::chain_kernels(std::move(program), costs);
  program = loop::run_side_by_side(std::move(program), costs);
  if (logging("groups")) write_log(to_string(program));
  return program;
}

}  // namespace firesteel
