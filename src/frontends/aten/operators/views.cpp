#include <algorithm>

#include "frontends/aten/families.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {
namespace {

using OptionalSize = std::optional<Size>;

Size from_either_end(const Size& index, const Size& size) {
  return index + size * is_positive(-index);
}

Size index_into(Value x, const Size& index, const Size& size) {
  const Size inside = both(is_at_most(-size, index), is_less(index, size));
  if (inside != 1) {
    require_sizes(x, inside, "index {} is out of range for a dimension of size {}",
                  to_string(index), to_string(size));
  }
  return from_either_end(index, size);
}

int real_axis(Value x, std::int64_t dim) {
  require(x.rank() > 0, "it needs a tensor with at least one dimension");
  return wrap_axis(dim, x.rank());
}

// A found size may be 0, so a division would not cancel it.
Size quotient_of(Shape whole, Shape parts) {
  for (Size& part : parts) {
    const auto same = std::ranges::find(whole, part);
    if (is_found(part) && same != whole.end()) part = *same = 1;
  }
  return product(whole) / product(parts);
}

// Fills in a -1, with the size that `spelled` has there if that is given.
Shape complete_shape(Value x, Shape shape, const Shape& whole, const Shape* spelled = nullptr) {
  const auto missing = std::ranges::find(shape, Size(-1));
  if (missing != shape.end()) {
    *missing = 1;
    require_sizes(x, has_elements(shape), "the size -1 is ambiguous next to a size 0 or below");
    *missing = spelled != nullptr ? (*spelled)[missing - shape.begin()] : quotient_of(whole, shape);
  }
  return shape;
}

// PyTorch's spelling of the sizes is simpler where its guards tell it that a division is exact.
Value reshape_to(Context& context, Value x, const Shape& shape) {
  const Expected* expected = context.expected();
  if (expected == nullptr || expected->type.shape.size() != shape.size()) {
    return reshape(x, complete_shape(x, shape, x.shape()));
  }
  const Shape& spelled = expected->type.shape;
  require_sizes(x, is_same_shape(complete_shape(x, shape, {}, &spelled), spelled),
                "the sizes are those that PyTorch found");
  return reshape(x, spelled);
}

Value flatten_range(Value x, std::int64_t first_dim, std::int64_t last_dim) {
  const int first = wrap_axis(first_dim, x.rank());
  const int last = wrap_axis(last_dim, x.rank());
  require(first <= last, "start_dim cannot come after end_dim");
  return merge_axes(with_an_axis(x), first, last + 1);
}

Value unflatten(Value x, std::int64_t dim, const Shape& sizes) {
  const int axis = real_axis(x, dim);
  const Shape parts = complete_shape(x, sizes, {x.size(axis)});
  require_sizes(x, is_equal(product(parts), x.size(axis)),
                "the sizes must multiply to the dimension's");
  return regroup(x, axis, axis + 1, parts);
}

Value squeeze_ones(Value x, Axes axes) {
  std::erase_if(axes, [&](int axis) {
    const Size is_one = is_equal(x.size(axis), 1);
    if (!is_found(is_one)) return !decide(x, is_one, "the same sizes are 1 as in the example");
    // PyTorch's tracers keep such an axis too.
    require_sizes(x, 1 - is_one, "a size from data that is squeezed is not 1");
    return true;
  });
  return squeeze(x, axes);
}

Value permute_dims(Value x, const Integers& dims) {
  Axes axes;
  for (const std::int64_t dim : dims) axes.push_back(wrap_axis(dim, x.rank()));
  return permute(x, std::move(axes));
}

Value transpose_dims(Value x, std::int64_t first, std::int64_t second) {
  const int a = wrap_axis(first, x.rank());
  const int b = wrap_axis(second, x.rank());
  return a == b ? x : transpose(x, a, b);
}

Value expand(Value x, Shape shape) {
  const int added = static_cast<int>(shape.size()) - x.rank();
  for (int axis = std::max(-added, 0); axis < x.rank(); ++axis) {
    if (shape[added + axis] == -1) shape[added + axis] = x.size(axis);
  }
  // A view cannot leave it to the run whether an axis is stretched.
  Shape own = x.shape();
  for (int axis = std::max(-added, 0); axis < x.rank(); ++axis) {
    if (is_found(own[axis])) own[axis] = shape[added + axis];
  }
  return stretch(with_sizes_spelled(x, own), shape);
}

Value slice_dim(Value x, std::int64_t dim, const OptionalSize& start, const OptionalSize& end,
                const Size& step, const Expected* expected = nullptr) {
  const int axis = real_axis(x, dim);
  Size size = x.size(axis);
  require_sizes(x, is_at_most(1, step), "the step must be positive");
  // Python's "to the end" is the largest int64, which must not enter any sum.
  constexpr std::int64_t kBeyond = std::int64_t{1} << 60;
  const auto bound = [&](const Size& index) {
    if (index.is_constant() && index.constant() >= kBeyond) return size;
    if (index.is_constant() && index.constant() <= -kBeyond) return Size(0);
    return min(max(from_either_end(index, size), 0), size);
  };
  const Size first = bound(start.value_or(0));
  const Size stride = step.is_constant() ? min(step, kBeyond) : step;
  Size length = ceil_divide(max(bound(end.value_or(size)) - first, 0), stride);
  if (expected != nullptr && expected->type.rank() == x.rank()) {
    require_sizes(x, is_equal(length, expected->type.shape[axis]), "the slice is not cut short");
    length = expected->type.shape[axis];
  }
  return narrow(x, axis, first, length, length == 1 ? 1 : stride);
}

Value narrow_dim(Value x, std::int64_t dim, const Size& start, const Size& length) {
  const int axis = real_axis(x, dim);
  const Size size = x.size(axis);
  require_sizes(x, both(is_at_most(-size, start), is_at_most(start, size)),
                "the start is out of range");
  const Size first = from_either_end(start, size);
  require_sizes(x, is_at_most(first + length, size), "the end is out of range");
  return narrow(x, axis, first, length);
}

Value select_dim(Value x, std::int64_t dim, const Size& index) {
  const int axis = real_axis(x, dim);
  return select(x, axis, index_into(x, index, x.size(axis)));
}

Values split_with_sizes(Value x, const Shape& sizes, std::int64_t dim) {
  const int axis = real_axis(x, dim);
  Values pieces;
  Size start = 0;
  for (const Size& size : sizes) {
    pieces.push_back(narrow(x, axis, start, size));
    start = start + size;
  }
  require_sizes(x, is_equal(start, x.size(axis)), "the sizes must add up to {}",
                to_string(x.size(axis)));
  return pieces;
}

// The hint of a found size is no example, so then only the front end can say how many there are.
std::int64_t count_pieces(const Context& context, Value x, const Size& count) {
  if (!is_found(count)) return fix_size(x, count, "the number of pieces");
  const std::int64_t expected = std::ssize(context.call.expected);
  support(expected > 0, "a number of pieces that depends on the data");
  require_sizes(x, is_equal(count, expected), "the number of pieces is {}", expected);
  return expected;
}

// The last piece has what is left.
Values cut(Value x, const Size& length, std::int64_t count, std::int64_t dim) {
  Shape sizes(count, length);
  sizes.back() = x.size(real_axis(x, dim)) - length * (count - 1);
  return split_with_sizes(x, sizes, dim);
}

Values split(Context& context, Value x, const Size& length, std::int64_t dim) {
  const Size size = x.size(real_axis(x, dim));
  require_sizes(x, either(is_at_most(1, length), is_equal(size, 0)), "split_size must be positive");
  return cut(x, length, count_pieces(context, x, max(ceil_divide(size, length), 1)), dim);
}

// An empty dimension gives all the chunks.
Values chunk(Context& context, Value x, std::int64_t chunks, std::int64_t dim) {
  require(chunks > 0, "chunks must be positive");
  const Size size = x.size(real_axis(x, dim));
  const Size length = ceil_divide(size, chunks);
  if (is_found(size)) {
    const Size count = ceil_divide(size, length) + chunks * is_equal(size, 0);
    return cut(x, length, count_pieces(context, x, count), dim);
  }
  if (decide(x, is_equal(size, 0), "an empty dimension splits otherwise")) return Values(chunks, x);
  return split(context, x, length, dim);
}

Values unbind(Context& context, Value x, std::int64_t dim) {
  const int axis = real_axis(x, dim);
  Values pieces;
  const std::int64_t count = count_pieces(context, x, x.size(axis));
  for (std::int64_t i = 0; i < count; ++i) pieces.push_back(select(x, axis, i));
  return pieces;
}

Value unfold(Value x, std::int64_t dim, const Size& length, const Size& step) {
  const int axis = wrap_axis(dim, x.rank());
  if (x.rank() == 0) return narrow(with_an_axis(x), 0, 0, length);
  require_sizes(x, both(is_at_most(length, x.size(axis)), is_at_most(1, step)),
                "the window must fit and the step must be positive");
  return window(x, axis, (x.size(axis) - length) / step + 1, length, step, 1);
}

Value view_as_dtype(Value x, DType dtype) {
  support(byte_size(dtype) == byte_size(x.dtype()), "a view as a dtype of another width");
  return bitcast(x, dtype);
}

// The elements of a storage in the order of their addresses.
Value in_memory_order(Value whole, const Shape& strides) {
  Axes order = all_axes(whole);
  std::ranges::sort(order, {}, [&](int axis) { return std::pair(-strides[axis].hint(), axis); });
  const Value sorted = permute(whole, order);
  const Shape dense = contiguous_strides(sorted.shape());
  for (int axis = 0; axis < whole.rank(); ++axis) {
    support(sorted.size(axis) == 1 || strides[order[axis]] == dense[axis] ||
                product(whole.shape()) == 0,
            "as_strided on a tensor with gaps or overlaps");
  }
  return flatten(sorted);
}

// Each axis is a window that slides over what the later axes still have to cover.
Value strided_view(Value memory, const Shape& shape, const Shape& strides, const Size& offset) {
  require(shape.size() == strides.size(), "each size needs one stride");
  if (product(shape) == 0) return reshape(narrow(memory, 0, 0, 0), shape);
  Size span = 1;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    require_sizes(memory, is_at_most(0, strides[axis]), "strides must not be negative");
    span = span + (shape[axis] - 1) * strides[axis];
  }
  support(provably_nonnegative(offset) && provably_at_most(offset + span, memory.size(0)),
          "as_strided that may reach beyond the tensor");
  Value view = narrow(memory, 0, offset, span);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    span = span - (shape[axis] - 1) * strides[axis];
    view = window(view, 0, span, shape[axis], 1, strides[axis]);
  }
  return reshape(view, shape);
}

Argument as_strided(const Tensor& x, const Shape& shape, const Shape& strides,
                    const OptionalSize& offset) {
  const Tensor base = base_of(x);
  const auto whole = layout_of(base);
  const auto own = layout_of(x);
  support(whole && own && base.dtype() == x.dtype(), "as_strided on a tensor of unknown layout");
  return view_of(base, strided_view(in_memory_order(base.value(), whole->strides), shape, strides,
                                    offset.value_or(own->offset) - whole->offset));
}

Value as_strided_scatter(const Tensor& x, Raw source, const Shape& shape, const Shape& strides,
                         const OptionalSize& offset) {
  const Tensor copy = new_tensor(base_of(x).value(), layout_of(base_of(x)));
  const Tensor original = view_of(copy, x.value());
  const Tensor part = to_tensor(as_strided(original, shape, strides, offset));
  require_shape(source, shape, "src");
  copy.state().storage->value = storage_after_write(part, to(source, x.dtype()));
  return original.value();
}

Value scatter_into(Value base, Value view, Value source) {
  require_shape(source, view.shape(), "src");
  return replace_view(base, view, stretch(to(source, base.dtype()), view.shape()));
}

void add_reshapes(Table& table) {
  table.view("alias lift_fresh lift", "self", [](Value x) { return x; });
  table.view("detach", "self", detach);
  table.view("view _unsafe_view", "self, size", reshape_to);
  table.view("_reshape_alias", "self, size, stride", reshape_to);
  table.view("view.dtype", "self, dtype", view_as_dtype);
  table.add("reshape", "self, shape", Keep, reshape_to, Kind::ViewOrCopy);
  table.add("flatten.using_ints", "self, start_dim=0, end_dim=-1", Keep, flatten_range,
            Kind::ViewOrCopy);
  table.view("unflatten.int", "self, dim, sizes", unflatten);
  table.view("unsqueeze", "self, dim",
             [](Value x, std::int64_t dim) { return unsqueeze(x, wrap_axis(dim, x.rank() + 1)); });
  table.view("squeeze", "self", [](Value x) { return squeeze_ones(x, all_axes(x)); });
  table.view("squeeze.dim squeeze.dims", "self, dim", [](Value x, const Integers& dims) {
    return squeeze_ones(x, wrap_axes(dims, x.rank()));
  });
  table.view("permute", "self, dims", permute_dims);
  table.view("transpose.int", "self, dim0, dim1", transpose_dims);
  table.derive("transpose_", Form::InPlace, "transpose.int");
  table.view("t", "self", [](Value x) {
    require(x.rank() <= 2, "it needs at most 2 dimensions");
    return transpose_dims(x, 0, -1);
  });
  table.view("expand", "self, size, implicit=False", expand);
}

void add_parts(Table& table) {
  table.view("slice.Tensor", "self, dim=0, start=None, end=None, step=1",
             [](Context& context, Value x, std::int64_t dim, const OptionalSize& start,
                const OptionalSize& end, const Size& step) {
               return slice_dim(x, dim, start, end, step, context.expected());
             });
  table.view("narrow", "self, dim, start, length", narrow_dim);
  table.view("select.int", "self, dim, index", select_dim);
  table.view("split.Tensor unsafe_split.Tensor", "self, split_size, dim=0", split);
  table.view("split_with_sizes unsafe_split_with_sizes", "self, split_sizes, dim=0",
             split_with_sizes);
  table.view("chunk", "self, chunks, dim=0", chunk);
  table.view("unbind.int", "self, dim=0", unbind);
  table.view("diagonal", "self, offset=0, dim1=0, dim2=1", diagonal);
  table.view("unfold", "self, dimension, size, step", unfold);
  table.view("as_strided", "self, size, stride, storage_offset=None", as_strided);
}

void add_replacements(Table& table) {
  table.add("slice_scatter", "self, src, dim=0, start=None, end=None, step=1", Keep,
            [](Value x, Value source, std::int64_t dim, const OptionalSize& start,
               const OptionalSize& end, const Size& step) {
              return scatter_into(x, slice_dim(x, dim, start, end, step), source);
            });
  table.add("select_scatter", "self, src, dim, index", Keep,
            [](Value x, Value source, std::int64_t dim, const Size& index) {
              return scatter_into(x, select_dim(x, dim, index), source);
            });
  table.add("diagonal_scatter", "self, src, offset=0, dim1=0, dim2=1", Keep,
            [](Value x, Value source, const Size& offset, std::int64_t first, std::int64_t second) {
              return scatter_into(x, diagonal(x, offset, first, second), source);
            });
  table.add("as_strided_scatter", "self, src, size, stride, storage_offset=None", Keep,
            as_strided_scatter);
}

}  // namespace

// The diagonal of an n by n square is every (n + 1)th of its elements.
Value diagonal(Value x, const Size& offset, std::int64_t row_dim, std::int64_t column_dim) {
  const int rows = real_axis(x, row_dim);
  const int columns = real_axis(x, column_dim);
  require(rows != columns, "the two dimensions must differ");
  const Size top = min(max(-offset, 0), x.size(rows));
  const Size left = min(max(offset, 0), x.size(columns));
  const Size length = min(x.size(rows) - top, x.size(columns) - left);
  x = narrow(narrow(x, rows, top, length), columns, left, length);
  const int last = x.rank() - 1;
  x = move_axis(move_axis(x, rows, last), columns - (columns > rows ? 1 : 0), last);
  return narrow(merge_axes(x, last - 1, last + 1), last - 1, 0, length, length + 1);
}

void add_views(Table& table) {
  add_reshapes(table);
  add_parts(table);
  add_replacements(table);
}

}  // namespace firesteel::aten
