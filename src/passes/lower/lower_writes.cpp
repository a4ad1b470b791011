// Insertions, scatters and updates of inputs. Each changes memory in place when nothing needs the
// old contents any more.
#include <algorithm>
#include <utility>

#include "passes/lower/lowering.h"

namespace firesteel::loop {

// The memory that node `id` may change: its first operand's, or a copy of it.
Placement Lowering::take_over_base(NodeId id) {
  const NodeId base = node(id).operands[0];
  const auto& placement = placements_[base];
  const bool owns_memory = storage_.stored[base] || node(base).primitive == Primitive::Input;
  if (placement && owns_memory && storage_.last_read[base] <= id) {
    const Buffer& buffer = program_.buffers[placement->buffer];
    // An input that is going to be replaced anyway may hold anything until then.
    const bool is_replaced = buffer.kind == Buffer::Kind::Input &&
                             std::ranges::count(graph_.updates, buffer.index, &Update::input) != 0;
    if (buffer.kind == Buffer::Kind::Temporary || is_replaced) return *placement;
  }
  return copy(base);
}

// Whether writing node `id` to `placement` could change what is still to be read for it.
bool Lowering::reads_other_elements(NodeId id, const Placement& placement) {
  Kernel probe;
  const Shape index = new_index(probe, node(id).type.shape);
  const Size own = placement.offset_at(index);
  return std::ranges::any_of(loads_in(read(id, index)), [&](const TermRef& load) {
    return load->id == placement.buffer && (!load->is_direct_load() || load->offset() != own);
  });
}

void Lowering::store_insertion(NodeId id) {
  const Node& own = node(id);
  const Placement whole = take_over_base(id);
  const auto& [starts, steps] = own.get<RegionAttributes>();
  Placement region{whole.buffer, whole.strides, whole.offset_at(starts)};
  for (std::size_t axis = 0; axis < region.strides.size(); ++axis) {
    region.strides[axis] = region.strides[axis] * steps[axis];
  }
  const NodeId part = own.operands[1];
  if (reads_other_elements(part, region)) placements_[part] = copy(part);
  write(part, id, region, Coverage::Overwrite);
  placements_[id] = whole;
}

void Lowering::store_scatter(NodeId id) {
  const Node& own = node(id);
  const Placement whole = take_over_base(id);
  Kernel kernel = new_kernel(id);
  const Shape index = new_index(kernel, node(own.operands[1]).type.shape);
  std::vector<TermRef> positions;
  for (std::size_t i = 1; i < own.operands.size(); ++i) {
    const NodeId operand = own.operands[i];
    const TermRef term = read(operand, index);
    if (std::ranges::any_of(loads_in(term), [&](auto& load) { return load->id == whole.buffer; })) {
      placements_[operand] = copy(operand);
    }
    if (i > 1) positions.push_back(term);
  }
  Memo memo;
  const TermRef place = indexed(own, whole, 2, index, memo);

  // Iterations that differ in a counter which is itself an index never meet.
  Axes independent;
  Axes ordered;
  for (int axis = 0; axis < std::ssize(index); ++axis) {
    const auto is_counter = [&](const TermRef& term) { return as_size(*term) == index[axis]; };
    (std::ranges::any_of(positions, is_counter) ? independent : ordered).push_back(axis);
  }
  kernel.loops = loops_over(index, independent);
  const Store store{place, read(own.operands[1], index, memo), Store::Mode::Update,
                    own.get<ScatterAttributes>().combiner};
  kernel.passes = {{loops_over(index, ordered), {store}}};
  fuser_.add(std::move(kernel), Coverage::Overwrite);
  placements_[id] = whole;
}

// Inputs are the first buffers, so an input's position is also its buffer's.
void Lowering::write_updates() {
  std::vector<bool> overwritten(graph_.inputs.size());
  std::vector<std::pair<Kernel, Shape>> writes;
  for (const Update& update : graph_.updates) {
    const Placement target{update.input, graph_.inputs[update.input].strides, 0};
    Kernel kernel = new_kernel(update.node);
    Shape index = new_index(kernel, node(update.node).type.shape);
    const TermRef place = element(target, index);
    TermRef value = read(update.node, index);
    if (value->is_direct_load() && value->id == place->id && value->offset() == place->offset()) {
      continue;
    }
    const bool reads_stale = std::ranges::any_of(loads_in(value), [&](const TermRef& load) {
      return load->id < std::ssize(overwritten) && overwritten[load->id];
    });
    // Such copies are all made before the first input changes.
    if (reads_stale || reads_other_elements(update.node, target)) {
      value = element(copy(update.node), index);
    }
    overwritten[update.input] = true;
    kernel.passes = {{{}, {{place, value}}}};
    writes.emplace_back(std::move(kernel), std::move(index));
  }
  for (auto& [kernel, index] : writes) {
    const Store store = kernel.passes[0].stores[0];
    add_map(std::move(kernel), index, store, Coverage::Overwrite);
  }
}

}  // namespace firesteel::loop
