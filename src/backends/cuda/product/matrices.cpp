#include "backends/cuda/product/matrices.h"

#include <algorithm>

#include "backends/cuda/problem.h"
#include "ir/loop/layout.h"

namespace firesteel::cuda {
namespace {

using loop::apply_term;
using loop::TermRef;

TermRef cast(const TermRef& term, DType dtype) {
  return apply_term(Primitive::Cast, dtype, {term});
}

TermRef with(Primitive primitive, const TermRef& a, const TermRef& b) {
  return apply_term(primitive, a->dtype, {a, b});
}

TermRef scaled(const TermRef& number, int zero, const TermRef& scale) {
  const TermRef centred = with(Primitive::Subtract, cast(number, DType::Float32),
                               loop::constant_term(DType::Float32, static_cast<double>(zero)));
  return with(Primitive::Multiply, centred, cast(scale, DType::Float32));
}

}  // namespace

Matrices::Matrices(const loop::Kernel& kernel)
    : columns{kernel.loops.back()}, counter_count(kernel.counter_count) {
  const auto& product = std::get<loop::Product>(kernel.form);
  const ProductFormat& format = product.format;
  depth = product.depth;
  left = product.left;
  right = product.right;
  if (format.has_nibbles) {
    const loop::Loop half{Size::counter(counter_count++, 2), 2};
    depth.insert(depth.end() - 1, half);
    const Size& within = product.dot.value().counter;  // NOLINT(bugprone-unchecked-optional-access)
    left = loop::TermRewrite(
        loop::replacing({{within, within + half.counter * (format.group / 2)}}))(left);
    const TermRef shift = cast(loop::index_term(half.counter * 4), right->dtype);
    right = with(Primitive::And, with(Primitive::ShiftRight, right, shift),
                 loop::constant_term(right->dtype, std::int64_t{15}));
  }
  if (product.dot) depth.push_back(*product.dot);
  if (format.group > 0) {
    left = scaled(left, format.left_zero, product.left_scale);
    right = scaled(right, format.right_zero, product.right_scale);
  } else if (format.is_narrow()) {
    const DType sums = is_float(left->dtype) ? DType::Float32 : DType::Int32;
    left = cast(left, sums);
    right = cast(right, sums);
  }
  for (const loop::Loop& loop : std::span(kernel.loops).first(kernel.loops.size() - 1)) {
    ((right->counters & loop::counters_of(loop.counter)) != 0 ? batch : rows).push_back(loop);
  }
  // The rows may come in any order, so the one that the left operand lies along goes last.
  const std::vector<TermRef> loads = loads_in(left);
  if (loads.empty() || (!depth.empty() && is_contiguous_along(*loads[0], depth.back()))) return;
  const auto along = std::ranges::find_if(
      rows, [&](const loop::Loop& loop) { return is_contiguous_along(*loads[0], loop); });
  if (along != rows.end()) std::rotate(along, along + 1, rows.end());
}

loop::Kernel as_reduction(const loop::Kernel& product, const loop::Loops& depth,
                          const TermRef& term, bool along_rows) {
  loop::Kernel nest{loop::Nest{along_rows}, product.loops, product.passes};
  const loop::Store sum{nullptr, term,
                        depth.empty() ? loop::Store::Mode::Assign : loop::Store::Mode::Reduce,
                        Primitive::Add, 0};
  nest.passes.insert(nest.passes.begin(), {depth, {sum}});
  return nest;
}

loop::Kernel as_reduction(const loop::Kernel& product) {
  const Matrices matrices(product);
  // Threads follow the larger operand through memory.
  const bool is_left_larger = typical(matrices.rows) > typical(matrices.columns);
  const auto follows_depth = [&](const TermRef& load) {
    return is_contiguous_along(*load, matrices.depth.back());
  };
  const bool along_rows =
      !matrices.depth.empty() &&
      std::ranges::any_of(loads_in(is_left_larger ? matrices.left : matrices.right), follows_depth);
  loop::Kernel nest =
      as_reduction(product, matrices.depth,
                   with(Primitive::Multiply, matrices.left, matrices.right), along_rows);
  // Rows that read the same weights are neighbours, so the weights come from memory once.
  if (along_rows && !is_left_larger) {
    nest.loops = matrices.batch;
    nest.loops.push_back(matrices.columns[0]);
    nest.loops.insert(nest.loops.end(), matrices.rows.begin(), matrices.rows.end());
  }
  return nest;
}

}  // namespace firesteel::cuda
