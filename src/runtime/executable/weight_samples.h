// Notices writes to weights that nobody has counted, by keeping copies of a few cache lines of
// each.
//
// Some lines are spread evenly over the tensor, and see a write to all of it or to a large part.
// Three more hold the elements that a selective write reaches first. The smallest that is not zero
// is the first to be pruned, and has the finest rounding, so a step too small to move the others
// moves it. The greatest and the lowest are the first to be clipped.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/executable/tensor_view.h"

namespace firesteel::runtime {

class WeightSamples {
 public:
  // For one call's weights. The fewer they are, the more closely each is watched.
  explicit WeightSamples(std::size_t weight_count) : weight_count_(weight_count) {}

  // Gives a hash of the weight that does not depend on their count, and that any write changes
  // which `are_unchanged` would see.
  std::size_t add(const TensorView& weight);

  // Reads the weights, which must still lie where they did.
  bool are_unchanged() const;

 private:
  std::size_t weight_count_;
  std::vector<std::string_view> lines_;
  std::string copies_;  // Of the lines, end to end.
};

}  // namespace firesteel::runtime
