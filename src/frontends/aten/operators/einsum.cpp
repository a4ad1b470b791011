// Sums of products over labelled axes, as matrix products of two operands at a time.
#include <algorithm>
#include <cctype>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// A letter, or for an axis of the ellipsis its negative distance from the ellipsis's end.
using Labels = std::vector<int>;

struct Labelled {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Labels operator+(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Labels among(Labels labels, const Labels& others, bool present = true) {
  std::erase_if(labels, [&](int label) { return has(others, label) != present; });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  return among(std::move(labels), others, false);
}

Axes axes_of(const Labelled& x, const Labels& labels) {
  Axes axes;
  for (const int label : labels) {
    axes.push_back(static_cast<int>(std::ranges::find(x.labels, label) - x.labels.begin()));
  }
  return axes;
}

// The axes in the order of `labels`, with size 1 for each label that `x` lacks.
Value arranged(const Labelled& x, const Labels& labels) {
  Shape shape;
  for (const int axis : axes_of(x, labels)) {
    shape.push_back(axis < x.value.rank() ? x.value.size(axis) : 1);
  }
  return reshape(permute(x.value, axes_of(x, among(labels, x.labels))), shape);
}

Labelled summed_to(const Labelled& x, const Labels& kept) {
  const Axes axes = axes_of(x, without(x.labels, kept));
  return {squeeze(reduce(x.value, sum_combiner(x.value.dtype()), axes), axes),
          among(x.labels, kept)};
}

// A repeated label takes the diagonal. An axis of size 1 broadcasts, so it needs no label.
Labelled simplified(Labelled x) {
  for (int axis = 0; axis < x.value.rank();) {
    const int label = x.labels[axis];
    const int first = axes_of(x, {label})[0];
    if (first == axis) {
      ++axis;
      continue;
    }
    require_sizes(x.value, is_equal(x.value.size(first), x.value.size(axis)),
                  "a repeated subscript needs equal sizes");
    x.value = move_axis(diagonal(x.value, 0, first, axis), x.value.rank() - 2, first);
    x.labels.erase(x.labels.begin() + axis);
  }
  for (int axis = x.value.rank() - 1; axis >= 0; --axis) {
    if (x.value.size(axis) != 1) continue;
    x.value = squeeze(x.value, {axis});
    x.labels.erase(x.labels.begin() + axis);
  }
  return x;
}

Labelled contract(Labelled a, Labelled b, const Labels& kept) {
  a = summed_to(a, kept + b.labels);
  b = summed_to(b, kept + a.labels);
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, kept);
  const Labels inner = without(shared, kept);
  const Labels rows = without(a.labels, shared);
  const Labels columns = without(b.labels, shared);
  const Labels labels = batch + rows + columns;
  if (inner.empty()) return {times(arranged(a, labels), arranged(b, labels)), labels};

  const int first = static_cast<int>(batch.size());
  const auto matrices = [&](const Labelled& x, const Labels& down, const Labels& across) {
    const Value tall = merge_axes(arranged(x, batch + down + across), first, first + down.size());
    return merge_axes(tall, first + 1, tall.rank());
  };
  const Value product = matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  Shape sizes;
  for (const int axis : axes_of(a, rows)) sizes.push_back(a.value.size(axis));
  for (const int axis : axes_of(b, columns)) sizes.push_back(b.value.size(axis));
  return {regroup(product, first, first + 2, sizes), labels};
}

// An ellipsis in `subscripts` stands for `unnamed` axes.
Labels parse(std::string_view subscripts, int unnamed) {
  Labels labels;
  for (bool seen = false; !subscripts.empty();) {
    if (subscripts.starts_with("...") && !std::exchange(seen, true)) {
      labels = labels + axis_range(-unnamed, 0);
      subscripts.remove_prefix(3);
      continue;
    }
    require(std::isalpha(static_cast<unsigned char>(subscripts[0])) != 0,
            "'{}' is not a valid subscript", subscripts[0]);
    labels.push_back(subscripts[0]);
    subscripts.remove_prefix(1);
  }
  return labels;
}

// `path` holds the positions of each pair to contract; without it they go from left to right.
Value einsum(std::string equation, const Values& tensors, const Integers& path) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string inputs = equation.substr(0, arrow) + ',';
  require(std::ranges::count(inputs, ',') == std::ssize(tensors), "each operand needs subscripts");
  std::vector<Labelled> operands;
  Labels all;
  std::size_t start = 0;
  for (const Value tensor : tensors) {
    const std::string subscripts = inputs.substr(start, inputs.find(',', start) - start);
    start += subscripts.size() + 1;
    const Labels labels = parse(subscripts, tensor.rank() - std::ssize(parse(subscripts, 0)));
    require(std::ssize(labels) == tensor.rank(), "'{}' does not fit its operand", subscripts);
    operands.push_back(simplified({tensor, labels}));
    all = all + labels;
  }

  const int unnamed = -std::ranges::min(all + Labels{0});
  Labels wanted = parse(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), unnamed);
  for (int letter = 'A'; arrow == std::string::npos && letter <= 'z'; ++letter) {
    if (std::ranges::count(all, letter) == 1) wanted.push_back(letter);
  }
  for (const int label : wanted) {
    require(has(all, label) && std::ranges::count(wanted, label) == 1,
            "each subscript of the result must be an operand's, and appear once");
  }

  for (std::size_t step = 0; operands.size() > 1; step += 2) {
    const auto [first, second] = path.empty() ? std::pair<std::int64_t, std::int64_t>(0, 1)
                                              : std::pair(path.at(step), path.at(step + 1));
    require(first != second, "the path names one operand twice");
    const Labelled a = operands.at(std::min(first, second));
    const Labelled b = operands.at(std::max(first, second));
    operands.erase(operands.begin() + std::max(first, second));
    operands.erase(operands.begin() + std::min(first, second));
    Labels kept = wanted;
    for (const Labelled& other : operands) kept = kept + other.labels;
    // With a path, as in opt_einsum, the product goes to the end.
    operands.insert(path.empty() ? operands.begin() : operands.end(), contract(a, b, kept));
  }
  return arranged(summed_to(operands[0], wanted), wanted);
}

Value tensordot(Value a, Value b, const Integers& of_a, const Integers& of_b) {
  require(of_a.size() == of_b.size(), "both lists of dimensions must have one length");
  const Labels left = all_axes(a);
  Labels right = axis_range(a.rank(), a.rank() + b.rank());
  for (std::size_t i = 0; i < of_a.size(); ++i) {
    right.at(wrap_axis(of_b[i], b.rank())) = wrap_axis(of_a[i], a.rank());
  }
  const Labels wanted = without(left, right) + without(right, left);
  return arranged(contract(simplified({a, left}), simplified({b, right}), wanted), wanted);
}

}  // namespace

void add_einsum(Table& table) {
  table.add("einsum", "equation, tensors, path=None", Keep,
            [](const std::string& equation, Values tensors, const Integers& path) {
              const DType dtype = tensors.at(0).dtype();
              // Whether eager widens those depends on how it chooses to sum.
              support(is_float(part_type(dtype)) || dtype == DType::Int64,
                      "an einsum of narrow integers");
              for (Value& tensor : tensors) {
                support(tensor.dtype() == dtype, "an einsum of several dtypes");
                tensor = widen(tensor);
              }
              return to(einsum(equation, tensors, path), dtype);
            });
  table.add("tensordot", "self, other, dims_self, dims_other", Same, tensordot);
  table.add("inner", "self, other", Promote, [](Value a, Value b) {
    if (a.rank() == 0 || b.rank() == 0) return times(a, b);
    require_sizes(a, is_equal(a.shape().back(), b.shape().back()), "the last sizes must be equal");
    return tensordot(a, b, {-1}, {-1});
  });
  table.add("outer ger", "self, vec2", Promote, [](Value a, Value b) {
    require(a.rank() == 1 && b.rank() == 1, "it needs two vectors");
    return times(unsqueeze(a, 1), b);
  });
}

}  // namespace firesteel::aten
