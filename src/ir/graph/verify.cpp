#include "ir/graph/verify.h"

#include <algorithm>
#include <utility>

#include "ir/graph/block_attention.h"
#include "ir/graph/complex.h"
#include "ir/graph/products.h"
#include "support/text.h"

namespace firesteel {
namespace {

bool may_match(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](auto& x, auto& y) { return !provably_different(x, y); });
}

class NodeChecker {
 public:
  // With `conditions`, the rules for sizes are listed there and not tested.
  NodeChecker(const Graph& graph, const Node& node,
              std::vector<SizeCondition>* conditions = nullptr)
      : graph_(graph), node_(node), conditions_(conditions) {}

  void check() const {
    for (const NodeId id : node_.operands) {
      if (id < 0 || std::cmp_greater_equal(id, graph_.nodes.size())) {
        fail(ErrorKind::Invalid, "{} refers to a missing node", facts(node_.primitive).name);
      }
    }
    const PrimitiveFacts& own = facts(node_.primitive);
    const bool is_opaque = node_.primitive >= Primitive::Routine && own.arity < 0;
    require(is_opaque || (own.arity < 0 ? count() > 0 : count() == own.arity),
            "wrong number of operands");
    require(suits(node_.attributes, node_.primitive), "the attributes are another primitive's");
    require(node_.has_several_results() ==
                (is_opaque || node_.primitive == Primitive::AttentionGradient),
            "wrong number of results");
    for (const NodeId id : node_.operands) {
      require(graph_.nodes[id].has_several_results() == (node_.primitive == Primitive::Result),
              "a node with several results is read through Result nodes, and no other is");
    }
    require(std::ranges::none_of(shape(), [](auto& size) { return size.range().high < 0; }),
            "a size is negative");
    if (conditions_ != nullptr) {
      for (const Size& size : shape()) list_at_most(0, size);
    }
    if (node_.primitive >= Primitive::Routine) return check_opaque();
    const bool by_result = count() == 0 || node_.primitive == Primitive::Select ||
                           format_in(node_.attributes).is_narrow();
    require(admits(own.domain, by_result ? node_.type.dtype : operand(0).dtype),
            "it is not defined for this dtype");
    if (own.family == Family::Elementwise) {
      check_elementwise();
    } else if (node_.primitive == Primitive::Result) {
      check_result();
    } else if (own.family != Family::Source) {
      check_structured();
    } else if (node_.primitive == Primitive::Literal) {
      const auto& data = node_.get<LiteralAttributes>().data;
      require(data && product(shape()) * byte_size(node_.type.dtype) == std::ssize(*data),
              "the data does not fill the shape");
    }
  }

 private:
  int count() const { return static_cast<int>(node_.operands.size()); }
  const Type& operand(int index) const { return graph_.nodes[node_.operands[index]].type; }
  const Shape& shape() const { return node_.type.shape; }

  void require(bool holds, std::string_view breach) const {
    if (holds) return;
    const auto show = [&](NodeId id) { return types_of(graph_.nodes[id]); };
    const std::string& source = graph_.sources[node_.source];
    fail(ErrorKind::Invalid, "{}({}) -> {}: {}{}", facts(node_.primitive).name,
         join(node_.operands, show), types_of(node_), breach,
         source.empty() ? "" : " (from " + source + ")");
  }

  bool may_equal(const Size& a, const Size& b) const {
    if (conditions_ == nullptr) return !provably_different(a, b);
    if (a != b) conditions_->push_back({is_equal(a, b), to_string(a) + " == " + to_string(b)});
    return true;
  }

  bool may_match(const Shape& a, const Shape& b) const {
    return std::ranges::equal(a, b, [&](auto& x, auto& y) { return may_equal(x, y); });
  }

  // It need not hold where `part` is empty.
  void list_at_most(const Size& a, const Size& b, const Shape& part = {}) const {
    if (provably_at_most(a, b)) return;
    conditions_->push_back(
        {either(is_at_most(a, b), 1 - has_elements(part)), to_string(a) + " <= " + to_string(b)});
  }

  // Whether `part` has to be held against its bounds.
  bool may_reach_outside(const Shape& part) const {
    return conditions_ != nullptr || provably_less(0, product(part));
  }

  bool may_lie_inside(const Size& index, const Size& size, const Shape& part) const {
    if (conditions_ == nullptr) return !provably_less(index, 0) && !provably_at_most(size, index);
    list_at_most(0, index, part);
    list_at_most(index + 1, size, part);
    return true;
  }

  bool fits(const Type& a, const Type& b) const {
    return a.dtype == b.dtype && may_match(a.shape, b.shape);
  }

  // Gives the position after the operands that `inner` takes.
  int check_inputs(const Graph& inner, int position) const {
    for (const Input& input : inner.inputs) {
      require(position < count() && fits(operand(position), inner.nodes[input.node].type),
              "an operand does not fit its subgraph");
      ++position;
    }
    return position;
  }

  // What is inside these has been checked where it was made.
  void check_opaque() const {
    if (const auto* found = std::get_if<FindSizesAttributes>(&node_.attributes)) {
      require(operand(0) == Type{DType::Int64, {std::ssize(found->sizes)}},
              "it needs an int64 for each size");
    } else if (const auto* branch = std::get_if<BranchAttributes>(&node_.attributes)) {
      require(count() > 0 && operand(0) == Type{DType::Bool, {}}, "the predicate must be one bool");
      require(check_inputs(*branch->if_false, check_inputs(*branch->if_true, 1)) == count(),
              "wrong number of operands");
    } else if (const auto* loop = std::get_if<LoopAttributes>(&node_.attributes)) {
      require(check_inputs(*loop->body, 0) == count(), "wrong number of operands");
      require(
          !loop->is_conditional || (!loop->body->updates.empty() && loop->body->outputs.empty() &&
                                    operand(0) == Type{DType::Bool, {}}),
          "a conditional loop carries one bool first, and stacks nothing");
    }
  }

  // Between a complex value and its pairs or its parts.
  void check_complex_conversion() const {
    for (int i = 0; i < count(); ++i) {
      require(node_.primitive == Primitive::Bitcast
                  ? fits(pairs_type(operand(i)), pairs_type(node_.type))
                  : fits({part_type(operand(i).dtype), operand(i).shape},
                         {part_type(node_.type.dtype), shape()}),
              "the parts do not fit the complex value");
    }
  }

  void check_elementwise() const {
    const Primitive primitive = node_.primitive;
    if (is_complex(operand(0).dtype) != is_complex(node_.type.dtype))
      return check_complex_conversion();
    const DType common = is_comparison(primitive) ? operand(0).dtype : node_.type.dtype;
    require(!is_comparison(primitive) || node_.type.dtype == DType::Bool,
            "the result must be bool");
    require(primitive != Primitive::WithSlopes || count() % 2 == 1, "each operand needs a slope");
    for (int i = 0; i < count(); ++i) {
      require(may_match(operand(i).shape, shape()), "the shapes differ");
      if (primitive == Primitive::Bitcast) {
        require(byte_size(operand(0).dtype) == byte_size(common), "the widths differ");
      } else if (primitive != Primitive::Cast) {
        const bool condition =
            (primitive == Primitive::Select && i == 0) || (primitive == Primitive::Check && i == 1);
        require(operand(i).dtype == (condition ? DType::Bool : common), "the dtypes differ");
      }
    }
  }

  void check_result() const {
    const std::vector<Type>& results = graph_.nodes[node_.operands[0]].results;
    const int position = node_.get<ResultAttributes>().position;
    require(position >= 0 && position < std::ssize(results), "there is no such result");
    require(
        results[position].dtype == node_.type.dtype && may_match(results[position].shape, shape()),
        "the result has another type");
  }

  void check_axes(int rank) const {
    Axes axes = axes_in(node_.attributes);
    std::ranges::sort(axes);
    require(axes.empty() || (axes.front() >= 0 && axes.back() < rank), "an axis is out of range");
    require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is repeated");
  }

  // The elements start + step * [0, count) of each axis must lie within `whole`.
  void check_region(const Shape& part, const Shape& whole) const {
    const auto& [starts, steps] = node_.get<RegionAttributes>();
    require(part.size() == whole.size() && starts.size() == whole.size() &&
                steps.size() == whole.size(),
            "the ranks differ");
    if (!may_reach_outside(part)) return;
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
      const Size& first = starts[axis];
      if (first == 0 && steps[axis] == 1 && part[axis] == whole[axis]) continue;
      for (const Size& end : {first, first + steps[axis] * (part[axis] - 1)}) {
        require(may_lie_inside(end, whole[axis], part), "the region is out of bounds");
      }
    }
  }

  void check_window() const {
    const auto& [axis, step, dilation] = node_.get<WindowAttributes>();
    require(node_.type.rank() == operand(0).rank() + 1, "it adds one axis");
    if (!may_reach_outside(shape())) return;
    const Size last = step * (shape()[axis] - 1) + dilation * (shape().back() - 1);
    require(may_lie_inside(last, operand(0).shape[axis], shape()),
            "the last window is out of bounds");
  }

  void check_indices(int first, const Shape& index_shape) const {
    require(count() == first + operand(0).rank(), "each axis needs one index");
    for (int i = first; i < count(); ++i) {
      require(operand(i).dtype == DType::Int64, "indices must be int64");
      require(may_match(operand(i).shape, index_shape), "the shapes of the indices differ");
    }
  }

  // `result` is that of the product or of the attention.
  void check_products(const Shape& result, int operand_count) const {
    const int rank = static_cast<int>(result.size());
    require(rank >= 2, "it needs two axes");
    const int matrices = blocks_in(node_.attributes) != nullptr ? operand_count : count();
    for (int i = 0; i < matrices; ++i) require(operand(i).rank() == rank, "the ranks differ");
    const auto matrix = [&](const Size& rows, const Size& columns) {
      Shape whole = result;
      whole[rank - 2] = rows;
      whole[rank - 1] = columns;
      return whole;
    };
    const Size& rows = result[rank - 2];
    const Size& depth = operand(0).shape.back();
    bool fits = may_match(operand(0).shape, matrix(rows, depth));
    if (node_.primitive == Primitive::MatMul) {
      const int packed = format_in(node_.attributes).right_numbers_in_an_element();
      fits = fits && may_match(operand(1).shape, matrix(depth / packed, result.back()));
    } else {
      const auto& attributes = node_.get<AttentionAttributes>();
      require(operand_count == 3 + attributes.has_bias + attributes.has_mask,
              "wrong number of operands");
      require(!attributes.has_mask || operand(operand_count - 1).dtype == DType::Bool,
              "the mask must be bool");
      const Size& keys = operand(1).shape[rank - 2];
      fits = fits && may_match(operand(1).shape, matrix(keys, depth)) &&
             may_match(operand(2).shape, matrix(keys, result.back()));
      for (int i = 3; i < operand_count; ++i)
        fits = fits && may_match(operand(i).shape, matrix(rows, keys));
    }
    require(fits, "the shapes do not fit");
  }

  void check_block_attention(const AttentionBlocks& blocks) const {
    const int rank = node_.type.rank();
    const Graph& formulas = *blocks.formulas;
    require(rank >= 2 && count() >= kFirstCapturedOperand && formulas.outputs.size() == 2 &&
                std::ssize(formulas.inputs) == 1 + rank + count() - kFirstCapturedOperand,
            "the formulas do not fit the operands");
    Shape result = shape();
    result.back() = result.back() - (blocks.gives_log_total ? 1 : 0);
    check_products(result, kKindsOperand);
    result.back() = operand(1).shape[rank - 2];
    require(operand(kKindsOperand).dtype == kDtypeOfBlockKinds &&
                may_match(operand(kKindsOperand).shape, shape_of_kinds(result, blocks)),
            "the kinds do not fit the blocks");
  }

  void check_attention_gradient() const {
    const Shape& upstream = operand(count() - 1).shape;
    check_products(upstream, count() - 2);
    require(may_match(operand(count() - 2).shape, upstream), "the shapes do not fit");
    require(node_.results.size() == 3, "wrong number of results");
    for (int i = 0; i < count(); ++i)
      require(operand(i).dtype == operand(0).dtype, "the dtypes differ");
    for (int i = 0; i < 3; ++i) {
      require(node_.results[i].dtype == operand(i).dtype &&
                  may_match(node_.results[i].shape, operand(i).shape),
              "a gradient's type is not its operand's");
    }
  }

  void check_convolution() const {
    const auto& attributes = node_.get<ConvolutionAttributes>();
    const std::size_t spatial = attributes.strides.size();
    require(shape().size() == spatial + 2 && operand(0).shape.size() == spatial + 2 &&
                operand(1).shape.size() == spatial + 2 &&
                attributes.padding_before.size() == spatial &&
                attributes.dilations.size() == spatial,
            "the ranks differ");
    const std::int64_t groups = attributes.groups;
    require(groups > 0 && may_equal(shape()[1] % groups, 0) &&
                may_match({operand(0).shape[0], operand(0).shape[1], shape()[1]},
                          {shape()[0], operand(1).shape[1] * groups, operand(1).shape[0]}),
            "the channels do not fit");
  }

  void check_narrow_product(const ProductFormat& format) const {
    const DType left = operand(0).dtype;
    const bool sums_floats = format.group > 0 || is_float(left);
    require(byte_size(left) <= 2 && byte_size(left) == byte_size(operand(1).dtype) &&
                is_float(left) == is_float(operand(1).dtype) &&
                node_.type.dtype == (sums_floats ? DType::Float32 : DType::Int32),
            "the dtypes do not suit a narrow product");
    const std::array axes = summed_axes(node_);
    const Size depth = operand(1).shape.at(axes[1]) * format.right_numbers_in_an_element();
    require(depth % std::max(format.group, format.dot_length) == 0,
            "the summed axis ends within a group or a dot product");
    require(format.left_zero == 0 || format.right_zero == 0, "both sides have a zero point");
    require(!format.has_nibbles || (format.group > 0 && node_.primitive == Primitive::MatMul),
            "only a matmul in groups takes nibbles");
    const bool has_halves = format.group > 0 && is_half(operand(3).dtype);
    const std::array dtypes = {DType::Float32, has_halves ? operand(3).dtype : DType::Float32,
                               kDtypeOfGroupSums};
    for (int i = 2; i < count(); ++i) {
      const int side = format.side_of(i);
      Shape groups = operand(side).shape;
      groups.at(axes[side]) = (side == 0 ? groups.at(axes[0]) : depth) / format.group;
      require(operand(i).dtype == dtypes.at(i - 2) && may_match(operand(i).shape, groups),
              "the scales do not fit their operand");
    }
  }

  void check_structured() const {
    const Type& first = operand(0);
    const Axes axes = axes_in(node_.attributes);
    const Primitive primitive = node_.primitive;
    int data_operands = node_.has_several_results() ? 0 : count();
    if (primitive == Primitive::Gather) data_operands = 1;
    if (primitive == Primitive::Attention && node_.get<AttentionAttributes>().has_mask)
      --data_operands;
    if (blocks_in(node_.attributes) != nullptr) data_operands = std::min(count(), kKindsOperand);
    if (primitive == Primitive::Scatter) data_operands = std::min(count(), 2);
    if (primitive == Primitive::MatMul || primitive == Primitive::Convolution) {
      const ProductFormat format = format_in(node_.attributes);
      require(count() == format.operand_count(), "wrong number of operands");
      if (format.is_narrow()) {
        check_narrow_product(format);
        data_operands = 0;
      }
    }
    for (int i = 0; i < data_operands && primitive != Primitive::ArgSort; ++i) {
      require(operand(i).dtype == node_.type.dtype, "the dtypes differ");
    }
    if (const auto combiner = combiner_in(node_.attributes)) {
      require(admits(facts(*combiner).domain, first.dtype),
              "its combiner is not defined for this dtype");
    }
    check_axes(first.rank());
    Shape expected = first.shape;
    switch (primitive) {
      case Primitive::Reshape:
        require(may_equal(product(first.shape), product(shape())), "the sizes differ");
        return;
      case Primitive::Permute:
        require(std::ssize(axes) == first.rank(), "each axis must appear once");
        for (int i = 0; i < first.rank(); ++i) expected[i] = first.shape[axes[i]];
        break;
      case Primitive::Broadcast:
        require(first.rank() == node_.type.rank(), "the ranks differ");
        for (int i = 0; i < first.rank(); ++i) {
          if (expected[i] == 1) expected[i] = shape()[i];
        }
        break;
      case Primitive::Slice: check_region(shape(), first.shape); return;
      case Primitive::Window:
        check_window();
        expected[axes.at(0)] = shape()[axes[0]];
        expected.push_back(shape().back());
        break;
      case Primitive::Insert: check_region(operand(1).shape, first.shape); break;
      case Primitive::Concatenate:
        for (int i = 1; i < count(); ++i) {
          const int axis = axes.at(0);
          require(operand(i).rank() == first.rank(), "the ranks differ");
          Shape piece = operand(i).shape;
          expected[axis] = piece[axis] = expected[axis] + piece[axis];
          require(may_match(piece, expected), "the shapes differ");
        }
        break;
      case Primitive::Gather: check_indices(1, shape()); return;
      case Primitive::Scatter:
        require(count() >= 2, "wrong number of operands");
        check_indices(2, operand(1).shape);
        break;
      case Primitive::Reduce:
        for (const int axis : axes) expected[axis] = 1;
        break;
      case Primitive::EstimatedSum:
        require(operand(1).rank() >= first.rank() &&
                    may_match({operand(1).shape.begin(), operand(1).shape.begin() + first.rank()},
                              first.shape),
                "the terms do not fit the estimate");
        break;
      case Primitive::ArgSort:
        require(first.rank() == node_.type.rank(), "the ranks differ");
        expected[axes.at(0)] = shape()[axes[0]];
        break;
      case Primitive::MatMul:
      case Primitive::Attention:
        if (const AttentionBlocks* blocks = blocks_in(node_.attributes)) {
          check_block_attention(*blocks);
        } else {
          check_products(shape(), count());
        }
        return;
      case Primitive::AttentionGradient: check_attention_gradient(); return;
      case Primitive::Convolution: check_convolution(); return;
      default: break;
    }
    require(may_match(expected, shape()), "the result has the wrong shape");
  }

  const Graph& graph_;
  const Node& node_;
  std::vector<SizeCondition>* conditions_;
};

}  // namespace

void verify(const Graph& graph, const Node& node) { NodeChecker(graph, node).check(); }

std::vector<SizeCondition> size_conditions(const Graph& graph, const Node& node) {
  std::vector<SizeCondition> conditions;
  NodeChecker(graph, node, &conditions).check();
  return conditions;
}

void verify(const Graph& graph) {
  const auto require = [](bool holds, std::string_view breach) {
    if (!holds) fail(ErrorKind::Invalid, "malformed graph: {}", breach);
  };
  const auto type_of = [&](NodeId id) {
    require(id >= 0 && id < std::ssize(graph.nodes), "a node is missing");
    require(!graph.nodes[id].has_several_results(), "a node with several results is a root");
    return graph.nodes[id].type;
  };
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    require(std::ranges::all_of(node.operands, [&](NodeId operand) { return operand < id; }),
            "a node is used before it is defined");
    verify(graph, node);
  }
  for (const Input& input : graph.inputs) {
    require(type_of(input.node).shape.size() == input.strides.size(),
            "an input needs one stride for each axis");
  }
  for (const Output& output : graph.outputs) {
    require(type_of(output.node).shape.size() == output.strides.size(),
            "an output needs one stride for each axis");
  }
  for (const Update& update : graph.updates) {
    require(update.input >= 0 && update.input < std::ssize(graph.inputs), "an input is missing");
    const Input& input = graph.inputs[update.input];
    require(!input.frozen, "a frozen input is updated");
    require(type_of(update.node).dtype == type_of(input.node).dtype &&
                may_match(type_of(update.node).shape, type_of(input.node).shape),
            "an update changes the type of its input");
  }
}

}  // namespace firesteel
