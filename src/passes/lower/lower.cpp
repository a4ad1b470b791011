#include "passes/lower/lower.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/graph/ops.h"
#include "ir/loop/lineage.h"
#include "passes/fuse/contract.h"
#include "passes/fuse/move_origins.h"
#include "passes/fuse/reshape_loops.h"
#include "passes/lower/lowering.h"

namespace firesteel::loop {
namespace {

// The number of elements, if these strides leave no gaps between them. Else 0.
Size dense_elements(const Shape& shape, const Shape& strides) {
  Axes order = row_major(static_cast<int>(shape.size()));
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  std::ranges::stable_sort(order, {}, [&](int axis) { return strides[axis].hint(); });
  Size covered = 1;
  for (const int axis : order) {
    if (strides[axis] != covered) return 0;
    covered = covered * shape[axis];
  }
  return covered;
}

}  // namespace

Lowering::Lowering(const Graph& graph)
    : graph_(graph), storage_(choose_storage(graph)), placements_(graph.nodes.size()) {
  program_.parameter_count = graph.parameter_count;
  program_.sources = graph.sources;
  for (const Input& input : graph.inputs) {
    const Type& type = node(input.node).type;
    const int position = static_cast<int>(program_.buffers.size());
    program_.buffers.push_back(
        {Buffer::Kind::Input, type.dtype, dense_elements(type.shape, input.strides), position});
    placements_[input.node] = {position, input.strides, 0};
  }
}

Program Lowering::run() && {
  std::vector<std::vector<int>> outputs_of(graph_.nodes.size());
  for (int i = 0; i < std::ssize(graph_.outputs); ++i)
    outputs_of[graph_.outputs[i].node].push_back(i);
  std::vector<bool> checked(graph_.nodes.size());
  for (const NodeId id : graph_.checks) checked[id] = true;

  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    if (storage_.last_read[id] < 0) continue;
    if (storage_.stored[id] || node(id).primitive == Primitive::Literal) store(id);
    if (checked[id] && node(id).primitive != Primitive::Input) evaluate_for_faults(id);
    for (const int position : outputs_of[id]) write_output(position);
  }
  write_updates();
  return std::move(program_);
}

std::vector<Shape> Lowering::natural_output_strides() && {
  for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
    if (storage_.last_read[id] < 0) continue;
    if (storage_.stored[id] || node(id).primitive == Primitive::Literal) store(id);
  }
  std::vector<Shape> strides;
  for (const Output& output : graph_.outputs) {
    const Shape& shape = node(output.node).type.shape;
    Kernel probe;
    const Shape index = new_index(probe, shape);
    strides.push_back(strides_in_order(shape, natural_order(read(output.node, index), index)));
  }
  return strides;
}

// Its lineage is the node and all that is inlined into it.
Kernel Lowering::new_kernel(NodeId id) const {
  std::set<int> operators;
  std::set<int> views;
  for (std::set<NodeId, std::greater<>> pending = {id}; !pending.empty();) {
    const NodeId next = pending.extract(pending.begin()).value();
    const Node& own = node(next);
    const Family family = facts(own.primitive).family;
    if (own.source != 0 && (family != Family::Source || (next == id && !placements_[id]))) {
      (family == Family::View || placements_[next] ? views : operators).insert(own.source);
    }
    if (placements_[next]) continue;
    for (const NodeId operand : own.operands) {
      if (!placements_[operand]) pending.insert(operand);
    }
  }
  return {.lineage = {
              node(id).source, {operators.begin(), operators.end()}, {views.begin(), views.end()}}};
}

Placement Lowering::allocate(const Type& type, const Axes& order) {
  program_.buffers.push_back({Buffer::Kind::Temporary, type.dtype, product(type.shape)});
  return {static_cast<int>(program_.buffers.size()) - 1, strides_in_order(type.shape, order), 0};
}

void Lowering::store(NodeId id) {
  const Node& own = node(id);
  switch (own.primitive) {
    case Primitive::Literal:
      placements_[id] = allocate(own.type, row_major(own.type.rank()));
      program_.buffers.back().kind = Buffer::Kind::Literal;
      program_.buffers.back().data = own.get<LiteralAttributes>().data;
      break;
    case Primitive::Result:
      placements_[id] = results_.at(own.operands[0])[own.get<ResultAttributes>().position];
      break;
    case Primitive::Concatenate: store_concatenation(id); break;
    case Primitive::Scatter: store_scatter(id); break;
    case Primitive::Reduce: store_reduction(id); break;
    case Primitive::EstimatedSum: store_estimated_sum(id); break;
    case Primitive::Scan: store_scan(id); break;
    case Primitive::ArgSort: store_sort(id); break;
    case Primitive::MatMul: store_matmul(id); break;
    case Primitive::Convolution: store_convolution(id); break;
    case Primitive::Attention:
    case Primitive::AttentionGradient: store_attention(id); break;
    default:
      if (own.primitive == Primitive::Insert && !is_padding(graph_, own)) {
        store_insertion(id);
      } else {
        placements_[id] = is_materialized(own) ? copy(id, row_major(own.type.rank())) : copy(id);
        program_.buffers[placements_[id]->buffer].why_stored = storage_.reasons[id];
      }
  }
}

void Lowering::add_map(Kernel kernel, const Shape& index, Store store, Coverage coverage) {
  kernel.loops = loops_over(index, natural_order(store.place ? store.place : store.value, index));
  kernel.passes = {{{}, {std::move(store)}}};
  fuser_.add(std::move(kernel), coverage);
}

Placement Lowering::copy(NodeId id, const std::optional<Axes>& order) {
  Kernel kernel = new_kernel(id);
  const Shape index = new_index(kernel, node(id).type.shape);
  const TermRef value = read(id, index);
  Placement placement = allocate(node(id).type, order ? *order : natural_order(value, index));
  add_map(std::move(kernel), index, {element(placement, index), value}, Coverage::Whole);
  return placement;
}

void Lowering::write(NodeId id, NodeId whole, const Placement& placement, Coverage coverage) {
  Kernel kernel = new_kernel(id);
  add_lineage(kernel.lineage, {.operators = {node(whole).source}});
  const Shape index = new_index(kernel, node(id).type.shape);
  add_map(std::move(kernel), index, {element(placement, index), read(id, index)}, coverage);
}

Placement Lowering::strided(NodeId id, std::optional<int> fastest) {
  const Type& type = node(id).type;
  Kernel probe;
  const Shape index = new_index(probe, type.shape);
  if (const TermRef term = read(id, index); term->is_direct_load()) {
    Placement found{term->id, {}, term->offset()};
    for (const Size& counter : index) {
      const auto stride = counter == 0 ? Size(0) : stride_along(term->offset(), counter);
      found.strides.push_back(stride && !has_counters(*stride) ? *stride : 0);
      found.offset = found.offset - found.strides.back() * counter;
    }
    const bool contiguous = !fastest || index[*fastest] == 0 || found.strides[*fastest] == 1;
    if (!has_counters(found.offset) && contiguous) return found;
  }
  const std::pair key(id, fastest);
  if (const auto made = copies_.find(key); made != copies_.end()) return made->second;
  const Placement fresh = fastest ? copy(id, with_fastest(type.rank(), *fastest)) : copy(id);
  if (!placements_[id]) placements_[id] = fresh;
  return copies_[key] = fresh;
}

// Each piece is written straight to its place, often by the kernel that computes it.
void Lowering::store_concatenation(NodeId id) {
  const Node& own = node(id);
  const int axis = own.get<AxisAttributes>().axis;
  const auto length = [&](NodeId piece) { return node(piece).type.shape[axis]; };
  const NodeId longest = *std::ranges::max_element(
      own.operands, {}, [&](NodeId piece) { return length(piece).hint(); });
  Kernel probe;
  const Shape index = new_index(probe, node(longest).type.shape);
  Placement rest = allocate(own.type, natural_order(read(longest, index), index));
  placements_[id] = rest;
  for (const NodeId piece : own.operands) {
    write(piece, id, rest, Coverage::Piece);
    rest.offset = rest.offset + length(piece) * rest.strides[axis];
  }
}

void Lowering::write_output(int position) {
  const Output& output = graph_.outputs[position];
  const Type& type = node(output.node).type;
  const Buffer wanted{Buffer::Kind::Output, type.dtype, dense_elements(type.shape, output.strides),
                      position};
  Kernel kernel = new_kernel(output.node);
  const Shape index = new_index(kernel, type.shape);
  Memo memo;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (output.strides[axis] == 1 && index[axis] != 0) memo.fastest = index[axis];
  }
  const TermRef value = read(output.node, index, memo);
  const Placement placement{static_cast<int>(program_.buffers.size()), output.strides, 0};
  // A temporary that already has the output's layout becomes the output.
  if (value->is_direct_load() && value->offset() == placement.offset_at(index)) {
    Buffer& buffer = program_.buffers[value->id];
    if (buffer.kind == Buffer::Kind::Temporary && buffer.elements == wanted.elements) {
      buffer = wanted;
      return;
    }
  }
  program_.buffers.push_back(wanted);
  add_map(std::move(kernel), index, {element(placement, index), value}, Coverage::Piece);
}

void Lowering::evaluate_for_faults(NodeId id) {
  Kernel kernel = new_kernel(id);
  const Shape index = new_index(kernel, node(id).type.shape);
  const TermRef value = read(id, index);
  // A stored value is read, so that the kernel that may fault stays.
  if (value->kind != Term::Kind::Constant) {
    add_map(std::move(kernel), index, {nullptr, value}, Coverage::Piece);
  }
}

std::vector<Shape> natural_output_strides(const Graph& graph) {
  return Lowering(graph).natural_output_strides();
}

Program lower(const Graph& graph) {
  Program program = Lowering(graph).run();
  contract_buffers(program);
  for (Kernel& kernel : program.kernels) {
    reshape_loops(kernel);
    move_origins(kernel, program);
  }
  return program;
}

}  // namespace firesteel::loop
