#include "ir/graph/identity.h"

#include <bit>
#include <concepts>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>

namespace firesteel {
namespace {

template <typename T, typename... Any>
concept OneOf = (std::same_as<std::remove_const_t<T>, Any> || ...);

// A structured binding names every field, so a new one does not compile until it is counted here.
template <typename Struct>
auto fields_of(Struct& whole) {
  if constexpr (OneOf<Struct, NoAttributes>) {
    static_assert(std::is_empty_v<Struct>);
    return std::tie();
  } else if constexpr (OneOf<Struct, InputAttributes, ConstantAttributes, LiteralAttributes,
                             SizeValueAttributes, ResultAttributes, PermuteAttributes,
                             AxisAttributes, ScatterAttributes, MatMulAttributes,
                             NormalizeAttributes, FindSizesAttributes>) {
    auto& [a] = whole;
    return std::tie(a);
  } else if constexpr (OneOf<Struct, Range, Monomial, Type, Output, Update, CheckAttributes,
                             RegionAttributes, ReduceAttributes, ScanAttributes, SortAttributes,
                             BranchAttributes, SizeCondition>) {
    auto& [a, b] = whole;
    return std::tie(a, b);
  } else if constexpr (OneOf<Struct, Input, WindowAttributes>) {
    auto& [a, b, c] = whole;
    return std::tie(a, b, c);
  } else if constexpr (OneOf<Struct, LoopAttributes, CallOutAttributes, AttentionBlocks>) {
    auto& [a, b, c, d] = whole;
    return std::tie(a, b, c, d);
  } else if constexpr (OneOf<Struct, ConvolutionAttributes>) {
    auto& [a, b, c, d, e] = whole;
    return std::tie(a, b, c, d, e);
  } else if constexpr (OneOf<Struct, Node, RoutineAttributes>) {
    auto& [a, b, c, d, e, f] = whole;
    return std::tie(a, b, c, d, e, f);
  } else if constexpr (OneOf<Struct, Atom, AttentionAttributes, ProductFormat>) {
    auto& [a, b, c, d, e, f, g, h] = whole;
    return std::tie(a, b, c, d, e, f, g, h);
  } else {
    static_assert(OneOf<Struct, Graph>);
    auto& [a, b, c, d, e, f, g, h, i, j] = whole;
    return std::tie(a, b, c, d, e, f, g, h, i, j);
  }
}

// Every list has its length before it, so the bytes can be read in only one way.
class IdentityWriter {
 public:
  std::string write(const Graph& graph) && {
    add(graph);
    const std::string nodes = std::exchange(bytes_, "");
    add(numbers_.size());
    return bytes_ + atoms_ + nodes;
  }

 private:
  template <typename Value>
  void add(const Value& value) {
    if constexpr (std::is_integral_v<Value> || std::is_enum_v<Value>) {
      add_word(static_cast<std::uint64_t>(value));
    } else if constexpr (std::is_same_v<Value, double>) {
      add_word(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (OneOf<Value, std::string, std::string_view, Bytes>) {
      add(value.size());
      bytes_.append(reinterpret_cast<const char*>(value.data()), value.size());
    } else if constexpr (std::is_same_v<Value, Size>) {
      add(value.constant());
      add(value.monomials());
    } else if constexpr (std::is_same_v<Value, AtomRef>) {
      add(number_of(*value));
    } else if constexpr (std::is_same_v<Value, Subgraph>) {
      add(*value);
    } else if constexpr (requires { value.begin(); }) {
      add(value.size());
      for (const auto& item : value) add(item);
    } else if constexpr (requires { *value; }) {
      add(static_cast<bool>(value));
      if (value) add(*value);
    } else if constexpr (requires { value.index(); }) {
      add(value.index());
      std::visit([this](const auto& held) { this->add(held); }, value);
    } else {
      std::apply([&](const auto&... field) { (this->add(field), ...); }, fields_of(value));
    }
  }

  // Seven bits at a time, as most numbers are small. The eighth says that more follow.
  void add_word(std::uint64_t word) {
    for (; word > 0x7f; word >>= 7) bytes_ += static_cast<char>(word | 0x80);
    bytes_ += static_cast<char>(word);
  }

  // Equal atoms are written once, whether or not they are one object.
  std::size_t number_of(const Atom& atom) {
    if (const auto known = seen_.find(&atom); known != seen_.end()) return known->second;
    std::string outer = std::exchange(bytes_, "");
    add(atom);
    const auto [entry, is_new] =
        numbers_.try_emplace(std::exchange(bytes_, std::move(outer)), numbers_.size());
    if (is_new) atoms_ += entry->first;
    return seen_[&atom] = entry->second;
  }

  std::string bytes_;
  std::string atoms_;
  std::unordered_map<std::string, std::size_t> numbers_;
  std::unordered_map<const Atom*, std::size_t> seen_;
};

}  // namespace

std::string identity_of(const Graph& graph) { return IdentityWriter().write(graph); }

}  // namespace firesteel
