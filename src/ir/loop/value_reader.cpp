#include "ir/loop/value_reader.h"

#include <algorithm>
#include <utility>

#include "ir/graph/ops.h"
#include "support/text.h"

namespace firesteel::loop {
namespace {

TermRef test(Primitive primitive, TermRef a, TermRef b) {
  return apply_term(primitive, DType::Bool, {std::move(a), std::move(b)});
}

}  // namespace

bool is_widened(const Term& term) {
  return term.is(Primitive::Cast) && term.dtype == DType::Float32 &&
         is_half(term.operands[0]->dtype);
}

TermRef cast_term(DType dtype, const TermRef& term) {
  const bool undoes = is_widened(*term) && term->operands[0]->dtype == dtype;
  return undoes ? term->operands[0] : apply_term(Primitive::Cast, dtype, {term});
}

ValueReader::ValueReader(const Graph& graph, const std::vector<Buffer>& buffers,
                         FindTable find_table)
    : graph_(graph),
      buffers_(buffers),
      find_table_(std::move(find_table)),
      placements_(graph.nodes.size()) {}

TermRef ValueReader::element(const Placement& placement, const Shape& index) const {
  return load_term(buffers_[placement.buffer].dtype, placement.buffer, placement.offset_at(index));
}

int ValueReader::add_fault(const Node& node, ErrorKind kind, const std::string& message) {
  const std::string& source = graph_.sources[node.source];
  faults_.push_back({kind, source.empty() ? message : text("{} (in {})", message, source)});
  return static_cast<int>(faults_.size()) - 1;
}

TermRef ValueReader::read(NodeId id, const Shape& index, std::optional<int> innermost) {
  Memo memo;
  if (innermost) memo.innermost = index[*innermost];
  return recall(id, index, memo);
}

TermRef ValueReader::read_from(const std::optional<Placement>& placement, NodeId id,
                               const Shape& index) {
  if (!placement) return read(id, index);
  // It may be stored in the 16 bits that it comes from, or that all its readers round it to.
  return cast_term(graph_.nodes[id].type.dtype, element(*placement, index));
}

Store ValueReader::read_update(const Node& scatter, const Placement& base, const Shape& index) {
  Memo memo;
  return {indexed(scatter, base, 2, index, memo), recall(scatter.operands[1], index, memo),
          Store::Mode::Update, scatter.get<ScatterAttributes>().combiner};
}

TermRef ValueReader::recall(NodeId id, const Shape& index, Memo& memo) {
  for (const Known& known : memo.known[id]) {
    if (known.index == index) return known.term;
  }
  const auto& placement = placements_[id];
  TermRef term = placement ? read_from(placement, id, index) : compute(id, index, memo);
  memo.known[id].push_back({index, term});
  return term;
}

TermRef ValueReader::compute(NodeId id, const Shape& index, Memo& memo) {
  const Node& own = graph_.nodes[id];
  const Family family = facts(own.primitive).family;
  if (family == Family::Elementwise) return compute_elementwise(own, index, memo);
  if (family == Family::View) {
    const NodeId operand = own.operands[0];
    return recall(operand, index_through_view(own, shape_of(operand), index), memo);
  }
  switch (own.primitive) {
    case Primitive::Constant:
      return constant_term(own.type.dtype, own.get<ConstantAttributes>().number);
    case Primitive::Iota: return index_term(index[0]);
    case Primitive::SizeValue: return index_term(own.get<SizeValueAttributes>().size);
    case Primitive::Insert: return compute_padding(own, index, memo);
    case Primitive::Gather: return compute_gather(id, index, memo);
    case Primitive::Concatenate: return compute_halves(own, index, memo);
    default: fail(ErrorKind::Internal, "{} has no loop form", facts(own.primitive).name);
  }
}

TermRef ValueReader::compute_elementwise(const Node& node, const Shape& index, Memo& memo) {
  const DType dtype = node.type.dtype;
  std::vector<TermRef> operands;
  for (const NodeId operand : node.operands) operands.push_back(recall(operand, index, memo));
  if (is_materialized(node)) return operands[0];
  if (node.primitive == Primitive::Cast) return cast_term(dtype, operands[0]);
  if (const auto* check = std::get_if<CheckAttributes>(&node.attributes)) {
    return apply_term(Primitive::Check, dtype, std::move(operands),
                      add_fault(node, check->fault, check->message));
  }
  const bool divides =
      node.primitive == Primitive::Divide || node.primitive == Primitive::Remainder;
  if (divides && is_integer(dtype)) {
    TermRef& divisor = operands[1];
    if (divisor->kind != Term::Kind::Constant || as_double(divisor->number) == 0) {
      const TermRef nonzero = test(Primitive::NotEqual, divisor, constant_term(dtype, 0.0));
      divisor = apply_term(Primitive::Check, dtype, {divisor, nonzero},
                           add_fault(node, ErrorKind::Runtime, "ZeroDivisionError"));
    }
  }
  return apply_term(node.primitive, dtype, std::move(operands));
}

TermRef ValueReader::compute_padding(const Node& node, const Shape& index, Memo& memo) {
  const Shape& part = shape_of(node.operands[1]);
  TermRef filler = recall(node.operands[0], index, memo);
  if (product(part) == 0) return filler;
  Shape inside;
  Shape conditions;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    const Size& start = node.get<RegionAttributes>().starts[axis];
    inside.push_back(index[axis] - start);
    if (start != 0) conditions.push_back(inside.back());
    if (start + part[axis] != node.type.shape[axis]) {
      conditions.push_back(part[axis] - 1 - inside.back());
    }
  }
  return guarded_term(std::move(conditions), recall(node.operands[1], inside, memo), filler);
}

TermRef ValueReader::compute_gather(NodeId id, const Shape& index, Memo& memo) {
  const Node& node = graph_.nodes[id];
  std::optional<int> followed;
  for (int axis = 0; memo.innermost && axis + 1 < std::ssize(node.operands); ++axis) {
    if (as_size(*recall(node.operands[axis + 1], index, memo)) == memo.innermost) followed = axis;
  }
  return indexed(node, find_table_(id, followed), 1, index, memo);
}

// The division lets the loop be split, after which a whole vector is on one side.
TermRef ValueReader::compute_halves(const Node& node, const Shape& index, Memo& memo) {
  const int axis = node.get<AxisAttributes>().axis;
  const Size length = shape_of(node.operands[0])[axis];
  Shape within = index;
  within[axis] = index[axis] % length;
  const TermRef is_first = test(Primitive::Equal, index_term(index[axis] / length), index_term(0));
  return apply_term(
      Primitive::Select, node.type.dtype,
      {is_first, recall(node.operands[0], within, memo), recall(node.operands[1], within, memo)});
}

TermRef ValueReader::indexed(const Node& node, const Placement& placement, int first_index,
                             const Shape& index, Memo& memo) {
  const Shape& shape = shape_of(node.operands[0]);
  Size offset = placement.offset;
  TermRef indirect;
  TermRef valid = constant_term(DType::Bool, 1.0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const TermRef position = recall(node.operands[first_index + axis], index, memo);
    valid = test(Primitive::And, valid,
                 test(Primitive::And, test(Primitive::LessEqual, index_term(0), position),
                      test(Primitive::Less, position, index_term(shape[axis]))));
    if (const auto known =
            position->kind == Term::Kind::Index ? as_size(*position) : std::nullopt) {
      offset = offset + *known * placement.strides[axis];
      continue;
    }
    const TermRef step = apply_term(Primitive::Multiply, DType::Int64,
                                    {position, index_term(placement.strides[axis])});
    indirect = indirect ? apply_term(Primitive::Add, DType::Int64, {indirect, step}) : step;
  }
  const DType dtype = node.type.dtype;
  if (!indirect) indirect = index_term(0);
  const auto fixed = as_size(*indirect);
  if (fixed && valid->kind == Term::Kind::Constant && as_double(valid->number) != 0) {
    return load_term(dtype, placement.buffer, offset + *fixed);
  }
  const int fault = add_fault(node, ErrorKind::Index,
                              "index out of range for a tensor of shape " + to_string(shape));
  return load_term(dtype, placement.buffer, offset,
                   {indirect, apply_term(Primitive::Check, DType::Bool, {valid, valid}, fault)});
}

}  // namespace firesteel::loop
