#include "frontends/aten/aliasing.h"

#include <algorithm>
#include <span>
#include <unordered_set>
#include <utility>

#include "support/text.h"

namespace firesteel::aten {

// Two axes with only sizes of 1 between them must follow each other in memory, unless the new shape
// has a boundary between them too.
Size is_viewable(const Shape& shape, const Shape& strides, const Shape& after) {
  Size viewable = 1;
  for (std::size_t inner = 1; inner < shape.size(); ++inner) {
    const Size count = product(std::span(shape).subspan(inner));
    Size excused = is_equal(shape[inner], 1);
    for (std::size_t axis = 0; axis < after.size() && excused != 1; ++axis) {
      excused = either(excused, is_equal(count, product(std::span(after).subspan(axis))));
    }
    for (std::size_t outer = inner; outer-- > 0 && excused != 1;) {
      const Size follows = either(is_equal(shape[outer], 1),
                                  is_equal(strides[outer], strides[inner] * shape[inner]));
      viewable = both(viewable, either(excused, follows));
      excused = either(excused, is_unequal(shape[outer], 1));
    }
  }
  return either(viewable, 1 - has_elements(shape));
}

Size is_dense(const Shape& shape, const Shape& strides, const Axes& order) {
  Size dense = 1;
  Size step = 1;
  for (std::size_t i = order.size(); i-- > 0;) {
    const int axis = order[i];
    dense = both(dense, either(is_equal(strides[axis], step), is_equal(shape[axis], 1)));
    step = step * shape[axis];
  }
  return either(dense, 1 - has_elements(shape));
}

void UncertainAliases::add(const Tensor& argument, const Tensor& result,
                           std::function<Size()> shares, const std::string& source) {
  pairs_with_.emplace(argument.state().storage.get(), pairs_.size());
  if (!result.shares_memory_with(argument)) {
    pairs_with_.emplace(result.state().storage.get(), pairs_.size());
  }
  pairs_.push_back({argument.state().storage, result.state().storage, std::move(shares), source});
}

// A write reaches a copy of a copy only through the pair that it passes first.
void UncertainAliases::note_write(const Tensor& target) {
  const Storage* const written = target.state().storage.get();
  const auto other = [&](std::size_t pair, const Storage* one) {
    return (pairs_[pair].argument.get() == one ? pairs_[pair].result : pairs_[pair].argument).get();
  };
  for (auto [first, end] = pairs_with_.equal_range(written); first != end; ++first) {
    std::vector<const Storage*> reached = {other(first->second, written)};
    std::unordered_set<const Storage*> seen = {written, reached[0]};
    while (!reached.empty()) {
      const Storage* const storage = reached.back();
      reached.pop_back();
      std::vector<std::size_t>& doubts = doubts_[storage];
      if (std::ranges::count(doubts, first->second) == 0) doubts.push_back(first->second);
      if (storage == written) continue;
      for (auto [next, last] = pairs_with_.equal_range(storage); next != last; ++next) {
        const Storage* const further = other(next->second, storage);
        if (seen.insert(further).second) reached.push_back(further);
      }
    }
  }
}

SizeCondition UncertainAliases::condition_of(const Pair& pair) {
  const bool is_view = pair.argument == pair.result;
  return {is_view ? pair.shares() : 1 - pair.shares(),
          text("that {} gives a {}, which a write tells from a {}", pair.source,
               is_view ? "view" : "copy", is_view ? "copy" : "view")};
}

std::vector<SizeCondition> UncertainAliases::conditions_to_read(const Storage* storage) const {
  std::vector<SizeCondition> conditions;
  if (const auto doubts = doubts_.find(storage); doubts != doubts_.end()) {
    for (const std::size_t pair : doubts->second) conditions.push_back(condition_of(pairs_[pair]));
  }
  return conditions;
}

std::vector<SizeCondition> UncertainAliases::all_conditions() const {
  std::vector<SizeCondition> conditions;
  for (const Pair& pair : pairs_) conditions.push_back(condition_of(pair));
  return conditions;
}

}  // namespace firesteel::aten
