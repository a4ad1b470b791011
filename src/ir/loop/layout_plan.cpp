#include "ir/loop/layout_plan.h"

#include "ir/loop/print.h"
#include "support/text.h"

namespace firesteel::loop {
namespace {

struct StepPrinter {
  std::string place(const std::optional<Placement>& placement) const {
    if (!placement) return "_";
    return text("{}{}{}", name_of_buffer(plan.buffers, placement->buffer),
                firesteel::to_string(placement->strides),
                placement->offset == 0 ? "" : " + " + firesteel::to_string(placement->offset));
  }

  std::string operator()(const LayoutPlan::Bind& bind) const {
    return text("bind %{} to {}\n", bind.node, place(bind.placement));
  }
  std::string operator()(const LayoutPlan::Compute& compute) const {
    const auto show = [&](const auto& placement) { return place(placement); };
    return text("compute %{} into {}{}{}\n", compute.node, join(compute.results, show),
                compute.operands.empty() ? "" : " from ", join(compute.operands, show));
  }
  std::string operator()(const LayoutPlan::Copy& copy) const {
    return text("copy %{} to {}{}\n", copy.node, place(copy.target),
                copy.source ? " from " + place(copy.source) : "");
  }
  std::string operator()(const LayoutPlan::Check& check) const {
    return text("check %{}\n", check.node);
  }

  const LayoutPlan& plan;
};

}  // namespace

bool is_depthwise(const Graph& graph, const Node& convolution) {
  return convolution.get<ConvolutionAttributes>().groups > 1 &&
         graph.nodes[convolution.operands[1]].type.shape[1] == 1;
}

std::string to_string(const LayoutPlan& plan) {
  const StepPrinter printer{plan};
  std::string all;
  for (const LayoutPlan::Step& step : plan.steps) all += std::visit(printer, step);
  for (const auto& [key, table] : plan.tables) {
    all += text("%{} gathers from {}\n", key.first, printer.place(table));
  }
  return all;
}

}  // namespace firesteel::loop
