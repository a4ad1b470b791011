// Operators whose results are as long as the data says.
#include <algorithm>
#include <array>

#include "frontends/aten/families.h"
#include "frontends/aten/found_sizes.h"

namespace firesteel::aten {
namespace {

// No tensor is this long, and a sum of two such sizes does not overflow.
constexpr std::int64_t kBeyondMemory = std::int64_t{1} << 61;

Values nonzero_by_axis(Value x) {
  const Value coordinates = nonzero_coordinates(with_an_axis(x));
  Values columns;
  for (int axis = 0; axis < std::max(x.rank(), 1); ++axis)
    columns.push_back(select(coordinates, 0, axis));
  return columns;
}

Value masked_select(Value x, Raw mask) {
  require(mask.dtype() == DType::Bool, "the mask must be bool, not {}", name_of(mask.dtype()));
  Values operands = {x, mask};
  expose_stretched_axes(operands);
  const Shape shape = broadcast_shape(operands);
  return gather(flatten(stretch(operands[0], shape)),
                {nonzero_positions(stretch(operands[1], shape))});
}

// int64 numbers in the order of `x`, in which NaN comes last and the two zeros are one.
Value ordered_keys(Value x) {
  if (!is_float(x.dtype())) return to_long(x);
  x = widen(detach(x));
  const Value magnitude = to_long(bits_of(abs(x)));
  return where(is_nan(x), highest(bits_of(x).dtype()), where(x < 0, -magnitude, magnitude));
}

// Of the slices along the first axis.
Value lexicographic_order(Value x) {
  const Size length = x.size(0);
  constexpr int kWorkForARow = 256;
  const Value keys = reshape(ordered_keys(x), {length, product(sub_shape(x.shape(), 1, x.rank()))});
  return routine(*x.graph, {"sort_rows", keys.shape(), 1, length * kWorkForARow}, std::array{keys},
                 {{DType::Int64, {length}}})[0];
}

// The results of unique along the first axis: one slice of each run of equal ones, the run of each
// slice, and the lengths of the runs. NaN equals nothing.
Values find_runs(Value x, bool sorts) {
  require(!is_complex(x.dtype()), "complex numbers have no order");
  Graph& graph = *x.graph;
  const Size length = x.size(0);
  const Value index = iota(graph, length);
  if (length == 0) return {x, index, index};
  const Value order = sorts ? lexicographic_order(x) : index;
  const Value sorted = sorts ? take(x, 0, order) : x;

  const Size first = is_positive(length);
  Value differs = not_equal(widen(narrow(sorted, 0, first, length - first)),
                            widen(narrow(sorted, 0, 0, length - first)));
  if (x.rank() > 1) differs = flatten(reduce(differs, Primitive::Maximum, axis_range(1, x.rank())));
  const Value starts_run = with_sizes_spelled(pad(differs, {first}, {0}, 1), {length});
  const Value starts = length == 1 ? index : nonzero_positions(starts_run);

  const Value bounds = concatenate(std::array{starts, reshape(size_like(index, length), {1})}, 0);
  const Value runs = scan(to_long(starts_run), Primitive::Add, 0) - 1;
  return {take(sorted, 0, starts), sorts ? scatter(zeros_like(index), runs, {order}) : runs,
          narrow(bounds, 0, 1, starts.size(0)) - starts};
}

// What is not asked for is empty.
Values unique_elements(Value x, bool sorts, bool inverse, bool counts) {
  const Values results = find_runs(flatten(x), sorts);
  const Value nothing = filled(results[1], {0}, 0);
  return {results[0], inverse ? reshape(results[1], x.shape()) : nothing,
          counts ? results[2] : nothing};
}

// Here eager gives all three in any case.
Values unique_slices(Value x, std::int64_t dim, bool sorts) {
  require(x.rank() > 0, "it needs a tensor with at least one dimension");
  const int axis = wrap_axis(dim, x.rank());
  x = move_axis(x, axis, 0);
  require_sizes(x, has_elements(sub_shape(x.shape(), 1, x.rank())),
                "only the chosen dimension may be empty");
  Values results = find_runs(x, sorts);
  results[0] = move_axis(results[0], 0, axis);
  return results;
}

Values unique_consecutive(Value x, bool inverse, bool counts, std::optional<std::int64_t> dim) {
  return dim ? unique_slices(x, *dim, false) : unique_elements(x, false, inverse, counts);
}

// The fault comes before any size that is found from the result.
Value nonnegative(Value x, const std::string& message) {
  x = to_long(x);
  return maximum(check(x, x >= 0, ErrorKind::Runtime, message), 0);
}

// Each position counts the runs that end at or before it.
Value repeated_by_scans(Value counts, const Size& length) {
  require_when_run(counts >= 0, ErrorKind::Runtime, "repeats can not be negative");
  require_when_run(equal(sum(counts, {0}), size_like(counts, length)), ErrorKind::Runtime,
                   "output_size is not the sum of repeats");
  const Value ends = clamp(scan(counts, Primitive::Add, 0), 0, size_like(counts, length));
  const Value marks =
      scatter(filled(counts, {length + 1}, 0), number_like(counts, 1), {ends}, Primitive::Add);
  return scan(narrow(marks, 0, 0, length), Primitive::Add, 0);
}

// For [2, 0, 1], [0, 0, 2].
Value repeated_positions(Value repeats, std::optional<Size> length) {
  require(repeats.rank() == 1 && is_integer(repeats.dtype()),
          "repeats must be a vector of integers");
  const Value counts = to_long(repeats);
  if (counts.size(0) == 0) return counts;
  const std::string negative = "repeats can not be negative";
  if (!length) {
    length =
        find_count(sum(nonnegative(counts, negative), {0}), {.low = 0}, 2 * counts.size(0).hint());
  }
  if (static_cast<const RecordedGraph*>(counts.graph)->has_only_kernels)
    return repeated_by_scans(counts, *length);
  const RoutineAttributes fill{
      .name = "repeat_positions",
      .arguments = {counts.size(0), *length},
      .work = counts.size(0) * 8 + *length,
      .faults = {{ErrorKind::Runtime, negative},
                 {ErrorKind::Runtime, "output_size is not the sum of repeats"}}};
  return routine(*counts.graph, fill, std::array{counts}, {{DType::Int64, {*length}}})[0];
}

Value repeat_slices(Value x, Raw repeats, std::optional<std::int64_t> dim,
                    const std::optional<Size>& length) {
  if (!dim) x = flatten(x);
  require(x.rank() > 0, "it needs a tensor with at least one dimension");
  require(repeats.rank() <= 1, "repeats must have at most one dimension");
  const int axis = wrap_axis(dim.value_or(0), x.rank());
  const Shape each = {x.size(axis)};
  return take(x, axis, repeated_positions(stretch(repeats, each), length));
}

// One more than the largest of `labels`, which are not negative.
Size count_classes(Value labels, DType dtype, const Size& least) {
  const Value largest = reduce(flatten(labels), Primitive::Maximum, {0});
  const Value count = maximum(minimum(largest, kBeyondMemory) + 1, size_like(labels, least));
  Range range{.low = std::max<std::int64_t>(least.range().low, 0)};
  if (dtype != DType::Int64)
    range.high = std::max(std::get<std::int64_t>(highest(dtype)) + 1, least.range().high);
  constexpr std::int64_t kTypicalClasses = 16;
  return find_count(count, range, std::max(least.hint(), kTypicalClasses));
}

Value bincount(Raw x, std::optional<Raw> weights, const Size& least) {
  const std::string message = "bincount only supports 1-d non-negative integral inputs";
  require(x.rank() == 1 && is_integer(x.dtype()), "{}", message);
  require_sizes(x, is_at_most(0, least), "minlength must not be negative");
  const Value labels = nonnegative(x, message);
  if (x.size(0) == 0) return filled(labels, {least}, 0);
  require_when_run(to_long(x) >= 0, ErrorKind::Runtime, message);
  Value terms = number_like(labels, 1);
  if (weights) {
    require_shape(*weights, x.shape(), "weights");
    terms = weights->dtype() == DType::Float32 ? *weights : to(*weights, DType::Float64);
  }
  return scatter(filled(terms, {count_classes(labels, x.dtype(), least)}, 0), terms, {labels},
                 Primitive::Add);
}

Value one_hot(Value x, Size classes) {
  require(x.dtype() == DType::Int64, "it needs an int64 tensor");
  if (classes == -1) {
    require_sizes(x, has_elements(x.shape()),
                  "an empty tensor does not tell the number of classes");
    classes = count_classes(nonnegative(x, "Class values must be non-negative"), x.dtype(), 1);
  }
  const Value labels = checked_index(x, classes, ErrorKind::Runtime);
  return to_long(equal(unsqueeze(labels, x.rank()), iota(*x.graph, classes)));
}

Tensor narrow_from(Context& context, const Tensor& x, std::int64_t dim, Raw start,
                   const Size& length) {
  require(start.rank() == 0 && is_integer(start.dtype()), "start must be an integer without axes");
  const Size size = x.shape().at(wrap_axis(dim, x.rank()));
  const Value limit = size_value(context.graph, size);
  Value first = to_long(start);
  first = check(first, (first >= -limit) & (first <= limit), ErrorKind::Index,
                "the start is out of range");
  first = clamp(where(first < 0, first + limit, first), 0, limit);
  return context.apply("narrow",
                       {x, Size(dim), find_size(first, {0, size.range().high}, 0), length});
}

Tensors split_by(Context& context, const Tensor& x, Raw places, std::int64_t dim) {
  require(places.rank() <= 1 && places.dtype() == DType::Int64,
          "it needs an int64 number or vector");
  if (places.rank() == 0) {
    support(known(places) || !context.call.expected.empty(),
            "a number of pieces that depends on the data");
    const Size count = known(places) ? static_cast<std::int64_t>(*known(places))
                                     : std::ssize(context.call.expected);
    if (!known(places)) {
      require_sizes(places, is_equal(find_count(places, {.low = 1}, count.constant()), count),
                    "there are {} pieces", count.constant());
    }
    return context.apply_all("tensor_split.sections", {x, count, Size(dim)});
  }
  const Size size = x.shape().at(wrap_axis(dim, x.rank()));
  const Value limit = size_value(context.graph, size);
  const Value inside = clamp(where(places < 0, places + limit, places), 0, limit);
  const std::int64_t count = fix_size(places, places.size(0), "the number of places");
  const Shape ends =
      find_sizes(with_sizes_spelled(inside, {count}), {0, size.range().high}, size.hint() / 2);
  return context.apply_all("tensor_split.indices", {x, List(ends.begin(), ends.end()), Size(dim)});
}

void add_unique(Table& table) {
  table.add("_unique2", "self, sorted=True, return_inverse=False, return_counts=False", Keep,
            [](Value x, Unused, bool inverse, bool counts) {
              return unique_elements(x, true, inverse, counts);
            });
  table.add("_unique", "self, sorted=True, return_inverse=False", Keep,
            [](Value x, Unused, bool inverse) {
              const Values results = unique_elements(x, true, inverse, false);
              return Values{results[0], results[1]};
            });
  table.add("unique_dim", "self, dim, sorted=True, return_inverse=False, return_counts=False", Keep,
            [](Value x, std::int64_t dim) { return unique_slices(x, dim, true); });
  table.add("unique_consecutive", "self, return_inverse=False, return_counts=False, dim=None", Keep,
            unique_consecutive);
  table.add("unique_dim_consecutive", "self, dim, return_inverse=False, return_counts=False", Keep,
            [](Value x, std::int64_t dim) { return unique_slices(x, dim, false); });
}

}  // namespace

void add_selection(Table& table) {
  table.add("nonzero argwhere", "self", Keep,
            [](Value x) { return transpose(nonzero_coordinates(x), 0, 1); });
  table.add("nonzero_numpy", "self", Keep, nonzero_by_axis);
  table.add("where", "condition", Keep, nonzero_by_axis);
  table.add("masked_select", "self, mask", Keep, masked_select);
  add_unique(table);
  table.add("repeat_interleave.Tensor", "repeats, output_size=None", Keep,
            [](Raw repeats, const std::optional<Size>& length) {
              return to(repeated_positions(repeats, length), repeats.dtype());
            });
  table.add("repeat_interleave.self_Tensor", "self, repeats, dim=None, output_size=None", Keep,
            repeat_slices);
  table.add("bincount", "self, weights=None, minlength=0", Keep, bincount);
  table.add("one_hot", "self, num_classes=-1", Keep, one_hot);
  table.view("narrow.Tensor", "self, dim, start, length", narrow_from);
  table.add("tensor_split.tensor_indices_or_sections", "self, tensor_indices_or_sections, dim=0",
            Keep, split_by);
}

}  // namespace firesteel::aten
