// Insertions, scatters and updates of inputs. Each changes memory in place when nothing needs the
// old contents any more.
#include <algorithm>
#include <utility>

#include "passes/layout/planner.h"

namespace firesteel::loop {
namespace {

// Whether writing `value` to `target` could change what is still to be read for it.
bool reads_other_elements(const TermRef& value, const Shape& index, const Placement& target) {
  const Size own = target.offset_at(index);
  return std::ranges::any_of(loads_in(value), [&](const TermRef& load) {
    return load->id == target.buffer && (!load->is_direct_load() || load->offset() != own);
  });
}

}  // namespace

// The memory that node `id` may change: its first operand's, or a copy of it.
Placement LayoutPlanner::take_over_base(NodeId id) {
  const NodeId base = node(id).operands[0];
  const auto& placement = values_.placement_of(base);
  const bool owns_memory = storage_.stored[base] || node(base).primitive == Primitive::Input;
  if (placement && owns_memory && storage_.last_read[base] <= id) {
    const Buffer& buffer = plan_.buffers[placement->buffer];
    // An input that is going to be replaced anyway may hold anything until then.
    const bool is_replaced = buffer.kind == Buffer::Kind::Input &&
                             std::ranges::count(graph_.updates, buffer.index, &Update::input) != 0;
    if (buffer.kind == Buffer::Kind::Temporary || is_replaced) return *placement;
  }
  return copy(base);
}

void LayoutPlanner::place_insertion(NodeId id) {
  const Node& own = node(id);
  const Placement whole = take_over_base(id);
  const auto& [starts, steps] = own.get<RegionAttributes>();
  Placement region{whole.buffer, whole.strides, whole.offset_at(starts)};
  for (std::size_t axis = 0; axis < region.strides.size(); ++axis) {
    region.strides[axis] = region.strides[axis] * steps[axis];
  }
  const NodeId part = own.operands[1];
  const auto [index, value] = probe(part);
  if (reads_other_elements(value, index, region)) bind(part, copy(part));
  plan_.steps.emplace_back(LayoutPlan::Copy{
      .node = part, .target = region, .coverage = Coverage::Overwrite, .part_of = id});
  bind(id, whole);
}

void LayoutPlanner::place_scatter(NodeId id) {
  const Placement whole = take_over_base(id);
  const auto reads_base = [&](const TermRef& load) { return load->id == whole.buffer; };
  for (const NodeId operand : std::span(node(id).operands).subspan(1)) {
    if (std::ranges::any_of(loads_in(probe(operand).term), reads_base))
      bind(operand, copy(operand));
  }
  compute({id, {whole}});
}

// Inputs are the first buffers, so an input's position is also its buffer's.
void LayoutPlanner::place_updates() {
  std::vector<bool> overwritten(graph_.inputs.size());
  std::vector<LayoutPlan::Copy> writes;
  for (const Update& update : graph_.updates) {
    const Placement target{update.input, graph_.inputs[update.input].strides, 0};
    const auto [index, value] = probe(update.node);
    if (value->is_direct_load() && value->id == target.buffer &&
        value->offset() == target.offset_at(index)) {
      continue;
    }
    const bool reads_stale = std::ranges::any_of(loads_in(value), [&](const TermRef& load) {
      return load->id < std::ssize(overwritten) && overwritten[load->id];
    });
    writes.push_back({update.node, target, Coverage::Overwrite});
    // Such copies are all made before the first input changes.
    if (reads_stale || reads_other_elements(value, index, target)) {
      writes.back().source = copy(update.node);
    }
    overwritten[update.input] = true;
  }
  plan_.steps.insert(plan_.steps.end(), writes.begin(), writes.end());
}

}  // namespace firesteel::loop
