// Whether reshape or contiguous gives a view or a copy can depend on the sizes:
//
//   y.t().reshape(-1).add_(1)      writes y only if y has one row or one column
//
// The recorder does as at the hints. That shows only if one of the two tensors is written and the
// other is then read, and only then does it become an assumption.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "frontends/aten/tensor.h"
#include "ir/size/truth.h"

namespace firesteel::aten {

// Whether some strides show the elements of a tensor in the shape `after`.
Size is_viewable(const Shape& shape, const Shape& strides, const Shape& after);
// Whether its elements lie without gaps, with the axes in `order`.
Size is_dense(const Shape& shape, const Shape& strides, const Axes& order);

class UncertainAliases {
 public:
  // In eager, `result` shows the memory of `argument` wherever `shares` gives 1.
  void add(const Tensor& argument, const Tensor& result, std::function<Size()> shares,
           const std::string& source);
  void note_write(const Tensor& target);

  // What must hold for the contents of `storage` to be eager's.
  std::vector<SizeCondition> conditions_to_read(const Storage* storage) const;
  // What must hold for all tensors to share memory as in eager.
  std::vector<SizeCondition> all_conditions() const;

 private:
  struct Pair {
    std::shared_ptr<Storage> argument;
    std::shared_ptr<Storage> result;  // The same one for a view.
    std::function<Size()> shares;     // Costly, and seldom needed.
    std::string source;
  };
  static SizeCondition condition_of(const Pair& pair);

  std::vector<Pair> pairs_;
  std::unordered_multimap<const Storage*, std::size_t> pairs_with_;
  // The pairs through which a write may have reached a storage in eager alone, or here alone.
  std::unordered_map<const Storage*, std::vector<std::size_t>> doubts_;
};

}  // namespace firesteel::aten
