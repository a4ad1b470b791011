// Operators that only choose a view or a rearrangement. An exported program holds them whole.
#include <algorithm>
#include <array>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

List list_of(const Shape& sizes) { return {sizes.begin(), sizes.end()}; }

Value move_dims(Value x, const Integers& sources, const Integers& targets) {
  require(wrap_axes(sources, x.rank()).size() == wrap_axes(targets, x.rank()).size(),
          "source and destination must have one length");
  if (x.rank() == 0) return x;
  Axes order(x.rank(), -1);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    order[wrap_axis(targets[i], x.rank())] = wrap_axis(sources[i], x.rank());
  }
  for (const int axis : all_axes(x)) {
    if (std::ranges::count(order, axis) == 0) *std::ranges::find(order, -1) = axis;
  }
  return permute(x, order);
}

Value reverse_dims(Value x) {
  Axes order = all_axes(x);
  std::ranges::reverse(order);
  return permute(x, order);
}

// A vector becomes a row, and a matrix gains a last axis.
template <int Rank>
Value at_least(Value x) {
  return x.rank() >= Rank ? x : along(x, x.rank() == 1 ? 1 : 0, Rank);
}

template <int Rank, int Axis>
Value stack_along(Values pieces) {
  for (Value& piece : pieces) piece = at_least<Rank>(piece);
  return cat(pieces, std::min(Axis, pieces.at(0).rank() - 1));
}

Value column_stack(Values pieces) {
  for (Value& piece : pieces) piece = piece.rank() < 2 ? along(piece, 0, 2) : piece;
  return cat(pieces, 1);
}

Tensors broadcast_tensors(Context& context, Tensors tensors) {
  Values values;
  for (const Tensor& tensor : tensors) values.push_back(tensor.value());
  for (Tensor& tensor : tensors) {
    tensor = context.apply("expand", {tensor, list_of(broadcast_shape(values))});
  }
  return tensors;
}

Tensors meshgrid(Context& context, Tensors tensors, const std::string& indexing) {
  require(indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy'");
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    require(tensors[i].rank() <= 1, "it needs vectors");
    Shape shape(tensors.size(), 1);
    shape[indexing == "xy" && tensors.size() > 1 && i < 2 ? 1 - i : i] =
        product(tensors[i].shape());
    tensors[i] = context.apply("view", {tensors[i], list_of(shape)});
  }
  return broadcast_tensors(context, tensors);
}

Tensors split_at(Context& context, const Tensor& x, const Shape& indices, std::int64_t dim) {
  Tensors pieces;
  Argument start;
  for (const Size& end : indices) {
    pieces.push_back(context.apply("slice.Tensor", {x, Size(dim), start, end}));
    start = end;
  }
  pieces.push_back(context.apply("slice.Tensor", {x, Size(dim), start}));
  return pieces;
}

// The first pieces are one longer than the others.
Tensors split_into(Context& context, const Tensor& x, std::int64_t count, std::int64_t dim) {
  require(count > 0, "the number of sections must be positive");
  const Size& size = x.shape().at(wrap_axis(dim, x.rank()));
  Shape ends;
  for (std::int64_t i = 1; i < count; ++i) ends.push_back(size / count * i + min(size % count, i));
  return split_at(context, x, ends, dim);
}

// hsplit, vsplit and dsplit.
template <int Axis>
void add_split_along(Table& table, std::string_view name) {
  static constexpr auto kAxisOf = [](const Tensor& x) {
    require(x.rank() >= std::array{2, 1, 3}[Axis], "the input has too few dimensions");
    return std::min(Axis, x.rank() - 1);
  };
  table.add(text("{}.array", name), "self, indices", Keep,
            [](Context& context, const Tensor& x, const Shape& indices) {
              return split_at(context, x, indices, kAxisOf(x));
            });
  table.add(text("{}.int", name), "self, sections", Keep,
            [](Context& context, const Tensor& x, std::int64_t count) {
              require_sizes(x.value(), is_equal(x.shape()[kAxisOf(x)] % count, 0),
                            "the dimension must divide into the sections");
              return split_into(context, x, count, kAxisOf(x));
            });
}

Value wrap_around(Value x, const Shape& amounts) {
  for (std::size_t i = 0; i + 1 < amounts.size(); i += 2) {
    const int axis = x.rank() - 1 - static_cast<int>(i / 2);
    const Size size = x.shape().at(axis);
    const Size& before = amounts[i];
    const Size& after = amounts[i + 1];
    support(provably_nonnegative(before) && provably_nonnegative(after),
            "negative circular padding");
    require_sizes(x, is_at_most(max(before, after), size), "the padding wraps around twice");
    x = cat({narrow(x, axis, size - before, before), x, narrow(x, axis, 0, after)}, axis);
  }
  return x;
}

Result pad_by_mode(Context& context, const Tensor& x, const Shape& amounts, const std::string& mode,
                   const Argument& filler) {
  if (mode == "constant") {
    return context.apply("constant_pad_nd",
                         {x, list_of(amounts), is_none(filler) ? Size(0) : filler});
  }
  const std::size_t spatial = amounts.size() / 2;
  const auto leading = x.rank() - static_cast<int>(spatial);
  require(amounts.size() % 2 == 0 && spatial >= 1 && spatial <= 3 && (leading == 1 || leading == 2),
          "this mode pads 1 to 3 dimensions behind 1 or 2 others");
  if (mode == "circular") return wrap_around(x.value(), amounts);
  require(mode == "reflect" || mode == "replicate", "unknown padding mode '{}'", mode);
  return context.apply(text("{}_pad{}d", mode == "reflect" ? "reflection" : "replication", spatial),
                       {x, list_of(amounts)});
}

Tensor take_along_dim(Context& context, const Tensor& x, const Tensor& indices,
                      std::optional<std::int64_t> dim) {
  if (!dim) {
    const auto flat = [&](const Tensor& y) { return context.apply("flatten.using_ints", {y}); };
    return context.apply("gather", {flat(x), Size(0), flat(indices)});
  }
  require(x.rank() == indices.rank(), "both need as many dimensions");
  const int axis = wrap_axis(*dim, x.rank());
  const auto stretched = [&](const Tensor& y, const Tensor& other) {
    Shape shape = y.shape();
    for (int i = 0; i < y.rank(); ++i) {
      if (i != axis && other.shape()[i] != 1) shape[i] = other.shape()[i];
    }
    return context.apply("expand", {y, list_of(shape)});
  };
  // As in eager, any index is taken modulo the size.
  const Size size = x.rank() == 0 ? 1 : max(x.shape()[axis], 1);
  const Tensor wrapped = context.apply("remainder.Scalar", {indices, size});
  return context.apply("gather", {stretched(x, indices), Size(axis), stretched(wrapped, x)});
}

template <int Rank>
void add_at_least(Table& table) {
  table.view(text("atleast_{}d", Rank), "self", at_least<Rank>);
  table.add(text("atleast_{}d.Sequence", Rank), "tensors", Keep,
            [](Context& context, Tensors tensors) {
              for (Tensor& tensor : tensors)
                tensor = context.apply(text("atleast_{}d", Rank), {tensor});
              return tensors;
            });
}

void add_views_of_one(Table& table) {
  table.view("positive real conj resolve_conj resolve_neg conj_physical", "self",
             [](Value x) { return x; });
  table.view("mT mH adjoint", "self", [](Value x) { return move_dims(x, {-1}, {-2}); });
  table.view("numpy_T", "self", reverse_dims);
  table.view("matrix_H", "self", [](Value x) {
    require(x.rank() == 0 || x.rank() == 2, "it needs a matrix");
    return reverse_dims(x);
  });
  table.view("movedim.int movedim.intlist moveaxis.int moveaxis.intlist",
             "self, source, destination", move_dims);
  table.view("broadcast_to", "self, size",
             [](Context& context, const Tensor& x, const Argument& to) {
               return context.apply("expand", {x, to});
             });
  table.view("view_as", "self, other", [](Value x, Value to) { return reshape(x, to.shape()); });
  table.view("expand_as", "self, other", [](Context& context, const Tensor& x, const Tensor& to) {
    return context.apply("expand", {x, list_of(to.shape())});
  });
  table.add(
      "reshape_as", "self, other", Keep, [](Value x, Value to) { return reshape(x, to.shape()); },
      Kind::ViewOrCopy);
  table.add("ravel", "self", Keep, [](Context& context, const Tensor& x) {
    return context.apply("view", {context.apply("contiguous", {x}), list_of({product(x.shape())})});
  });
  table.add("type_as", "self, other", Keep, [](Context& context, const Tensor& x, Value other) {
    return context.apply("to.dtype", {x, other.dtype()});
  });
  table.add("to.other", "self, other, non_blocking=False, copy=False, memory_format=None", Keep,
            [](Context& context, const Tensor& x, Value other, Unused, bool copy,
               const Argument& format) {
              return context.apply("to.dtype", {x, other.dtype(), false, copy, format});
            });
  add_at_least<1>(table);
  add_at_least<2>(table);
  add_at_least<3>(table);
}

}  // namespace

void add_composite_views(Table& table) {
  add_views_of_one(table);
  table.add("broadcast_tensors", "tensors", Keep, broadcast_tensors);
  table.add("meshgrid.indexing", "tensors, indexing", Keep, meshgrid);
  table.add("meshgrid", "tensors", Keep, [](Context& context, const Tensors& tensors) {
    return meshgrid(context, tensors, "ij");
  });
  table.add("tensor_split.indices", "self, indices, dim=0", Keep, split_at);
  table.add("tensor_split.sections", "self, sections, dim=0", Keep, split_into);
  add_split_along<0>(table, "vsplit");
  add_split_along<1>(table, "hsplit");
  add_split_along<2>(table, "dsplit");
  table.add("hstack", "tensors", Join, stack_along<1, 1>);
  table.add("vstack row_stack", "tensors", Join, stack_along<2, 0>);
  table.add("dstack", "tensors", Join, stack_along<3, 2>);
  table.add("column_stack", "tensors", Join, column_stack);
  table.add("fliplr", "self", Keep,
            [](Context& context, const Tensor& x) { return context.apply("flip", {x, Size(1)}); });
  table.add("flipud", "self", Keep, [](Context& context, const Tensor& x) {
    require(x.rank() > 0, "it needs at least 1 dimension");
    return context.apply("flip", {x, Size(0)});
  });
  table.add("tile", "self, dims", Keep, [](Context& context, const Tensor& x, const Shape& counts) {
    const Shape ones(std::max<std::int64_t>(x.rank() - std::ssize(counts), 0), 1);
    return context.apply("repeat", {x, list_of(joined(ones, counts))});
  });
  table.add("diag", "self, diagonal=0", Keep,
            [](Context& context, const Tensor& x, const Size& offset) {
              require(x.rank() == 1 || x.rank() == 2, "it needs a vector or a matrix");
              return context.apply(x.rank() == 1 ? "diag_embed" : "diagonal_copy", {x, offset});
            });
  table.add("pad", "self, pad, mode='constant', value=None", Keep, pad_by_mode);
  table.add("take_along_dim", "self, indices, dim=None", Keep, take_along_dim);
}

}  // namespace firesteel::aten
