#include <algorithm>

#include "frontends/aten/aliasing.h"
#include "frontends/aten/families.h"
#include "frontends/aten/tensor.h"

namespace firesteel::aten {
namespace {

using MemoryFormat = std::optional<std::string>;

// The axes from the outermost in memory. Nothing if the format is for another rank.
std::optional<Axes> order_of(const std::string& format, int rank) {
  Axes order = axis_range(0, rank);
  if (!format.starts_with("channels_last")) return order;
  if (rank != (format.ends_with("3d") ? 5 : 4)) return std::nullopt;
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Size has_format(const Tensor& x, const std::string& format) {
  const auto layout = layout_of(x, true);
  const auto order = order_of(format, x.rank());
  return layout && order ? is_dense(x.shape(), layout->strides, *order) : 0;
}

// The same at the hints, which leaves the question for other sizes to the recorder.
bool keeps_format(Context& context, const Tensor& x, const MemoryFormat& format) {
  if (!format || format->starts_with("preserve")) return true;
  const auto layout = layout_of(x, true);
  const auto order = order_of(*format, x.rank());
  if (!layout || !order) return false;
  context.shares_memory = [shape = x.shape(), strides = layout->strides, order] {
    return is_dense(shape, strides, *order);
  };
  return is_dense(at_hints(x.shape()), at_hints(layout->strides), *order) == 1;
}

// The tensor itself if it already is what is asked for.
Result convert_tensor(Context& context, const Tensor& x, OptionalDType dtype, bool copy,
                      const MemoryFormat& format) {
  require(!format || order_of(*format, x.rank()), "the memory format is for another rank");
  const Expected* expected = context.expected();
  const bool told = expected != nullptr && expected->aliases.has_value();
  const bool unchanged = !copy && dtype.value_or(x.dtype()) == x.dtype() &&
                         (told ? *expected->aliases : keeps_format(context, x, format));
  if (unchanged) return Argument(x);
  return to(x.value(), dtype.value_or(x.dtype()));
}

Value copy(Value target, Value source) { return filled(target, target.shape(), source); }

Argument item(Value x) {
  require_sizes(x, is_equal(product(x.shape()), 1), "it needs a tensor of one element");
  DType dtype = is_float(x.dtype()) ? DType::Float64 : DType::Int64;
  if (x.dtype() == DType::Bool) dtype = DType::Bool;
  return RunTimeNumber{to(reshape(x, {}), dtype)};
}

Layout known_layout(const Tensor& x) {
  const auto layout = layout_of(x);
  support(layout.has_value(), "asking for the layout of this tensor");
  return *layout;
}

void assert_holds(Value condition, const std::string& message) {
  require_when_run(truth(condition), ErrorKind::Runtime, message);
}

// Only a change that keeps the leading elements of contiguous memory has a defined result.
Argument resize(const Tensor& x, const Shape& shape, const MemoryFormat& format) {
  const Size count = product(shape);
  support((!format || format->starts_with("contiguous")) && layout_of(x) &&
              has_format(x, "contiguous_format") == 1 &&
              provably_at_most(count, product(x.shape())),
          "a resize that grows or reorders a tensor");
  return view_of(x, reshape(narrow(flatten(x.value()), 0, 0, count), shape));
}

void add_copies(Table& table) {
  table.add("clone", "self, memory_format=None", Keep, [](Value x) { return x; });
  table.add("copy", "self, src, non_blocking=False", Keep, copy);
  table.add("_to_copy", "self, OPTIONS, non_blocking=False, memory_format=None", Keep,
            [](Value x, OptionalDType dtype) { return to(x, dtype.value_or(x.dtype())); });
  table.add("prims.convert_element_type", "a, dtype", Keep, to);
  table.add("contiguous", "self, memory_format='contiguous_format'", Keep,
            [](Context& context, const Tensor& x, const MemoryFormat& format) {
              return convert_tensor(context, x, {}, false, format);
            });
  table.add(
      "to.dtype", "self, dtype, non_blocking=False, copy=False, memory_format=None", Keep,
      [](Context& context, const Tensor& x, DType dtype, Unused, bool copy,
         const MemoryFormat& format) { return convert_tensor(context, x, dtype, copy, format); });
  table.add(
      "to.device", "self, device, dtype, non_blocking=False, copy=False, memory_format=None", Keep,
      [](Context& context, const Tensor& x, Unused, DType dtype, Unused, bool copy,
         const MemoryFormat& format) { return convert_tensor(context, x, dtype, copy, format); });
  table.add("to.dtype_layout", "self, OPTIONS, non_blocking=False, copy=False, memory_format=None",
            Keep,
            [](Context& context, const Tensor& x, OptionalDType dtype, Unused, Unused, Unused,
               Unused, bool copy, const MemoryFormat& format) {
              return convert_tensor(context, x, dtype, copy, format);
            });
  table.add("resize_", "self, size, memory_format=None", Keep, resize);
  table.add("resize_as_", "self, the_template, memory_format=None", Keep,
            [](const Tensor& x, const Tensor& model, const MemoryFormat& format) {
              return resize(x, model.shape(), format);
            });
}

void add_queries(Table& table) {
  table.add("_local_scalar_dense item", "self", Keep, item);
  table.add("sym_size.int", "self, dim", Keep, [](const Tensor& x, std::int64_t dim) {
    return Argument(x.shape().at(wrap_axis(dim, x.rank())));
  });
  table.add("sym_numel", "self", Keep,
            [](const Tensor& x) { return Argument(product(x.shape())); });
  table.add("sym_stride.int", "self, dim", Keep, [](const Tensor& x, std::int64_t dim) {
    return Argument(known_layout(x).strides.at(wrap_axis(dim, x.rank())));
  });
  table.add("sym_storage_offset", "self", Keep,
            [](const Tensor& x) { return Argument(known_layout(x).offset); });
  table.add("sym_is_contiguous", "self, memory_format='contiguous_format'", Keep,
            [](const Tensor& x, const std::string& format) {
              known_layout(x);
              return Argument(
                  decide(x.value(), has_format(x, format), "the layout is as in the example"));
            });
  // Hints to PyTorch's compiler. An exported program asserts the same bounds with _assert_scalar.
  table.add("sym_constrain_range sym_constrain_range_for_size", "size, min=None, max=None", Keep,
            [] {});
  table.add("_assert_async", "self", Keep, [](Value condition) {
    assert_holds(condition, "Expected Tensor with single nonzero value, but got zero");
  });
  table.add("_assert_async.msg _assert_scalar", "self, assert_msg", Keep, assert_holds);
  table.add("_assert_tensor_metadata",
            "a, size=None, stride=None, dtype=None, device=None, layout=None", Keep,
            [](const Tensor& x, const std::optional<Shape>& shape,
               const std::optional<Shape>& strides, OptionalDType dtype) {
              require(dtype.value_or(x.dtype()) == x.dtype(), "the dtype differs");
              support((!shape || *shape == x.shape()) &&
                          (!strides || *strides == known_layout(x).strides),
                      "an assertion on sizes or strides that may differ");
            });
}

}  // namespace

void add_conversions(Table& table) {
  add_copies(table);
  add_queries(table);
}

}  // namespace firesteel::aten
