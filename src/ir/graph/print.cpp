#include "ir/graph/print.h"

#include <map>

#include "support/text.h"

namespace firesteel {
namespace {

class Printer {
 public:
  std::string print(const Graph& graph, bool with_sources) {
    std::map<NodeId, const Input*> inputs;
    for (const Input& input : graph.inputs) inputs[input.node] = &input;
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      add_node(id, node);
      if (const auto found = inputs.find(id); found != inputs.end()) {
        add_strides(found->second->strides);
        if (found->second->frozen) body_ += " frozen";
      }
      const std::string& source = graph.sources[node.source];
      body_ += with_sources && !source.empty() ? "  # " + source + "\n" : "\n";
    }
    for (const Output& output : graph.outputs) {
      body_ += text("output %{}", output.node);
      add_strides(output.strides);
      body_ += '\n';
    }
    for (const Update& update : graph.updates) {
      body_ += text("update input {} with %{}\n", update.input, update.node);
    }
    for (const NodeId check : graph.checks) body_ += text("check %{}\n", check);
    for (const SizeCondition& condition : graph.conditions) {
      body_ += text("require {}\n", to_string(condition.holds));
    }
    return header(graph.parameter_count) + body_;
  }

 private:
  void note_parameters(const Size& size) {
    if (size.is_constant()) return;
    for_each_atom(size, [&](const Atom& atom) {
      if (atom.kind == Atom::Kind::Parameter) parameters_.try_emplace(atom.id, &atom);
    });
  }

  void add_strides(const Shape& strides) {
    for (const Size& stride : strides) note_parameters(stride);
    if (!strides.empty()) body_ += " strides=" + to_string(strides);
  }

  void add_node(NodeId id, const Node& node) {
    for_each_size(node, [&](const Size& size) { note_parameters(size); });
    body_ += text("%{} = {}({}) {}{}", id, facts(node.primitive).name,
                  join(node.operands, [](NodeId operand) { return text("%{}", operand); }),
                  types_of(node), to_string(node.attributes));
  }

  std::string header(int parameter_count) const {
    const auto bound = [](std::int64_t value) -> std::string {
      if (value == Range{}.low) return "-inf";
      return value == Range{}.high ? "inf" : std::to_string(value);
    };
    std::string lines;
    for (int id = 0; id < parameter_count; ++id) {
      if (!parameters_.contains(id)) lines += text("s{} unused\n", id);
    }
    for (const auto& [id, atom] : parameters_) {
      lines += text("{} in [{}, {}] hint {}\n", to_string(Size::parameter(id, {}, 0)),
                    bound(atom->range.low), bound(atom->range.high), atom->hint);
    }
    return lines;
  }

  std::string body_;
  std::map<int, const Atom*> parameters_;
};

}  // namespace

std::string to_string(const Graph& graph, bool with_sources) {
  return Printer().print(graph, with_sources);
}

}  // namespace firesteel
