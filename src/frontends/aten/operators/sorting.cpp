#include <algorithm>
#include <bit>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

Values first_sorted(Value x, const std::optional<Size>& count, std::int64_t dim, bool descending) {
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return {x, to_long(zeros_like(x))};
  const Size length = count.value_or(x.size(axis));
  require_sizes(x, is_at_most(length, x.size(axis)), "k is out of range");
  const Value order = argsort(x, axis, descending, length);
  return {take_along(x, axis, order), order};
}

// The element at the place in sorted order that `choose` picks, and its position.
template <typename Choose>
Values order_statistic(Value x, std::int64_t dim, bool keepdim, Choose choose) {
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return {x, to_long(zeros_like(x))};
  require_sizes(x, is_at_most(1, x.size(axis)), "the dimension must not be empty");
  Values results = first_sorted(x, {}, axis, false);
  Shape shape = x.shape();
  shape[axis] = 1;
  const Value place = broadcast(choose(results[0], axis), shape);
  for (Value& result : results) {
    result = squeeze(take_along(result, axis, place), keepdim ? Axes{} : Axes{axis});
  }
  return results;
}

Values kth_value(Value x, const Size& k, std::int64_t dim, bool keepdim) {
  const Size size = with_an_axis(x).size(wrap_axis(dim, x.rank()));
  require_sizes(x, both(is_at_most(1, k), is_at_most(k, size)), "k is out of range");
  return order_statistic(
      x, dim, keepdim, [&](Value /*sorted*/, int /*axis*/) { return size_value(*x.graph, k - 1); });
}

// The lower of the two middle elements. NaNs sort last.
template <bool SkipNan>
Values median_along(Value x, std::int64_t dim, bool keepdim) {
  return order_statistic(x, dim, keepdim, [](Value sorted, int axis) {
    const Value numbers = first_true(is_nan(sorted), axis);
    const Value middle = maximum(numbers - 1, 0) >> 1;
    return SkipNan ? middle
                   : where(numbers < size_like(numbers, sorted.size(axis)), numbers, middle);
  });
}

template <bool SkipNan>
Value median(Value x) {
  if (product(x.shape()) == 0) return number_like(x, kNan);
  x = flatten(x);
  // If it turns out to be empty, the result is NaN, converted.
  if (const Size filler = 1 - is_positive(x.size(0)); filler != 0) x = pad(x, {0}, {filler}, kNan);
  const Value middle = median_along<SkipNan>(x, 0, false)[0];
  if (!is_float(x.dtype())) return middle;
  // Equal elements share the gradient.
  const Value ties = equal(x, middle) | (is_nan(x) & is_nan(middle));
  const Value average = sum(where(ties, x, 0), {0}) / sum(to(ties, x.dtype()), {0});
  return with_gradient_of(middle, reshape(average, {}));
}

// The end of the first of the longest runs.
Values mode(Value x, std::int64_t dim, bool keepdim) {
  return order_statistic(x, dim, keepdim, [](Value sorted, int axis) {
    const Value index = broadcast(positions(sorted, axis), sorted.shape());
    const Value starts_run = not_equal(sorted, take_along(sorted, axis, maximum(index - 1, 0)));
    const Value length = index - scan(where(starts_run, index, 0), Primitive::Maximum, axis);
    return first_true(equal(length, reduce(length, Primitive::Maximum, {axis})), axis);
  });
}

Value search(Value sequence, Value x, bool as_int32, bool right,
             const std::optional<std::string>& side, std::optional<Raw> sorter) {
  require(sequence.rank() > 0, "the boundaries need a dimension");
  const int axis = sequence.rank() - 1;
  if (axis > 0) {
    require(x.rank() == sequence.rank(), "the values need as many dimensions as the boundaries");
    require_shape(x, joined(sub_shape(sequence.shape(), 0, axis), {x.size(axis)}), "the values");
  }
  if (sorter) require_shape(*sorter, sequence.shape(), "the sorter");
  if (sorter)
    sequence =
        take_along(sequence, axis, checked_index(*sorter, sequence.size(axis), ErrorKind::Runtime));
  return to(search_sorted(sequence, x, right || side == "right"),
            as_int32 ? DType::Int32 : DType::Int64);
}

Value histogram(Value x, const Size& bins, Scalar first, Scalar last) {
  x = flatten(x);
  require(is_float(x.dtype()), "it needs a float dtype");
  const Value from_data = equal(first, last) & truth(size_like(x, x.size(0)));
  Value low = where(from_data, reduce(x, Primitive::Minimum, {0}), first);
  Value high = where(from_data, reduce(x, Primitive::Maximum, {0}), last);
  const Value margin = to(equal(low, high), x.dtype());
  low = low - margin;
  high = high + margin;
  require_when_run((low < high) & ~is_infinite(low) & ~is_infinite(high), ErrorKind::Runtime,
                   "the range of the histogram is not finite, or max is below min");
  const Value bin = to_long((x - low) * size_like(x, bins) / (high - low));
  return scatter(filled(x, {bins}, 0), to((x >= low) & (x <= high), x.dtype()),
                 {clamp(bin, 0, size_like(bin, bins - 1))}, Primitive::Add);
}

}  // namespace

Value nonzero_static(Value x, const Size& count, std::int64_t filler) {
  const Value chosen = flatten(truth(x));
  const Value rank = scan(to_long(chosen), Primitive::Add, 0) - 1;
  const Value spare = size_like(rank, count);
  const Value slots = scatter(filled(rank, {count + 1}, -1), positions(chosen, 0),
                              {where(chosen, minimum(rank, spare), spare)});
  const Value flat = unsqueeze(narrow(slots, 0, 0, count), 1);
  if (x.rank() == 0) return narrow(flat, 1, 0, 0);
  Values columns;
  for (const Size& stride : contiguous_strides(x.shape())) {
    const Size size = x.size(static_cast<int>(columns.size()));
    columns.push_back(fmod(flat / size_like(flat, max(stride, 1)), size_like(flat, max(size, 1))));
  }
  return where(flat < 0, filler, concatenate(columns, 1));
}

// A binary search, with as many steps as the longest possible sequence needs.
Value search_sorted(Value sequence, Value x, bool right) {
  const int axis = sequence.rank() - 1;
  const Size size = sequence.size(axis);
  Value low = to_long(zeros_like(x));
  Value high = filled(low, x.shape(), size_like(low, size));
  const Value padded = pad(sequence, Shape(axis + 1, 0), joined(Shape(axis, 0), {1}), 0);
  constexpr int kAddressBits = 48;
  const int steps =
      std::min<int>(std::bit_width(static_cast<std::uint64_t>(size.range().high)), kAddressBits);
  for (int step = 0; step < steps; ++step) {
    const Value middle = (low + high) >> 1;
    const Value probe = axis == 0 ? gather(padded, {middle}) : take_along(padded, axis, middle);
    const Value stays_left = (right ? probe > x : probe >= x) | (low >= high);
    low = where(stays_left, low, middle + 1);
    high = where(stays_left, middle, high);
  }
  return low;
}

void add_sorting(Table& table) {
  table.add("sort", "self, dim=-1, descending=False", Same,
            [](Value x, std::int64_t dim, bool descending) {
              return first_sorted(x, {}, dim, descending);
            });
  table.add("sort.stable", "self, stable, dim=-1, descending=False", Same,
            [](Value x, Unused, std::int64_t dim, bool descending) {
              return first_sorted(x, {}, dim, descending);
            });
  table.add("topk", "self, k, dim=-1, largest=True, sorted=True", Same, first_sorted);
  table.add("kthvalue", "self, k, dim=-1, keepdim=False", Same, kth_value);
  table.add("median", "self", Same, median<false>);
  table.add("nanmedian", "self", Same, median<true>);
  table.add("median.dim", "self, dim, keepdim=False", Same, median_along<false>);
  table.add("nanmedian.dim", "self, dim, keepdim=False", Same, median_along<true>);
  table.add("mode", "self, dim=-1, keepdim=False", Same, mode);
  table.add("searchsorted.Tensor searchsorted.Scalar",
            "sorted_sequence, self, out_int32=False, right=False, side=None, sorter=None", Promote,
            search);
  table.add("bucketize.Tensor bucketize.Scalar", "self, boundaries, out_int32=False, right=False",
            Promote, [](Value x, Value boundaries, bool as_int32, bool right) {
              return search(boundaries, x, as_int32, right, {}, {});
            });
  table.add("histc", "self, bins=100, min=0, max=0", Same, histogram);
  table.add("nonzero_static", "self, size, fill_value=-1", Keep, nonzero_static);
}

}  // namespace firesteel::aten
