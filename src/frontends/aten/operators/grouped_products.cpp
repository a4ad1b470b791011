// The products of a mixture of experts: one for each group, over as many rows as the run finds for
// it. Each group's weights are packed or quantised like any others, and an empty group costs
// nothing.
#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// Each group is a kernel to compile.
constexpr std::int64_t kMostGroups = 4096;

struct Group {
  Size start;
  Size length;
};

// `ends` has where each stops among `total` positions. One more group holds what is left.
std::vector<Group> find_groups(Value ends, const Size& total) {
  require(ends.rank() == 1 && is_integer(ends.dtype()), "offs must be one row of integers");
  const std::int64_t count = fix_size(ends, ends.size(0), "the number of groups");
  support(count <= kMostGroups, text("more than {} groups", kMostGroups));
  ends = with_sizes_spelled(to_long(ends), {count});
  const Value lengths = ends - narrow(pad(ends, {1}, {0}, std::int64_t{0}), 0, 0, count);
  require_when_run((lengths >= 0) & (ends <= size_like(ends, total)), ErrorKind::Runtime,
                   "offs must rise, and stay within the tensor");
  const std::int64_t hint =
      std::max<std::int64_t>(total.hint() / std::max<std::int64_t>(count, 1), 1);
  std::vector<Group> groups;
  Size start;
  for (const Size& length : find_sizes(lengths, {0, total.range().high}, hint)) {
    groups.push_back({start, length});
    start = start + length;
  }
  groups.push_back({start, total - start});
  return groups;
}

Value part_of(Value x, int axis, const Group& group) {
  return narrow(x, axis, group.start, group.length);
}

// The groups cut the axis of the matrix that the product keeps. What none covers gives zeros.
Value multiply_by_batch(Value a, Value b, Value ends) {
  const int axis = a.rank() == 2 ? 0 : 1;
  const Value matrix = axis == 0 ? a : b;
  const Value batch = axis == 0 ? b : a;
  require_shape(ends, {batch.size(0)}, "offs");
  const std::vector<Group> groups = find_groups(ends, matrix.size(axis));
  Values pieces;
  for (const Group& group : std::span(groups).first(groups.size() - 1)) {
    const Value own = select(batch, 0, std::ssize(pieces));
    pieces.push_back(axis == 0 ? matmul(part_of(a, 0, group), own)
                               : matmul(own, part_of(b, 1, group)));
  }
  Shape rest = {a.size(a.rank() - 2), b.size(b.rank() - 1)};
  rest[axis] = groups.back().length;
  pieces.push_back(filled(a, rest, 0));
  return concatenate(pieces, axis);
}

// The groups cut the depth, as for the gradient of the weights.
Value multiply_along_depth(Value a, Value b, Value ends) {
  const std::vector<Group> groups = find_groups(ends, a.size(1));
  Values pieces = {filled(a, {0, a.size(0), b.size(1)}, 0)};
  for (const Group& group : std::span(groups).first(groups.size() - 1)) {
    pieces.push_back(unsqueeze(matmul(part_of(a, 1, group), part_of(b, 0, group)), 0));
  }
  return concatenate(pieces, 0);
}

Value grouped_product(Value a, Value b, std::optional<Raw> ends) {
  require(a.rank() >= 2 && a.rank() <= 3 && b.rank() >= 2 && b.rank() <= 3 && is_float(a.dtype()),
          "it needs float tensors of 2 or 3 dimensions");
  require_sizes(a, is_equal(a.size(a.rank() - 1), b.size(b.rank() - 2)),
                "the contracted sizes must be equal");
  require(ends.has_value() == (a.rank() == 2 || b.rank() == 2),
          "offs is needed if and only if an operand has 2 dimensions");
  if (ends)
    return a.rank() == b.rank() ? multiply_along_depth(a, b, *ends)
                                : multiply_by_batch(a, b, *ends);
  require_sizes(a, is_equal(a.size(0), b.size(0)), "the batch sizes must be equal");
  return matmul(a, b);
}

}  // namespace

void add_grouped_products(Table& table) {
  table.add("_grouped_mm", "self, mat2, offs=None, bias=None, out_dtype=None", Same,
            [](Context& context, Value a, Value b, std::optional<Raw> ends, const Argument& bias,
               OptionalDType dtype) {
              require(is_none(bias), "it takes no bias");
              require(dtype.value_or(context.dtype) == context.dtype,
                      "out_dtype must be that of the operands");
              return grouped_product(a, b, ends);
            });
  // What transformers calls in its place under torch.compile and torch.export.
  table.add("transformers.grouped_mm_fallback.default", "input, weight, offs", Same,
            grouped_product);
  table.add("transformers.grouped_mm_fallback_backward.default", "input, weight, offs, grad_output",
            Same, [](Value x, Value weights, Raw ends, Value upstream) {
              require(x.rank() == 2 && weights.rank() == 3 && upstream.rank() == 2,
                      "it needs rows and a batch of matrices");
              return Values{grouped_product(upstream, transpose(weights, 1, 2), ends),
                            grouped_product(transpose(x, 0, 1), upstream, ends)};
            });
}

}  // namespace firesteel::aten
