// Histograms, and reductions over segments.
#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// [points, dimensions]
Value as_points(Value x, std::size_t dimensions) {
  require(is_float(x.dtype()), "it needs a floating-point dtype");
  require(x.rank() >= 2, "the input needs at least two dimensions");
  const auto count = static_cast<std::int64_t>(dimensions);
  require_sizes(x, is_equal(x.size(x.rank() - 1), count),
                "there must be bins for each coordinate of the points");
  return reshape(x, {product(sub_shape(x.shape(), 0, x.rank() - 1)), count});
}

// Points often lie on edges, so these round as eager's linspace does.
Value even_edges(Value low, Value high, const Size& bins, DType dtype) {
  require_sizes(low, is_at_most(1, bins), "bins must be > 0");
  require_when_run(~is_infinite(low) & ~is_infinite(high) & (low <= high), ErrorKind::Runtime,
                   "the range of the histogram is not finite, or max is below min");
  const Value margin = 0.5 * to(equal(low, high), low.dtype());
  low = to(low - margin, dtype);
  high = to(high + margin, dtype);
  const Value index = iota(*low.graph, bins + 1);
  const Value step = (high - low) / size_like(low, bins);
  return where(index < size_like(index, (bins + 1) / 2), multiply_add(step, to(index, dtype), low),
               multiply_add(step, to(index - size_like(index, bins), dtype), high));
}

Values edges_for_counts(Context& context, Value x, const Shape& bins, const Argument& range) {
  const Value points = detach(as_points(x, bins.size()));
  const std::vector<Term> limits = Unpacker<std::vector<Term>>::get(context, range);
  require(is_none(range) || limits.size() == 2 * bins.size(),
          "range needs two numbers for each dimension");
  const Value is_empty = equal(size_value(context.graph, points.size(0)), 0);
  Values edges;
  for (int axis = 0; axis < std::ssize(bins); ++axis) {
    const auto limit = [&](int end) {
      if (!is_none(range)) return to(limits[2 * axis + end].value, DType::Float64);
      const Value extreme =
          reduce(select(points, 1, axis), end == 0 ? Primitive::Minimum : Primitive::Maximum, {0});
      return where(is_empty, end, to(extreme, DType::Float64));
    };
    const Value low = limit(0);
    edges.push_back(even_edges(low, limit(1), bins[axis], x.dtype()));
  }
  return edges;
}

// A bin has its left edge, and the last one its right edge too.
Value count_points(Value x, const Values& edges, OptionalValue weights, bool density) {
  const Value points = as_points(x, edges.size());
  Value shares = filled(to(points, DType::Float64), {points.size(0)}, 1);
  if (weights) {
    require_shape(with_an_axis(*weights), sub_shape(x.shape(), 0, x.rank() - 1), "the weight");
    shares = reshape(to(*weights, DType::Float64), {points.size(0)});
  }
  support(!edges.empty(), "a histogram without dimensions");
  Shape shape;
  Values places;
  for (const Value own : edges) {
    require(own.rank() == 1, "the edges need one dimension");
    const Size bins = own.size(0) - 1;
    require_sizes(x, is_at_most(1, bins), "bins must be > 0");
    const Value coordinate = select(points, 1, static_cast<int>(shape.size()));
    shares =
        where((coordinate >= select(own, 0, 0)) & (coordinate <= select(own, 0, bins)), shares, 0);
    const Value place = search_sorted(own, coordinate, true) - 1;
    places.push_back(clamp(place, 0, size_like(place, bins - 1)));
    shape.push_back(bins);
  }
  Value counts = scatter(filled(shares, shape, 0), shares, places, Primitive::Add);
  if (density) counts = counts / sum(counts, all_axes(counts));
  for (int axis = 0; density && axis < counts.rank(); ++axis) {
    const Value widths =
        narrow(edges[axis], 0, 1, shape[axis]) - narrow(edges[axis], 0, 0, shape[axis]);
    counts = counts / along(to(widths, DType::Float64), axis, counts.rank());
  }
  return to(counts, x.dtype());
}

Values counts_and_edges(Value x, Values edges, OptionalValue weights, bool density) {
  edges.insert(edges.begin(), count_points(x, edges, weights, density));
  return edges;
}

Values with_even_bins(Context& context, Value x, const Shape& bins, const Argument& range,
                      OptionalValue weights, bool density) {
  return counts_and_edges(x, edges_for_counts(context, x, bins, range), weights, density);
}

Value as_column(Value x) { return unsqueeze(flatten(x), 1); }

OptionalValue flat_weights(OptionalValue weights) {
  return weights ? std::optional(flatten(*weights)) : std::nullopt;
}

void add_histograms(Table& table) {
  constexpr std::string_view kByEdges = "self, bins, weight=None, density=False";
  constexpr std::string_view kByCounts = "self, bins, range=None, weight=None, density=False";
  table.add("histogram.bins_tensor", kByEdges, Same,
            [](Value x, Value edges, OptionalValue weights, bool density) {
              return counts_and_edges(as_column(x), {edges}, flat_weights(weights), density);
            });
  table.add("histogram.bin_ct", "self, bins=100, range=None, weight=None, density=False", Same,
            [](Context& context, Value x, const Size& bins, const Argument& range,
               OptionalValue weights, bool density) {
              return with_even_bins(context, as_column(x), {bins}, range, flat_weights(weights),
                                    density);
            });
  table.add("histogramdd", kByCounts, Same, with_even_bins);
  table.add(
      "histogramdd.int_bins", kByCounts, Same,
      [](Context& context, Value x, const Size& bins, const Argument& range, OptionalValue weights,
         bool density) {
        constexpr std::int64_t kMostDimensions = 64;
        require(x.rank() >= 2, "the input needs at least two dimensions");
        const std::int64_t count = fix_size(x, x.size(x.rank() - 1), "it is the number of results");
        require(count <= kMostDimensions, "a tensor has at most {} dimensions", kMostDimensions);
        return with_even_bins(context, x, Shape(count, bins), range, weights, density);
      });
  table.add("histogramdd.TensorList_bins", kByCounts, Same,
            [](Value x, const Values& edges, Unused, OptionalValue weights, bool density) {
              return counts_and_edges(x, edges, weights, density);
            });
  table.add("_histogramdd_bin_edges", kByCounts, Same, edges_for_counts);
  table.add(
      "_histogramdd_from_bin_cts", kByCounts, Same,
      [](Context& context, Value x, const Shape& bins, const Argument& range, OptionalValue weights,
         bool density) { return with_even_bins(context, x, bins, range, weights, density)[0]; });
  table.add("_histogramdd_from_bin_tensors", kByEdges, Same, count_points);
}

// Where each segment starts along the last axis, and where the last one ends. Unlike eager, this
// never lets a segment leave the data.
Value segment_bounds(std::optional<Raw> lengths, std::optional<Raw> offsets, const Shape& outer,
                     const Size& size, bool must_cover) {
  require(lengths || offsets, "either lengths or offsets must be defined");
  Value given = offsets ? *offsets : *lengths;
  const auto axis = static_cast<int>(outer.size());
  require(given.rank() == axis + 1, "axis must be the last dimension of lengths or offsets");
  require(is_integer(given.dtype()), "lengths and offsets must be integers");
  given = with_sizes_spelled(to_long(given), joined(outer, {given.size(axis)}));
  const Value end = size_like(given, size);
  require_when_run((given >= 0) & (given <= end), ErrorKind::Runtime,
                   "a length or an offset is negative, or reaches beyond the data");
  if (offsets) {
    const Size count = given.size(axis) - 1;
    require_sizes(given, is_at_most(0, count), "offsets must not be empty");
    require_when_run(narrow(given, axis, 0, count) <= narrow(given, axis, 1, count),
                     ErrorKind::Runtime, "offsets must not decrease");
    return clamp(given, 0, end);
  }
  const Value total = sum(given, {axis});
  require_when_run(must_cover ? equal(total, end) : total <= end, ErrorKind::Runtime,
                   "all rows of lengths must sum to the size of the data along the axis");
  const Value ends = clamp(scan(given, Primitive::Add, axis), 0, end);
  return pad(ends, joined(Shape(axis, 0), {1}), Shape(axis + 1, 0), 0);
}

Primitive combiner_named(const std::string& name) {
  if (name == "max" || name == "amax") return Primitive::Maximum;
  if (name == "min" || name == "amin") return Primitive::Minimum;
  if (name == "prod") return Primitive::Multiply;
  require(name == "sum" || name == "mean", "reduce must be sum, prod, mean, max or min, not {}",
          name);
  return Primitive::Add;
}

Value segment_reduce(Value x, const std::string& reduction, std::optional<Raw> lengths,
                     const Argument& indices, std::optional<Raw> offsets, std::int64_t dim,
                     bool is_unsafe, std::optional<Scalar> initial) {
  require(is_none(indices), "indices based reduction is not supported yet");
  require(is_float(x.dtype()) && x.rank() > 0, "the data needs floats, and a dimension");
  const Primitive combiner = combiner_named(reduction);
  const int axis = wrap_axis(dim, x.rank());
  const Shape outer = sub_shape(x.shape(), 0, axis);
  const Value bounds = segment_bounds(lengths, offsets, outer, x.size(axis), !is_unsafe);
  const Size count = bounds.size(axis) - 1;

  // An element's slot is the number of bounds up to it. The first and last slots are no segments.
  const Value marks = scatter(filled(bounds, joined(outer, {x.size(axis) + 1}), 0),
                              number_like(bounds, 1), indices_along(bounds, axis), Primitive::Add);
  Values places;
  for (int i = 0; i < x.rank(); ++i) places.push_back(positions(x, i));
  places[axis] =
      along(scan(narrow(marks, axis, 0, x.size(axis)), Primitive::Add, axis), 0, x.rank());
  Shape shape = x.shape();
  shape[axis] = count + 2;
  const auto collect = [&](Value items, Primitive how, Operand start) {
    return scatter(filled(items, shape, start), items, places, how);
  };
  Value totals =
      collect(x, combiner, initial ? Operand(*initial) : identity_of(combiner, x.dtype()));
  if (combiner == Primitive::Maximum || combiner == Primitive::Minimum) {
    // Equal extremes share the gradient among themselves, and not with the initial value.
    const Value wins = equal(x, gather(totals, places)) | is_nan(x);
    const Value ties = maximum(collect(to(wins, x.dtype()), Primitive::Add, 0), 1);
    totals = with_gradient_of(totals, collect(where(wins, x, 0), Primitive::Add, 0) / ties);
  }
  totals = narrow(totals, axis, 1, count);
  if (reduction != "mean") return totals;
  const Value sizes =
      along(narrow(bounds, axis, 1, count) - narrow(bounds, axis, 0, count), 0, x.rank());
  return totals / to(initial ? maximum(sizes, 1) : sizes, x.dtype());
}

}  // namespace

void add_statistics(Table& table) {
  add_histograms(table);
  table.add("segment_reduce",
            "data, reduce, lengths=None, indices=None, offsets=None, axis=0, unsafe=False, "
            "initial=None",
            Same, segment_reduce);
}

}  // namespace firesteel::aten
