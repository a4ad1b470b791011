#include "backends/cpu/depthwise/grouped.h"

#include <algorithm>

namespace firesteel::cpu {

using loop::Loop;
using loop::Term;
using loop::TermRef;

std::optional<GroupedAsDepthwise> as_depthwise(const Problem& problem) {
  loop::Kernel kernel = problem.kernel;
  const auto* const product = std::get_if<loop::Product>(&problem.kernel.form);
  if (product == nullptr || product->format != ProductFormat{} || kernel.loops.size() < 3 ||
      product->depth.size() < 2 || !product->right->is_direct_load()) {
    return std::nullopt;
  }
  const Loop filter = kernel.loops.back();
  const Loop group = kernel.loops.rbegin()[1];
  const Loop& member = product->depth.back();
  const bool is_padded = product->left->kind == Term::Kind::Guarded;
  const TermRef pixel = is_padded ? product->left->operands[0] : product->left;
  const Shape conditions = is_padded ? product->left->sizes : Shape{};
  const Size& size = filter.extent;
  const Size weight_stride = stride_along(product->right->offset(), member.counter).value_or(0);
  const auto tells_channels_apart = [&](const Size& condition) {
    return depends_on(condition, group.counter) || depends_on(condition, member.counter);
  };
  if (!size.is_constant() || size.constant() < 2 || member.extent != size ||
      problem.target.lanes(DType::Float32) % size.constant() != 0 || !pixel->is_direct_load() ||
      stride_along(pixel->offset(), member.counter) != Size(1) ||
      stride_along(pixel->offset(), group.counter) != size || !weight_stride.is_constant() ||
      weight_stride == 0 || std::ranges::any_of(conditions, tells_channels_apart)) {
    return std::nullopt;
  }

  const auto with_member = [&](const TermRef& term, const Size& value) {
    return loop::TermRewrite(loop::replacing({{member.counter, value}}))(term);
  };
  const TermRef term =
      loop::apply_term(Primitive::Multiply, pixel->dtype,
                       {with_member(pixel, filter.counter), with_member(product->right, 0)});
  const loop::Store sum{
      .value = loop::guarded_term(conditions, term, loop::constant_term(pixel->dtype, 0.0)),
      .mode = loop::Store::Mode::Reduce,
      .combiner = Primitive::Add,
      .result = 0};
  kernel.form = loop::Nest{.is_depthwise = true};
  kernel.passes.insert(kernel.passes.begin(),
                       {{product->depth.begin(), product->depth.end() - 1}, {sum}});
  kernel.loops.pop_back();
  const Size channel = (kernel.loops.back() = kernel.new_loop(group.extent * size)).counter;
  rewrite_terms(kernel, loop::TermRewrite(loop::replacing(
                            {{group.counter, channel / size}, {filter.counter, channel % size}})));
  return GroupedAsDepthwise{std::move(kernel), static_cast<int>(size.constant()),
                            weight_stride.constant()};
}

}  // namespace firesteel::cpu
