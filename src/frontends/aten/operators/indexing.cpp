#include <algorithm>

#include "frontends/aten/families.h"
#include "frontends/aten/found_sizes.h"
#include "ir/graph/control.h"

namespace firesteel::aten {
namespace {

using IndexList = std::vector<std::optional<Raw>>;

bool is_mask(const std::optional<Raw>& index) { return index && is_unsigned(index->dtype()); }

void require_mask(Value x, int axis, Value mask) {
  require(axis + mask.rank() <= x.rank(), "too many indices for {} dimensions", x.rank());
  require_shape(mask, sub_shape(x.shape(), axis, axis + mask.rank()), "the mask");
}

// NumPy's rule: the indices broadcast together, and their axes take the place of the indexed ones
// if those are neighbours, and otherwise come first. A mask stands for its nonzero coordinates.
Values advanced_indices(Value x, const IndexList& list) {
  Axes indexed;
  Axes masked;
  Values given;
  int next = 0;
  for (const std::optional<Raw>& index : list) {
    if (!is_mask(index)) {
      if (index) indexed.push_back(next);
      if (index) given.push_back(*index);
      ++next;
      continue;
    }
    support(index->rank() > 0, "a mask without dimensions");
    require_mask(x, next, *index);
    const Value coordinates = nonzero_coordinates(*index);
    for (int axis = 0; axis < index->rank(); ++axis) {
      masked.push_back(next);
      indexed.push_back(next++);
      given.push_back(select(coordinates, 0, axis));
    }
  }
  require(next <= x.rank(), "too many indices for {} dimensions", x.rank());
  require(!given.empty(), "it needs at least one index");
  expose_stretched_axes(given);
  const Shape common = broadcast_shape(given);
  const int width = static_cast<int>(common.size());
  const int count = static_cast<int>(given.size());
  const int start = indexed.back() - indexed.front() + 1 == count ? indexed.front() : 0;
  const int rank = x.rank() - count + width;
  Values indices;
  for (int axis = 0, used = 0; axis < x.rank(); ++axis) {
    if (used < count && indexed[used] == axis) {
      Value index = given[used];
      if (product(common) == 0) {
        index = to_long(index);
      } else if (std::ranges::count(masked, axis) == 0) {
        // An index is at fault only if something is chosen.
        if (is_found(product(common))) index = stretch(index, common);
        index = wrapped_index(index, x.size(axis));
      }
      indices.push_back(along(index, start + width - index.rank(), rank));
      ++used;
    } else {
      indices.push_back(
          along(iota(*x.graph, x.size(axis)), axis < start ? axis : axis - used + width, rank));
    }
  }
  return indices;
}

// One position for each element of a mask is cheaper than its coordinates.
Value read_at(Value x, IndexList list) {
  for (int axis = 0; axis < std::ssize(list); ++axis) {
    std::optional<Raw>& index = list[axis];
    if (!is_mask(index) || index->rank() < 2) continue;
    require_mask(x, axis, *index);
    x = merge_axes(x, axis, axis + index->rank());
    index = Raw{flatten(truth(*index))};
  }
  return gather(x, advanced_indices(x, list));
}

Value without_leading_ones(Value x, int rank) { return squeeze(x, axis_range(0, x.rank() - rank)); }

// x[mask] = values needs no count of the chosen elements if all of them get the same values.
OptionalValue put_under_mask(Value x, const IndexList& list, Value values, bool accumulate) {
  const auto mask = std::ranges::find_if(list, is_mask);
  const auto is_given = [](const std::optional<Raw>& index) { return index.has_value(); };
  if (mask == list.end() || std::ranges::count_if(list, is_given) > 1) return std::nullopt;
  const int first = static_cast<int>(mask - list.begin());
  const int width = (*mask)->rank();
  require_mask(x, first, **mask);
  const int rank = x.rank() - width + 1;
  values = without_leading_ones(values, rank);
  values = along(values, rank - values.rank(), rank);
  if (values.size(first) != 1) return std::nullopt;
  values = stretch(regroup(values, first, first + 1, Shape(width, 1)), x.shape());
  const Value chosen = accumulate ? to(plus(widen(x), widen(values)), x.dtype()) : values;
  return where(along(truth(**mask), first, x.rank()), chosen, x);
}

Value combine_at(Value x, Value updates, const Values& indices, std::optional<Primitive> combiner) {
  if (!combiner) return scatter(x, updates, indices);
  return to(scatter(widen(x), widen(updates), indices, combiner), x.dtype());
}

std::optional<Primitive> sum_if(bool accumulate, DType dtype) {
  return accumulate ? std::optional(sum_combiner(dtype)) : std::nullopt;
}

Value index_put(Value x, const IndexList& list, Value values, bool accumulate) {
  values = to(values, x.dtype());
  if (const OptionalValue result = put_under_mask(x, list, values, accumulate)) return *result;
  const Values indices = advanced_indices(x, list);
  values = stretch(without_leading_ones(values, indices[0].rank()), broadcast_shape(indices));
  return combine_at(x, values, indices, sum_if(accumulate, x.dtype()));
}

// The indices of whole slices along `dim`, for the index_* operators.
Values slice_indices(Value x, std::int64_t dim, Value index, ErrorKind fault) {
  require(index.rank() <= 1, "the index must be a vector");
  x = with_an_axis(x);
  const int axis = wrap_axis(dim, x.rank());
  return indices_across(x, axis, checked_index(with_an_axis(index), x.size(axis), fault));
}

Value index_select(Value x, std::int64_t dim, Raw index) {
  const ErrorKind fault = wrap_axis(dim, x.rank()) == 0 ? ErrorKind::Index : ErrorKind::Runtime;
  const Value chosen = gather(with_an_axis(x), slice_indices(x, dim, index, fault));
  return x.rank() == 0 ? reshape(chosen, {}) : chosen;
}

Values element_indices(Value x, std::int64_t dim, Value index) {
  x = with_an_axis(x);
  const int axis = wrap_axis(dim, x.rank());
  require(with_an_axis(index).rank() == x.rank(),
          "the index needs as many dimensions as the tensor");
  for (int other = 0; other < index.rank(); ++other) {
    if (other == axis) continue;
    require_sizes(
        x, either(is_at_most(index.size(other), x.size(other)), 1 - has_elements(index.shape())),
        "the index must not be longer than the tensor in dimension {}", other);
  }
  return indices_along(checked_index(with_an_axis(index), x.size(axis), ErrorKind::Runtime), axis);
}

Value gather_along(Value x, std::int64_t dim, Raw index) {
  if (product(index.shape()) == 0) return filled(x, index.shape(), 0);
  return reshape(gather(with_an_axis(x), element_indices(x, dim, index)), index.shape());
}

std::optional<Primitive> combiner_named(const std::string& name, DType dtype) {
  if (name.empty()) return std::nullopt;
  if (name == "sum" || name == "add" || name == "mean") return sum_combiner(dtype);
  if (name == "prod" || name == "multiply") return product_combiner(dtype);
  require(name == "amax" || name == "amin", "unknown reduction '{}'", name);
  return name == "amax" ? Primitive::Maximum : Primitive::Minimum;
}

// An empty `reduction` overwrites.
Value reduce_at(Value x, Value updates, const Values& indices, const std::string& reduction,
                bool include_self = true) {
  const auto combiner = combiner_named(reduction, x.dtype());
  Value base = with_an_axis(x);
  if (!include_self) {
    base = scatter(base, number_like(x, identity_of(*combiner, x.dtype())), indices);
  }
  if (reduction != "mean") return reshape(combine_at(base, updates, indices, combiner), x.shape());
  const Value total = scatter(widen(base), widen(updates), indices, combiner);
  const Value count = maximum(scatter(filled(total, total.shape(), include_self ? 1 : 0),
                                      number_like(total, 1), indices, combiner),
                              1);
  Value mean = total / count;
  if (!is_float(x.dtype())) mean = mean - to(mean * count > total, x.dtype());
  return reshape(to(mean, x.dtype()), x.shape());
}

// For the index_* operators.
Value reduce_slices(Value x, std::int64_t dim, Value index, Value source,
                    const std::string& reduction, bool include_self = true) {
  const Values indices = slice_indices(x, dim, index, ErrorKind::Index);
  Shape shape = with_an_axis(x).shape();
  shape[wrap_axis(dim, x.rank())] = product(index.shape());
  require_shape(with_an_axis(source), shape, "the source");
  return reduce_at(x, source, indices, reduction, include_self);
}

Value scatter_along(Value x, std::int64_t dim, Value index, Value source,
                    const std::string& reduction = "", bool include_self = true) {
  require(source.dtype() == x.dtype(), "self and src must have one dtype");
  if (product(index.shape()) == 0) return x;
  if (source.rank() > 0) {
    source = slice(source, Shape(source.rank(), 0), Shape(source.rank(), 1),
                   with_an_axis(index).shape());
  }
  return reduce_at(x, source, element_indices(x, dim, index), reduction, include_self);
}

// Through a mask, so that a repeated index counts once in the filler's gradient.
Value index_fill(Value x, std::int64_t dim, Raw index, Scalar filler) {
  require(index.rank() <= 1, "the index must be a vector");
  const int axis = wrap_axis(dim, x.rank());
  const Value rows = with_an_axis(x);
  const Value yes = truth(number_like(index, 1));
  const Value chosen = scatter(filled(yes, {rows.size(axis)}, 0), yes,
                               {wrapped_index(with_an_axis(index), rows.size(axis))});
  return reshape(where(along(chosen, axis, rows.rank()), filler, rows), x.shape());
}

Value flat_index(Value x, Value index) { return wrapped_index(index, product(x.shape())); }

Value put(Value x, Raw index, Value source, bool accumulate) {
  require_sizes(x, is_equal(product(index.shape()), product(source.shape())),
                "the source needs one element for each index");
  return reshape(combine_at(flatten(x), flatten(source), {flat_index(x, flatten(index))},
                            sum_if(accumulate, x.dtype())),
                 x.shape());
}

Value masked_scatter(Value x, Raw mask, Value source) {
  require(mask.dtype() == DType::Bool, "the mask must be bool, not {}", name_of(mask.dtype()));
  require(source.dtype() == x.dtype(), "self and source must have one dtype");
  const Shape shape = broadcast_shape({x, mask});
  const Value chosen = flatten(stretch(mask, shape));
  const Value counts = scan(to_long(chosen), Primitive::Add, 0);
  const Size available = product(source.shape());
  require_when_run(counts <= size_like(counts, available), ErrorKind::Runtime,
                   "Number of elements of source < number of ones in mask");
  const Value supply = pad(flatten(source), {0}, {1 - is_positive(available)}, 0);
  const Value next = gather(supply, {clamp(counts - 1, 0, size_like(counts, supply.size(0) - 1))});
  return reshape(where(chosen, next, flatten(stretch(x, shape))), shape);
}

Value embedding(Value weights, Raw indices, Term padding, bool by_frequency) {
  require(weights.rank() == 2, "weight must have 2 dimensions");
  const Value index = checked_index(indices, weights.size(0), ErrorKind::Index);
  Value rows = take(weights, 0, index);
  const auto per_row = [&](Value x) { return unsqueeze(x, index.rank()); };
  if (by_frequency) {
    const Value counts = scatter(filled(index, {weights.size(0)}, 0), number_like(index, 1),
                                 {index}, Primitive::Add);
    rows = with_slope(rows, rows,
                      to(1 / to(per_row(take(counts, 0, index)), DType::Float64), rows.dtype()));
  }
  if (known(padding.value).value_or(0) < 0) return rows;
  return gated(rows, per_row(not_equal(index, padding.value)));
}

// For the operators whose indices may be anything where a mask is false.
IndexList clamped(Value x, IndexList list) {
  for (int axis = 0; axis < std::ssize(list); ++axis) {
    if (!list[axis]) continue;
    const Value size = size_like(*list[axis], x.shape().at(axis));
    list[axis] = Raw{clamp(*list[axis], -size, size - 1)};
  }
  return list;
}

Value masked_index(Value x, Raw mask, const IndexList& list, Scalar filler) {
  if (product(x.shape()) == 0) {
    Shape shape = x.shape();
    for (Size& size : shape) size = max(size, 1);
    support(list.size() == shape.size(), "an empty tensor with dimensions that are not indexed");
    x = filled(x, shape, filler);
  }
  return where(mask, gather(x, advanced_indices(x, clamped(x, list))), filler);
}

Value embedding_renorm(Value weights, Raw indices, Scalar limit, double order) {
  require(weights.rank() == 2, "weight must have 2 dimensions");
  const Value rows = wrapped_index(flatten(indices), weights.size(0));
  const Value chosen = take(weights, 0, rows);
  const Value norm = vector_norm(chosen, order, {1});
  return scatter(weights, where(norm > limit, chosen * (limit / (norm + 1e-7)), chosen),
                 indices_across(weights, 0, rows));
}

// A routine needs the whole table in memory, which must not cost a copy of it.
bool lies_in_rows(Value table) {
  const auto* const own = std::get_if<InputAttributes>(&table.node().attributes);
  if (own == nullptr || static_cast<const RecordedGraph*>(table.graph)->has_only_kernels)
    return false;
  const std::vector<Input>& inputs = table.graph->inputs;
  const auto given = std::ranges::find(inputs, table.id, &Input::node);
  return given != inputs.end() && given->strides == contiguous_strides(table.shape());
}

// Unlike a scatter, it shares the bags among threads and fetches rows ahead.
Value pooled_rows(Value table, Value rows, Value starts, OptionalValue factors, const Size& bags,
                  const Size& padding) {
  const Size width = table.size(1);
  Values operands = {table, rows, starts};
  if (factors) operands.push_back(flatten(*factors));
  const Shape arguments = {table.size(0),  width,   rows.size(0),
                           starts.size(0), padding, factors ? 1 : 0};
  return routine(*table.graph, {"pool_rows", arguments, bags, (rows.size(0) + bags) * (width + 16)},
                 operands, {{DType::Float32, {bags, width}}})[0];
}

// Results: the bags, each index's bag, the size of each bag, and where each maximum came from.
Values embedding_bag(Context& context, Value weights, Raw indices, Raw offsets, bool by_frequency,
                     std::int64_t mode, Unused /*sparse*/, OptionalValue factors,
                     bool include_last_offset, const std::optional<Size>& padding) {
  require(weights.rank() == 2 && offsets.rank() == 1, "weight or offsets has the wrong rank");
  const Value rows = checked_index(flatten(indices), weights.size(0), ErrorKind::Runtime);
  const Size bags = offsets.size(0) - (include_last_offset ? 1 : 0);
  const Value starts = checked_index(offsets, rows.size(0) + 1, ErrorKind::Runtime);
  const Size first = is_positive(offsets.size(0));
  require_when_run(equal(narrow(starts, 0, 0, first), 0), ErrorKind::Runtime,
                   "offsets[0] has to be 0");
  const Size later = offsets.size(0) - first;
  require_when_run(narrow(starts, 0, first, later) >= narrow(starts, 0, 0, later),
                   ErrorKind::Runtime, "offsets must not fall");
  const Value one = number_like(rows, 1);
  const Value marks = scatter(filled(rows, {rows.size(0) + 1}, 0), one, {starts}, Primitive::Add);
  const Value bag = scan(narrow(marks, 0, 0, rows.size(0)), Primitive::Add, 0) - 1;
  // What belongs to no bag goes to a spare one.
  const Value spare = size_like(bag, bags);
  const Value target =
      where(equal(rows, size_like(rows, padding.value_or(-1))) | (bag < 0), spare, bag);
  const auto collect = [&](Value items, Primitive combiner) {
    const Value start =
        filled(items, {bags + 1, items.size(1)}, identity_of(combiner, items.dtype()));
    return scatter(start, items, indices_across(start, 0, target), combiner);
  };
  Value items = embedding(weights, {rows}, {number_like(rows, -1)}, by_frequency);
  if (factors) require_shape(flatten(*factors), rows.shape(), "per_sample_weights");
  if (factors) items = items * unsqueeze(flatten(*factors), 1);
  const Value counts = collect(filled(rows, {rows.size(0), 1}, 1), Primitive::Add);
  Value result = collect(items, mode == 2 ? Primitive::Maximum : Primitive::Add);
  Value winners = flatten(counts);
  if (mode == 2) {
    const Value wins = equal(items, take(result, 0, target));
    // The first of equal maxima wins. An empty bag reads a row 0 that is put behind the others.
    const Value end = size_like(rows, rows.size(0));
    const Value place = collect(where(wins, positions(items, 0), end), Primitive::Minimum);
    winners = take(pad(rows, {0}, {1}, 0), 0, minimum(place, end));
    result = where(counts > 0, with_gradient_of(result, take_along(weights, 0, winners)), 0);
  }
  result = narrow(result, 0, 0, bags);
  if (mode != 2 && result.dtype() == DType::Float32 && lies_in_rows(weights)) {
    result = with_gradient_of(
        pooled_rows(weights, rows, starts, factors, bags, padding.value_or(-1)), result);
  }
  if (mode == 1) result = result / to(maximum(narrow(counts, 0, 0, bags), 1), result.dtype());
  Values results = {result, bag, narrow(flatten(counts), 0, 0, bags), narrow(winners, 0, 0, bags)};
  // Eager leaves out or pads those that its backward pass will not read.
  for (std::size_t i = 1; i < results.size(); ++i) {
    results[i] = to(results[i], promote_types(indices.dtype(), offsets.dtype()));
    const Expected* expected = context.expected(i);
    if (expected != nullptr && expected->type != results[i].node().type) {
      results[i] = constant(context.graph, expected->type, 0);
    }
  }
  return results;
}

void add_reads(Table& table) {
  table.add("index.Tensor _unsafe_index.Tensor", "self, indices", Keep, read_at);
  table.add("index_select", "self, dim, index", Keep, index_select);
  table.add("gather", "self, dim, index, sparse_grad=False", Keep, gather_along);
  table.derive("index_select.out", Form::Out, "index_select");
  table.derive("gather.out", Form::Out, "gather");
  table.add("take", "self, index", Keep,
            [](Value x, Raw index) { return gather(flatten(x), {flat_index(x, index)}); });
  table.add("embedding", "weight, indices, padding_idx=-1, scale_grad_by_freq=False, sparse=False",
            Keep, embedding);
  table.add("_unsafe_masked_index", "self, mask, indices, fill", Keep, masked_index);
  table.add("embedding_renorm", "self, indices, max_norm, norm_type", Same, embedding_renorm);
  table.add("_embedding_bag _embedding_bag_forward_only",
            "weight, indices, offsets, scale_grad_by_freq=False, mode=0, sparse=False, "
            "per_sample_weights=None, include_last_offset=False, padding_idx=-1",
            Same, embedding_bag);
  table.add("embedding_bag",
            "weight, indices, offsets, scale_grad_by_freq=False, mode=0, sparse=False, "
            "per_sample_weights=None, include_last_offset=False",
            Same,
            [](Context& context, Value weights, Raw indices, Raw offsets, bool by_frequency,
               std::int64_t mode, Unused, OptionalValue factors, bool include_last) {
              return embedding_bag(context, weights, indices, offsets, by_frequency, mode, {},
                                   factors, include_last, {});
            });
  // Here a negative padding_idx counts from the end.
  table.add("embedding_bag.padding_idx",
            "weight, indices, offsets, scale_grad_by_freq, mode, sparse, per_sample_weights, "
            "include_last_offset, padding_idx",
            Same,
            [](Context& context, Value weights, Raw indices, Raw offsets, bool by_frequency,
               std::int64_t mode, Unused, OptionalValue factors, bool include_last,
               std::optional<Size> padding) {
              if (padding) {
                const Size rows = weights.shape().at(0);
                require_sizes(weights, both(is_at_most(-rows, *padding), is_less(*padding, rows)),
                              "padding_idx is out of range");
                padding = *padding + rows * is_positive(-*padding);
              }
              return embedding_bag(context, weights, indices, offsets, by_frequency, mode, {},
                                   factors, include_last, padding);
            });
}

void add_slice_writes(Table& table) {
  table.add("index_put _unsafe_index_put", "self, indices, values, accumulate=False", Keep,
            index_put);
  table.add("_index_put_impl", "self, indices, values, accumulate=False, unsafe=False", Keep,
            index_put);
  table.add("_unsafe_masked_index_put_accumulate", "self, mask, indices, values", Keep,
            [](Value x, Raw mask, const IndexList& list, Value values) {
              if (product(x.shape()) == 0) return x;
              return index_put(x, clamped(x, list), where(mask, values, 0), true);
            });
  table.add("index_copy", "self, dim, index, source", Keep,
            [](Value x, std::int64_t dim, Raw index, Value source) {
              return reduce_slices(x, dim, index, source, "");
            });
  table.add("index_add", "self, dim, index, source, alpha=1", Same,
            [](Value x, std::int64_t dim, Raw index, Value source, Scalar alpha) {
              return reduce_slices(x, dim, index, known(alpha) == 1 ? source : times(source, alpha),
                                   "sum");
            });
  table.add("index_reduce", "self, dim, index, source, reduce, include_self=True", Same,
            [](Value x, std::int64_t dim, Raw index, Value source, const std::string& reduction,
               bool include_self) {
              return reduce_slices(x, dim, index, source, reduction, include_self);
            });
  table.add("index_fill.int_Scalar index_fill.int_Tensor", "self, dim, index, value", Keep,
            index_fill);
}

void add_element_writes(Table& table) {
  table.add("scatter.src", "self, dim, index, src", Keep,
            [](Value x, std::int64_t dim, Raw index, Value source) {
              return scatter_along(x, dim, index, source);
            });
  table.add("scatter.value", "self, dim, index, value", Keep,
            [](Value x, std::int64_t dim, Raw index, Scalar source) {
              return scatter_along(x, dim, index, source);
            });
  table.add("scatter.reduce", "self, dim, index, src, reduce", Keep,
            [](Value x, std::int64_t dim, Raw index, Value source, const std::string& reduction) {
              return scatter_along(x, dim, index, source, reduction);
            });
  table.add("scatter.value_reduce", "self, dim, index, value, reduce", Keep,
            [](Value x, std::int64_t dim, Raw index, Scalar source, const std::string& reduction) {
              return scatter_along(x, dim, index, source, reduction);
            });
  table.add("scatter_add", "self, dim, index, src", Keep,
            [](Value x, std::int64_t dim, Raw index, Value source) {
              return scatter_along(x, dim, index, source, "sum");
            });
  table.add("scatter_reduce.two", "self, dim, index, src, reduce, include_self=True", Keep,
            scatter_along);
  table.add("put", "self, index, source, accumulate=False", Keep, put);
  table.add("masked_scatter", "self, mask, source", Keep, masked_scatter);
}

}  // namespace

void add_indexing(Table& table) {
  add_reads(table);
  add_slice_writes(table);
  add_element_writes(table);
}

}  // namespace firesteel::aten
