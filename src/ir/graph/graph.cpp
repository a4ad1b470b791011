#include "ir/graph/graph.h"

#include <bit>
#include <utility>

#include "ir/graph/verify.h"
#include "support/hash.h"
#include "support/text.h"

namespace firesteel {
namespace {

std::uint64_t bits_of(Number number) {
  return std::visit([](auto value) { return std::bit_cast<std::uint64_t>(value); }, number);
}

}  // namespace

bool Attributes::operator==(const Attributes& other) const {
  const bool same_data = data == other.data || (data && other.data && *data == *other.data);
  return axes == other.axes && starts == other.starts && steps == other.steps &&
         dilations == other.dilations && bits_of(number) == bits_of(other.number) &&
         combiner == other.combiner && flag == other.flag && same_data && fault == other.fault &&
         message == other.message && packing == other.packing;
}

NodeId Graph::add(Node node) {
  node.source = current_source;
  verify(*this, node);
  nodes.push_back(std::move(node));
  return static_cast<NodeId>(nodes.size()) - 1;
}

void Graph::set_source(std::string source) {
  current_source = static_cast<int>(sources.size());
  sources.push_back(std::move(source));
}

std::vector<NodeId> Graph::roots() const {
  std::vector<NodeId> all = checks;
  for (const Output& output : outputs) all.push_back(output.node);
  for (const Update& update : updates) all.push_back(update.node);
  return all;
}

bool same_computation(const Node& a, const Node& b) {
  return a.primitive == b.primitive && a.operands == b.operands && a.type == b.type &&
         a.attributes == b.attributes;
}

std::uint64_t hash_computation(const Node& node) {
  const Attributes& attributes = node.attributes;
  std::uint64_t hash = mix(static_cast<std::uint64_t>(node.primitive), bits_of(attributes.number));
  hash = mix(hash, static_cast<std::uint64_t>(node.type.dtype));
  for (const auto* numbers : {&node.operands, &attributes.axes}) {
    for (const int number : *numbers) hash = mix(hash, number);
  }
  for (const Shape* sizes :
       {&node.type.shape, &attributes.starts, &attributes.steps, &attributes.dilations}) {
    for (const Size& size : *sizes) hash = mix(hash, size.hash());
  }
  return hash;
}

std::string to_string(const Type& type) {
  return text("{}{}", name_of(type.dtype), to_string(type.shape));
}

}  // namespace firesteel
