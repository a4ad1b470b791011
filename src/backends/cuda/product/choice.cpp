#include "backends/cuda/product/choice.h"

#include "backends/cuda/problem.h"
#include "backends/cuda/product/matrices.h"

namespace firesteel::cuda {

// A generated product saves the launch of its epilogue, about 2 us, and a trip through memory. It
// is taken to reach half of the library's speed, which has instructions that mma.sync lacks. So it
// wins where the library would take under 2 us, or where memory sets the pace of both.
bool prefers_library(const loop::Kernel& kernel, const Device& device) {
  const auto* product = std::get_if<loop::Product>(&kernel.form);
  if (!device.has_libraries || product == nullptr || product->format.is_narrow() ||
      !is_float(product->left->dtype)) {
    return false;
  }
  const DType dtype = before_widening(product->left)->dtype;
  if (dtype != before_widening(product->right)->dtype) return false;
  // What one multiprocessor gets through in those 2 us, and for each element that memory delivers.
  const double in_a_launch = is_half(dtype) ? 4e6 : 3e5;
  const double for_an_element = is_half(dtype) ? 96 : 12;
  const Matrices matrices(kernel);
  const auto count = [](const loop::Loops& loops) { return static_cast<double>(typical(loops)); };
  const double intensity = 1 / ((1 / count(matrices.rows)) + (1 / count(matrices.columns)) +
                                (1 / count(matrices.depth)));
  return intensity > for_an_element &&
         count(kernel.loops) * count(matrices.depth) > in_a_launch * device.multiprocessors;
}

}  // namespace firesteel::cuda
