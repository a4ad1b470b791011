#include "frontends/pt2/guards.h"

#include <functional>

#include "passes/rewrite/rebuild.h"
#include "support/text.h"

namespace firesteel::pt2 {
namespace {

const GuardedInput& find_input(std::span<const GuardedInput> inputs,
                               std::span<const std::string> path) {
  const auto joined = [](std::span<const std::string> keys) {
    return join(keys, std::identity(), "_");
  };
  // The tree calls args[0] "args_0", and has what forward takes as **kwargs at its top.
  for (const std::size_t skipped : {0, 1}) {
    for (std::size_t i = 0; i < inputs.size() && skipped < path.size(); ++i) {
      if (joined(inputs[i].path) == joined(path.subspan(skipped)) ||
          joined(path) == text("flat_args_{}", i)) {
        return inputs[i];
      }
    }
  }
  fail(ErrorKind::Unsupported, "{} is not an input", joined(path));
}

Size read_property(const GuardedInput& input, const InputProperty& wanted) {
  if (wanted.property.empty() && input.number) return *input.number;
  if (input.tensor) {
    const auto& [type, layout, aliases] = *input.tensor;
    const bool has_axis = wanted.axis >= 0 && wanted.axis < type.rank();
    if (wanted.property == "size" && has_axis) return type.shape[wanted.axis];
    if (wanted.property == "stride" && has_axis && layout) return layout->strides[wanted.axis];
    if (wanted.property == "storage_offset" && layout) return layout->offset;
  }
  fail(ErrorKind::Unsupported, "it asks for something other than a size");
}

void require_at_most(Symbols& symbols, const Size& a, const Size& b, const Size& excused = 0) {
  if (provably_at_most(a, b)) return;
  symbols.require(max(is_at_most(a, b), excused), text("{} <= {}", to_string(a), to_string(b)));
}

Size is_empty(const Shape& shape) {
  Size empty = 0;
  for (const Size& size : shape) empty = max(empty, is_at_most(size, 0));
  return empty;
}

void require_slice_inside(Symbols& symbols, const Shape& part, const Shape& whole,
                          const RegionAttributes& place) {
  const Size excused = is_empty(part);
  for (std::size_t axis = 0; axis < part.size(); ++axis) {
    const Size& first = place.starts[axis];
    const Size last = first + (place.steps[axis] * (part[axis] - 1));
    const bool rises = provably_nonnegative(place.steps[axis]);
    require_at_most(symbols, 0, rises ? first : min(first, last), excused);
    require_at_most(symbols, (rises ? last : max(first, last)) + 1, whole[axis], excused);
  }
}

void require_node_inside(const Graph& graph, const Node& node, Symbols& symbols) {
  const Shape& shape = node.type.shape;
  const auto operand = [&](int i) -> auto& { return graph.nodes[node.operands[i]].type.shape; };
  for (const Size& size : shape) require_at_most(symbols, 0, size);
  switch (node.primitive) {
    case Primitive::Slice:
      require_slice_inside(symbols, shape, operand(0), node.get<RegionAttributes>());
      break;
    case Primitive::Insert:
      require_slice_inside(symbols, operand(1), shape, node.get<RegionAttributes>());
      break;
    case Primitive::Reshape:
      require_at_most(symbols, product(shape), product(operand(0)));
      require_at_most(symbols, product(operand(0)), product(shape));
      break;
    case Primitive::Window: {
      const auto& [axis, step, dilation] = node.get<WindowAttributes>();
      const Size last = ((shape[axis] - 1) * step) + ((shape.back() - 1) * dilation);
      require_at_most(symbols, last + 1, operand(0)[axis], is_empty(shape));
      break;
    }
    default: break;
  }
}

}  // namespace

void require_views_inside(const Graph& graph, Symbols& symbols) {
  const std::vector<bool> live = rewrite::live_nodes(graph);
  for (std::size_t id = 0; id < live.size(); ++id) {
    if (live[id]) require_node_inside(graph, graph.nodes[id], symbols);
  }
}

void require_guards(const io::Json& guards, std::span<const GuardedInput> inputs,
                    Symbols& symbols) {
  const Names names{
      [](const std::string& name) -> Size { fail(ErrorKind::Unsupported, "{} is unknown", name); },
      [&](const InputProperty& wanted) {
        return read_property(find_input(inputs, wanted.path), wanted);
      }};
  for (const io::Json& guard : guards.array()) {
    try {
      symbols.require(parse_expression(guard.string(), names).integer(), guard.string());
    } catch (const Error& error) {
      fail(error.kind(),
           "the model was exported on the condition {}, which cannot be checked: {}. Export it "
           "with fixed sizes there",
           guard.string().substr(0, 300), error.what());
    }
  }
}

}  // namespace firesteel::pt2
