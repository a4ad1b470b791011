#include "ir/graph/print.h"

#include <bit>
#include <cmath>
#include <map>

#include "ir/graph/packed_products.h"
#include "support/text.h"

namespace firesteel {
namespace {

// The shortest digits that read back as the same number.
std::string exact(Number number) {
  const auto* real = std::get_if<double>(&number);
  if (real == nullptr) return std::to_string(std::get<std::int64_t>(number));
  if (std::isnan(*real)) return text("nan:{:x}", std::bit_cast<std::uint64_t>(*real));
  return text("{}", *real);
}

std::string hexadecimal(const Bytes& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  digits.reserve(2 * bytes.size());
  for (const std::byte byte : bytes) {
    digits += kDigits[std::to_integer<std::size_t>(byte >> 4)];
    digits += kDigits[std::to_integer<std::size_t>(byte) & 15U];
  }
  return digits;
}

std::string quoted(const std::string& message) {
  std::string result = "\"";
  for (const char letter : message) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

std::string_view name_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Invalid: return "invalid";
    case ErrorKind::Unsupported: return "unsupported";
    case ErrorKind::Index: return "index";
    case ErrorKind::Runtime: return "runtime";
    case ErrorKind::OutOfMemory: return "out_of_memory";
    case ErrorKind::Internal: break;
  }
  return "internal";
}

class Printer {
 public:
  std::string print(const Graph& graph, bool with_sources) {
    std::map<NodeId, const Input*> inputs;
    for (const Input& input : graph.inputs) inputs[input.node] = &input;
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      const Node& node = graph.nodes[id];
      add_node(id, node);
      if (const auto found = inputs.find(id); found != inputs.end()) {
        add_sizes("strides", found->second->strides);
        if (found->second->frozen) body_ += " frozen";
      }
      const std::string& source = graph.sources[node.source];
      body_ += with_sources && !source.empty() ? "  # " + source + "\n" : "\n";
    }
    for (const Output& output : graph.outputs) {
      body_ += text("output %{}", output.node);
      add_sizes("strides", output.strides);
      body_ += '\n';
    }
    for (const Update& update : graph.updates) {
      body_ += text("update input {} with %{}\n", update.input, update.node);
    }
    for (const NodeId check : graph.checks) body_ += text("check %{}\n", check);
    return header(graph.parameter_count) + body_;
  }

 private:
  void note_parameters(const Shape& sizes) {
    for (const Size& size : sizes) {
      if (size.is_constant()) continue;
      for_each_atom(size, [&](const Atom& atom) {
        if (atom.kind == Atom::Kind::Parameter) parameters_.try_emplace(atom.id, &atom);
      });
    }
  }

  void add_sizes(std::string_view name, const Shape& sizes) {
    note_parameters(sizes);
    if (!sizes.empty()) body_ += text(" {}={}", name, to_string(sizes));
  }

  void add_node(NodeId id, const Node& node) {
    const Attributes& attributes = node.attributes;
    note_parameters(node.type.shape);
    body_ += text("%{} = {}({}) {}", id, facts(node.primitive).name,
                  join(node.operands, [](NodeId operand) { return text("%{}", operand); }),
                  to_string(node.type));
    add_sizes("axes", {attributes.axes.begin(), attributes.axes.end()});
    add_sizes("starts", attributes.starts);
    add_sizes("steps", attributes.steps);
    add_sizes("dilations", attributes.dilations);
    if (node.primitive == Primitive::Input || node.primitive == Primitive::Constant ||
        attributes.number != Number{}) {
      body_ += " number=" + exact(attributes.number);
    }
    if (attributes.combiner) body_ += text(" combiner={}", facts(*attributes.combiner).name);
    if (attributes.flag) body_ += " flag";
    if (attributes.packing != Packing::None) body_ += text(" {}", name_of(attributes.packing));
    if (attributes.data) body_ += " data=" + hexadecimal(*attributes.data);
    if (node.primitive == Primitive::Check) {
      body_ += text(" fault={} message={}", name_of(attributes.fault), quoted(attributes.message));
    }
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
      lines += text("s{} in [{}, {}] hint {}\n", id, bound(atom->range.low),
                    bound(atom->range.high), atom->hint);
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
