// How compile and grad see into arguments and results.
//
// A tree is a Tensor, a number, an enum, a string, or a standard container, pair, tuple or optional
// of trees. A struct is a tree if it lists all of its members:
//
//   struct Layer {
//     Tensor weight, bias;
//     auto fields() { return std::tie(weight, bias); }
//   };
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "firesteel/tensor.h"

namespace firesteel::cpp {

enum class Form : std::uint8_t {
  Opaque,
  Tensor,
  SymInt,
  Number,
  Text,
  Optional,
  Tuple,
  Range,
  Struct
};

template <typename T, typename = void>
constexpr bool kHasFields = false;
template <typename T>
constexpr bool kHasFields<T, std::void_t<decltype(std::declval<T&>().fields())>> = true;

// Only containers that own their items, so that a copy of a tree has leaves of its own.
template <typename T, typename = void>
constexpr bool kOwnsItems = false;
template <typename T>
constexpr bool kOwnsItems<T, std::void_t<typename T::allocator_type, typename T::iterator>> = true;
template <typename T, std::size_t kCount>
constexpr bool kOwnsItems<std::array<T, kCount>> = true;

template <typename T>
struct Anatomy;
template <typename T>
constexpr Form kForm = Anatomy<std::remove_cv_t<T>>::form();
template <typename... Items>
constexpr bool kAreTrees = std::conjunction_v<std::bool_constant<kForm<Items> != Form::Opaque>...>;

template <typename T>
struct Anatomy {
  static constexpr Form form() {
    if constexpr (std::is_same_v<T, Tensor>) {
      return Form::Tensor;
    } else if constexpr (tensor_api::kIsSymInt<T>) {
      return Form::SymInt;
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      return sizeof(T) <= sizeof(std::int64_t) ? Form::Number : Form::Opaque;
    } else if constexpr (std::is_reference_v<T> || std::is_null_pointer_v<T>) {
      return Form::Opaque;
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      return Form::Text;
    } else if constexpr (kHasFields<T>) {
      return Form::Struct;
    } else if constexpr (kOwnsItems<T>) {
      return kAreTrees<typename T::value_type> ? Form::Range : Form::Opaque;
    } else {
      return Form::Opaque;
    }
  }
};
template <typename Item>
struct Anatomy<std::optional<Item>> {
  static constexpr Form form() { return kAreTrees<Item> ? Form::Optional : Form::Opaque; }
};
template <typename... Items>
struct Anatomy<std::tuple<Items...>> {
  static constexpr Form form() { return kAreTrees<Items...> ? Form::Tuple : Form::Opaque; }
};
template <typename First, typename Second>
struct Anatomy<std::pair<First, Second>> : Anatomy<std::tuple<First, Second>> {};

// What a tree holds beside tensors and SymInts, and where those stand.
struct Word {
  enum class Kind : std::uint8_t { Argument, Tensor, SymInt, Integer, Real, Length, Text };
  Kind kind;
  std::int64_t bits = 0;

  bool operator==(const Word& other) const { return kind == other.kind && bits == other.bits; }
};

// Trees, flattened. It points into them, and writes only to those that are not const.
struct Leaves {
  std::vector<Tensor*> tensors;
  std::vector<tensor_api::SymInt*> integers;
  std::vector<Word> words;

  // What is no tree has no leaves.
  template <typename... Trees>
  static Leaves of(const Trees&... trees) {
    constexpr std::size_t kUsual = 8;
    Leaves leaves;
    leaves.tensors.reserve(kUsual);
    leaves.words.reserve(2 * kUsual);
    [[maybe_unused]] const auto add_argument = [&](const auto& tree) {
      leaves.words.push_back({Word::Kind::Argument});
      if constexpr (kAreTrees<std::decay_t<decltype(tree)>>) leaves.add(tree);
    };
    (add_argument(trees), ...);
    return leaves;
  }

  template <typename Tree>
  void add(const Tree& tree) {
    constexpr Form kOwn = kForm<std::decay_t<const Tree>>;
    static_assert(kOwn != Form::Opaque,
                  "fields() may list only tensors, numbers, strings, containers of them and "
                  "structs with fields()");
    if constexpr (kOwn == Form::Tensor) {
      words.push_back({Word::Kind::Tensor});
      tensors.push_back(const_cast<Tensor*>(&tree));
    } else if constexpr (kOwn == Form::SymInt) {
      words.push_back({Word::Kind::SymInt});
      integers.push_back(const_cast<tensor_api::SymInt*>(&tree));
    } else if constexpr (std::is_floating_point_v<Tree>) {
      const double real = tree;
      add_bytes(Word::Kind::Real, &real, sizeof real);
    } else if constexpr (kOwn == Form::Number) {
      words.push_back({Word::Kind::Integer, static_cast<std::int64_t>(tree)});
    } else if constexpr (kOwn == Form::Text) {
      std::string_view rest = tree;
      words.push_back({Word::Kind::Text, static_cast<std::int64_t>(rest.size())});
      while (!rest.empty()) {
        const std::string_view piece = rest.substr(0, sizeof(std::int64_t));
        add_bytes(Word::Kind::Text, piece.data(), piece.size());
        rest.remove_prefix(piece.size());
      }
    } else if constexpr (kOwn == Form::Optional) {
      words.push_back({Word::Kind::Length, tree ? 1 : 0});
      if (tree) add(*tree);
    } else if constexpr (kOwn == Form::Range) {
      words.push_back({Word::Kind::Length, static_cast<std::int64_t>(tree.size())});
      for (const typename Tree::value_type& item : tree) add(item);
    } else if constexpr (kOwn == Form::Tuple) {
      add_each(tree);
    } else if constexpr (kOwn == Form::Struct) {
      add_fields(const_cast<Tree&>(tree).fields());
    }
  }

 private:
  template <typename... Fields>
  void add_fields(const std::tuple<Fields...>& fields) {
    static_assert(std::conjunction_v<std::is_lvalue_reference<Fields>...>,
                  "fields() must return std::tie(...)");
    add_each(fields);
  }
  template <typename... Items>
  void add_each(const std::tuple<Items...>& items) {
    std::apply([&](const auto&... item) { (add(item), ...); }, items);
  }
  template <typename First, typename Second>
  void add_each(const std::pair<First, Second>& items) {
    add(items.first);
    add(items.second);
  }
  void add_bytes(Word::Kind kind, const void* bytes, std::size_t count) {
    std::memcpy(&words.emplace_back(Word{kind}).bits, bytes, count);
  }
};

}  // namespace firesteel::cpp
