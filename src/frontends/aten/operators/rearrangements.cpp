#include <algorithm>

#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

Value join_along(Values pieces, int axis) {
  const Value first = pieces.at(0);
  std::erase_if(pieces, [&](Value piece) {
    if (axis >= piece.rank() || piece.size(axis) != 0) return false;
    Shape shape = first.shape();
    shape.at(axis) = 0;
    require_shape(piece, shape, "an empty piece");
    return true;
  });
  if (!pieces.empty() && first != pieces[0]) {
    Shape shape = first.shape();
    shape.at(axis) = pieces[0].shape().at(axis);
    require_shape(pieces[0], shape, "each piece");
  }
  return pieces.empty() ? first : concatenate(pieces, axis);
}

Value stack(Values pieces, std::int64_t dim) {
  const int axis = wrap_axis(dim, pieces.at(0).rank() + 1);
  for (Value& piece : pieces) piece = unsqueeze(piece, axis);
  return concatenate(pieces, axis);
}

// Pads each tensor to a multiple of `chunks` along `dim`, and joins the chunks of one number.
Value chunk_cat(Values pieces, std::int64_t dim, const Size& chunks) {
  require_sizes(pieces.at(0), is_at_most(1, chunks), "num_chunks must be positive");
  const int axis = wrap_axis(dim, pieces.at(0).rank());
  for (Value& piece : pieces) {
    require_sizes(piece, has_elements(piece.shape()), "no tensor may be empty");
    Shape after(piece.rank(), 0);
    after.at(axis) = -piece.shape().at(axis) % chunks;
    piece = pad(piece, Shape(piece.rank(), 0), after, 0);
    const Size length = product(sub_shape(piece.shape(), axis, piece.rank())) / chunks;
    piece = regroup(piece, axis, piece.rank(), {chunks, length});
  }
  return concatenate(pieces, axis + 1);
}

Value repeat(Value x, const Shape& repeats) {
  const int rank = static_cast<int>(repeats.size());
  x = along(x, rank - x.rank(), rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = x.shape();
    shape.insert(shape.begin() + axis, repeats[axis]);
    x = merge_axes(broadcast(unsqueeze(x, axis), shape), axis, axis + 2);
  }
  return x;
}

Value repeat_each(Value x, const Size& repeats, std::optional<std::int64_t> dim) {
  if (!dim) x = flatten(x);
  return repeat_elements(x, wrap_axis(dim.value_or(0), x.rank()), repeats);
}

Value flip(Value x, const Integers& dims) {
  for (const int axis : wrap_axes(dims, x.rank())) x = reverse(x, axis);
  return x;
}

Value roll(Value x, const Shape& shifts, const Integers& dims) {
  if (dims.empty()) return reshape(roll(flatten(x), shifts, {0}), x.shape());
  require(shifts.size() == dims.size(), "each dimension needs one shift");
  if (x.rank() == 0 || product(x.shape()) == 0) return x;
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int axis = wrap_axis(dims[i], x.rank());
    const Size size = x.size(axis);
    const Size shift = min(max(shifts[i] % size, 0), size);
    x = join_along({narrow(x, axis, size - shift, shift), narrow(x, axis, 0, size - shift)}, axis);
  }
  return x;
}

Value rot90(Value x, std::int64_t turns, const Integers& dims) {
  require(wrap_axes(dims, x.rank()).size() == 2, "it needs two dimensions");
  const int first = wrap_axis(dims[0], x.rank());
  const int second = wrap_axis(dims[1], x.rank());
  for (int i = 0; i < (turns & 3); ++i) x = transpose(reverse(x, second), first, second);
  return x;
}

// How far each element of a matrix lies to the right of the diagonal.
Value diagonal_offsets(Value x) {
  require(x.rank() >= 2, "it needs at least 2 dimensions");
  return iota(*x.graph, x.size(x.rank() - 1)) - unsqueeze(iota(*x.graph, x.size(x.rank() - 2)), 1);
}

Value diag_embed(Value x, const Size& offset, std::int64_t row_dim, std::int64_t column_dim) {
  const int last = x.rank() - 1;
  require(last >= 0, "it needs at least 1 dimension");
  const Size side = x.size(last) + max(offset, -offset);
  const int rows = wrap_axis(row_dim, last + 2);
  const int columns = wrap_axis(column_dim, last + 2);
  require(rows != columns, "the two dimensions must differ");
  const Value line = pad(x, Shape(x.rank(), 0), joined(Shape(last, 0), {side - x.size(last)}), 0);
  const Value spread = broadcast(unsqueeze(line, provably_nonnegative(offset) ? last + 1 : last),
                                 joined(line.shape(), {side}));
  support(provably_nonnegative(offset) || provably_nonnegative(-offset),
          "an offset of unknown sign");
  const Value offsets = diagonal_offsets(spread);
  Axes order = axis_range(0, last);
  order.insert(order.begin() + std::min(rows, columns), rows < columns ? last : last + 1);
  order.insert(order.begin() + std::max(rows, columns), rows < columns ? last + 1 : last);
  return permute(where(equal(offsets, size_like(offsets, offset)), spread, 0), order);
}

Value block_diag(Values blocks) {
  Shape shape = {0, 0};
  for (Value& block : blocks) {
    block = along(block, 2 - block.rank(), 2);
    shape = {shape[0] + block.size(0), shape[1] + block.size(1)};
  }
  Value result = filled(blocks.at(0), shape, 0);
  Shape corner = {0, 0};
  for (const Value block : blocks) {
    result = insert(result, block, corner, {1, 1});
    corner = {corner[0] + block.size(0), corner[1] + block.size(1)};
  }
  return result;
}

// Leading axes stay; the last ones are split into `parts`, reordered, and merged into `sizes`.
Value shuffle(Value x, int count, const Shape& parts, const Axes& order, const Shape& sizes) {
  const int first = x.rank() - count;
  Axes axes = axis_range(0, first);
  for (const int axis : order) axes.push_back(first + axis);
  x = permute(regroup(x, first, x.rank(), parts), axes);
  return regroup(x, first, x.rank(), sizes);
}

Value pixel_shuffle(Value x, const Size& r) {
  const Shape in = sub_shape(x.shape(), x.rank() - 3, x.rank());
  const Size channels = in[0] / (r * r);
  return shuffle(x, 3, {channels, r, r, in[1], in[2]}, {0, 3, 1, 4, 2},
                 {channels, in[1] * r, in[2] * r});
}

Value pixel_unshuffle(Value x, const Size& r) {
  const Shape in = sub_shape(x.shape(), x.rank() - 3, x.rank());
  return shuffle(x, 3, {in[0], in[1] / r, r, in[2] / r, r}, {0, 2, 4, 1, 3},
                 {in[0] * r * r, in[1] / r, in[2] / r});
}

Value channel_shuffle(Value x, const Size& groups) {
  const Value grouped = regroup(x, 1, 2, {groups, x.shape().at(1) / groups});
  return reshape(transpose(grouped, 1, 2), x.shape());
}

// `amounts` holds a pair for each axis, the last axis first. A negative amount cuts off.
template <typename Extend>
Value pad_axes(Value x, const Shape& amounts, Extend extend) {
  require(amounts.size() % 2 == 0 && std::ssize(amounts) / 2 <= x.rank(),
          "the padding must be one pair for each of the last dimensions");
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  Shape cut(x.rank(), 0);
  Shape shape = x.shape();
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const std::size_t axis = shape.size() - 1 - (i / 2);
    before[axis] = max(amounts[i], 0);
    after[axis] = max(amounts[i + 1], 0);
    cut[axis] = before[axis] - amounts[i];
    shape[axis] = amounts[i] + shape[axis] + amounts[i + 1];
  }
  return slice(extend(before, after), cut, Shape(x.rank(), 1), shape);
}

Value constant_pad(Value x, const Shape& amounts, Scalar filler) {
  return pad_axes(x, amounts, [&](const Shape& before, const Shape& after) {
    if (known(filler)) return pad(x, before, after, filler.node().get<ConstantAttributes>().number);
    return insert(broadcast(filler, pad(x, before, after, 0).shape()), x, before,
                  Shape(x.rank(), 1));
  });
}

template <bool Reflect>
Value edge_pad(Value x, const Shape& amounts) {
  require_images(x, static_cast<int>(amounts.size() / 2));
  Size has_result = Reflect ? 0 : 1;
  for (std::size_t i = 0; i + 1 < amounts.size(); i += 2) {
    const Size size = x.size(x.rank() - 1 - static_cast<int>(i / 2));
    const Size is_left = is_at_most(1, amounts[i] + size + amounts[i + 1]);
    has_result = Reflect ? either(has_result, is_left) : both(has_result, is_left);
    if (!Reflect) continue;
    require_sizes(x, is_less(max(amounts[i], amounts[i + 1]), size),
                  "the padding must be smaller than the input");
  }
  require_sizes(x, has_result, "the padding leaves nothing");
  return pad_axes(x, amounts, [&](const Shape& before, const Shape& after) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      const auto border = [&](const Size& edge, const Size& mirror_start, const Size& length) {
        if (Reflect) return narrow(x, axis, mirror_start, length, -1);
        Shape shape = x.shape();
        shape[axis] = length;
        return broadcast(narrow(x, axis, edge, 1), shape);
      };
      if (before[axis] == 0 && after[axis] == 0) continue;
      const Size last = x.size(axis) - 1;
      x = join_along(
          {border(0, before[axis], before[axis]), x, border(last, last - 1, after[axis])}, axis);
    }
    return x;
  });
}

}  // namespace

// A tensor of shape [0] goes with any other.
Value cat(Values pieces, std::int64_t dim) {
  const Value first = pieces.at(0);
  std::erase_if(pieces, [](Value piece) { return piece.shape() == Shape{0}; });
  if (pieces.empty()) return first;
  require(pieces[0].rank() > 0, "tensors without dimensions cannot be concatenated");
  return join_along(pieces, wrap_axis(dim, pieces[0].rank()));
}

Value repeat_elements(Value x, int axis, const Size& repeats) {
  if (repeats == 1) return x;
  const Value spread = unsqueeze(x, axis + 1);
  Shape shape = spread.shape();
  shape[axis + 1] = repeats;
  return merge_axes(broadcast(spread, shape), axis, axis + 2);
}

void add_rearrangements(Table& table) {
  table.add("cat", "tensors, dim=0", Join, cat);
  table.add("stack", "tensors, dim=0", Join, stack);
  table.derive("cat.out", Form::Out, "cat");
  table.derive("stack.out", Form::Out, "stack");
  table.add("_chunk_cat", "tensors, dim, num_chunks", Join, chunk_cat);
  table.add("repeat", "self, repeats", Keep, repeat);
  table.add("repeat_interleave.self_int", "self, repeats, dim=None, output_size=None", Keep,
            repeat_each);
  table.add("flip", "self, dims", Keep, flip);
  table.add("roll", "self, shifts, dims=[]", Keep, roll);
  table.add("rot90", "self, k=1, dims=[0,1]", Keep, rot90);
  table.add("tril", "self, diagonal=0", Keep,
            [](Value x, Term limit) { return where(diagonal_offsets(x) <= limit.value, x, 0); });
  table.add("triu", "self, diagonal=0", Keep,
            [](Value x, Term limit) { return where(diagonal_offsets(x) >= limit.value, x, 0); });
  table.add("diag_embed", "self, offset=0, dim1=-2, dim2=-1", Keep, diag_embed);
  table.add("block_diag", "tensors", Join, block_diag);
  table.add("pixel_shuffle", "self, upscale_factor", Keep, pixel_shuffle);
  table.add("pixel_unshuffle", "self, downscale_factor", Keep, pixel_unshuffle);
  table.add("channel_shuffle", "self, groups", Keep, channel_shuffle);
  table.add("constant_pad_nd", "self, pad, value=0", Keep, constant_pad);
  table.add("reflection_pad1d reflection_pad2d reflection_pad3d", "self, padding", Keep,
            edge_pad<true>);
  table.add("replication_pad1d replication_pad2d replication_pad3d", "self, padding", Keep,
            edge_pad<false>);
}

}  // namespace firesteel::aten
