#include "compiler/library_call.h"

#include <algorithm>
#include <ranges>

#include "gpu/problems.h"

namespace firesteel {
namespace {

using loop::Term;
using loop::TermRef;

Size at_origin(const Size& offset) {
  return substitute(offset, [](const Atom& symbol) {
    return symbol.kind == Atom::Kind::Counter ? std::optional<Size>(0) : std::nullopt;
  });
}

// A loop that is null has one iteration.
std::optional<Size> stride_of(const Term& load, const loop::Loop* loop) {
  if (loop == nullptr || loop->extent == 1) return 0;
  const std::optional<Size> stride = stride_along(load.offset(), loop->counter);
  return stride && !has_counters(*stride) ? stride : std::nullopt;
}

template <typename Problem>
LibraryCall call_of(Problem problem) {
  LibraryCall call{std::string(Problem::kRoutine)};
  problem.for_each_number([&](const Size& number) { call.arguments.push_back(number); });
  return call;
}

class Recognizer {
 public:
  Recognizer(const loop::Kernel& kernel, const loop::Product& product)
      : kernel_(kernel), product_(product), signature_(signature_of(kernel)) {}

  LibraryCall run() {
    if (product_.format.group > 0 || product_.dot || !read_epilogue()) return {};
    const std::optional<Matrices> matrices = as_matrices();
    const std::optional<Convolution> convolution = as_convolution();
    // Windows along a signal look like a matrix too, but its rows overlap.
    const bool has_taps =
        convolution && product(std::span(convolution->filter_shape).subspan(2)) != 1;
    if (matrices && !has_taps) return call_of(*matrices);
    return convolution ? call_of(*convolution) : LibraryCall{};
  }

 private:
  using Matrices = gpu::MatrixProduct<Size>;
  using Convolution = gpu::Convolution<Size>;

  // Looks through the stores that only name a value.
  TermRef resolved(const TermRef& term) const {
    if (term->kind != Term::Kind::Result || term->id == 0) return term;
    const std::vector<loop::Store>& stores = kernel_.passes[0].stores;
    return resolved(std::ranges::find(stores, term->id, &loop::Store::result)->value);
  }

  // The load of the product's dtype that a term is, but for widening. Null if there is none.
  TermRef load_in(TermRef term, bool may_be_guarded = false) const {
    while ((term->is(Primitive::Cast) && term->dtype == compute_type(place_->dtype)) ||
           (may_be_guarded && term->kind == Term::Kind::Guarded)) {
      term = term->operands[0];
    }
    return term->is_direct_load() && term->dtype == place_->dtype ? term : nullptr;
  }

  bool read_epilogue() {
    if (kernel_.passes.size() != 1 || !kernel_.passes[0].loops.empty()) return false;
    TermRef value;
    for (const loop::Store& store : kernel_.passes[0].stores) {
      if (store.mode != loop::Store::Mode::Assign || store.exact || (store.place && place_)) {
        return false;
      }
      if (store.place) std::tie(place_, value) = std::pair(store.place, resolved(store.value));
    }
    if (!place_ || !place_->is_direct_load() || !is_float(place_->dtype)) return false;
    if (!signature_.faults.empty()) return false;
    if (is_half(place_->dtype) && value->is(Primitive::Cast)) value = resolved(value->operands[0]);
    if (value->is(Primitive::Add)) {
      const bool is_sum_first = resolved(value->operands[0])->kind == Term::Kind::Result;
      addend_ = load_in(resolved(value->operands[is_sum_first ? 1 : 0]));
      if (!addend_) return false;
      value = resolved(value->operands[is_sum_first ? 0 : 1]);
    }
    return value->kind == Term::Kind::Result && value->dtype == compute_type(place_->dtype);
  }

  Size position_of(const Term& load) const {
    return std::ranges::find(signature_.buffers, load.id) - signature_.buffers.begin();
  }

  // Whether the load moves with these loops alone, and by strides.
  bool read_matrix(const TermRef& load, std::array<const loop::Loop*, 3> loops,
                   gpu::Operand<Size, 3>& matrix) const {
    if (!load) return false;
    matrix = {position_of(*load), load->offset()};
    for (std::size_t axis = 0; axis < loops.size(); ++axis) {
      const std::optional<Size> stride = stride_of(*load, loops[axis]);
      if (!stride) return false;
      matrix.strides[axis] = *stride;
      if (*stride != 0) matrix.offset = matrix.offset - (*stride * loops[axis]->counter);
    }
    return !has_counters(matrix.offset);
  }

  std::optional<Matrices> as_matrices() const {
    const TermRef right = load_in(product_.right);
    if (!right || product_.depth.size() != 1) return std::nullopt;
    const loop::Loop* const depth = product_.depth.data();
    const loop::Loop* const column = &kernel_.loops.back();
    const loop::Loop* row = nullptr;
    const loop::Loop* batch = nullptr;
    for (const loop::Loop& loop : kernel_.loops | std::views::reverse | std::views::drop(1)) {
      const bool is_row = row == nullptr && stride_of(*right, &loop) == Size(0);
      if (!is_row && batch != nullptr) return std::nullopt;
      (is_row ? row : batch) = &loop;
    }
    const auto extent = [](const loop::Loop* loop) { return loop != nullptr ? loop->extent : 1; };
    Matrices problem{static_cast<std::int64_t>(place_->dtype), extent(batch), extent(row),
                     column->extent, depth->extent};
    const bool has_strides =
        read_matrix(load_in(product_.left), {batch, row, depth}, problem.left) &&
        read_matrix(right, {batch, depth, column}, problem.right) &&
        read_matrix(place_, {batch, row, column}, problem.result) &&
        (!addend_ || read_matrix(addend_, {batch, row, column}, problem.addend));
    return has_strides ? std::optional(problem) : std::nullopt;
  }

  // The loops were over the batch, the pixels, the groups and a group's filters, in that order.
  // Neighbours among them may have been merged since, but not the last.
  std::optional<Shape> strides_of_result(const loop::Product::Convolution& whole) const {
    Shape extents = whole.result;
    const Size filters = kernel_.loops.back().extent;
    extents.push_back(extents[1] / filters);
    extents.erase(extents.begin() + 1);
    Shape strides(extents.size());
    std::size_t axis = extents.size();
    for (const loop::Loop& loop : kernel_.loops | std::views::reverse | std::views::drop(1)) {
      const std::optional<Size> stride = stride_of(*place_, &loop);
      for (Size covered = 1; covered != loop.extent; covered = covered * extents[axis]) {
        if (!stride || axis == 0) return std::nullopt;
        strides[--axis] = *stride * covered;
      }
    }
    const Size of_groups = strides.back();
    const std::optional<Size> of_channels =
        filters == 1 ? of_groups : stride_of(*place_, &kernel_.loops.back());
    if (!of_channels || (extents.back() != 1 && of_groups != *of_channels * filters)) return {};
    strides.pop_back();
    strides.insert(strides.begin() + 1, *of_channels);
    return strides;
  }

  std::optional<Convolution> as_convolution() const {
    const TermRef pixel = load_in(product_.left, /*may_be_guarded=*/true);
    const TermRef weight = load_in(product_.right);
    if (!product_.convolution || addend_ || !pixel || !weight) return std::nullopt;
    const loop::Product::Convolution& whole = *product_.convolution;
    const std::optional<Shape> result_strides = strides_of_result(whole);
    if (!result_strides || whole.steps.size() > Convolution::kAxes) return std::nullopt;

    const auto widen = [&]<std::size_t kCount>(Shape numbers, std::int64_t filler,
                                               std::array<Size, kCount>& wide) {
      numbers.insert(numbers.end() - std::ssize(whole.steps), kCount - numbers.size(), filler);
      std::ranges::copy(numbers, wide.begin());
    };
    Convolution problem{.dtype = static_cast<std::int64_t>(place_->dtype),
                        .image = {position_of(*pixel), at_origin(pixel->offset())},
                        .filters = {position_of(*weight), at_origin(weight->offset())},
                        .result = {position_of(*place_), at_origin(place_->offset())}};
    // The first pixel that is read lies in the padding.
    for (std::size_t axis = 0; axis < whole.steps.size(); ++axis) {
      problem.image.offset =
          problem.image.offset + (whole.padding_before[axis] * whole.image_strides[axis + 2]);
    }
    widen(whole.image, 1, problem.image_shape);
    widen(whole.filters, 1, problem.filter_shape);
    widen(whole.result, 1, problem.result_shape);
    widen(whole.steps, 1, problem.steps);
    widen(whole.padding_before, 0, problem.padding_before);
    widen(whole.dilations, 1, problem.dilations);
    widen(whole.image_strides, 0, problem.image.strides);
    widen(whole.filter_strides, 0, problem.filters.strides);
    widen(*result_strides, 0, problem.result.strides);
    return problem;
  }

  const loop::Kernel& kernel_;
  const loop::Product& product_;
  loop::Signature signature_;
  TermRef place_;
  TermRef addend_;  // May be null.
};

}  // namespace

LibraryCall library_call_for(const loop::Kernel& kernel) {
  const auto* const product = std::get_if<loop::Product>(&kernel.form);
  return product != nullptr ? Recognizer(kernel, *product).run() : LibraryCall{};
}

}  // namespace firesteel
