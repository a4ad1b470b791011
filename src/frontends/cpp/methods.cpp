// The methods of Tensor, each a call of the operator table.
#include "frontends/cpp/session.h"
#include "frontends/exported/convert.h"

namespace firesteel {
namespace {

using Arguments = std::vector<OperatorArgument>;

Tensor one(std::string_view name, const Arguments& arguments, Here here) {
  return call(name, arguments, here).at(0);
}

std::pair<Tensor, Tensor> two(std::string_view name, const Arguments& arguments, Here here) {
  const std::vector<Tensor> results = call(name, arguments, here);
  return {results.at(0), results.at(1)};
}

// The result of an in-place operator is the tensor itself, which needs no further handle.
Tensor in_place(std::string_view name, const Arguments& arguments, Here here) {
  call(name, arguments, here);
  return std::get<Tensor>(arguments[0].value);
}

// ATen spells "all dimensions" as None for some reductions.
OperatorArgument or_none(const Sizes& dims) {
  return dims.empty() ? OperatorArgument() : OperatorArgument(dims);
}

void require_real(const Tensor& tensor, Here here) {
  if (!is_complex(tensor.dtype())) return;
  fail(ErrorKind::Invalid,
       "at {}: the elements of a {} tensor are no plain numbers. Read call(\"view_as_real\", ...)",
       cpp::to_string(here), cpp::describe(tensor));
}

}  // namespace

Tensor Tensor::read(DType dtype, bool single, Here here) const {
  require_real(*this, here);
  if (single && element_count() != 1) {
    fail(ErrorKind::Invalid, "item() at {}: a {} tensor is not one number", cpp::to_string(here),
         cpp::describe(*this));
  }
  const Tensor elements = cpp::read_elements(*this, single ? "item()" : "to_vector()", here);
  const cpp::Unwatched unwatched;
  return dtype == dtype_ ? elements : exported::with_dtype(elements, dtype);
}

Tensor::operator bool() const {
  // A conversion takes no parameter. The line of a condition is mostly the line of its test.
  const cpp::Traced* const traced = cpp::Traced::waiting(*this);
  const Here here = traced != nullptr ? traced->made() : Here({}, "a conversion to bool", 0);
  require_real(*this, here);
  if (element_count() != 1) {
    fail(ErrorKind::Invalid,
         "the condition at {}: a {} tensor is neither true nor false. Use any() or all()",
         cpp::to_string(here), cpp::describe(*this));
  }
  const Tensor element = cpp::read_elements(*this, "the condition", here);
  return as_double(load_number(element.data_, dtype_)) != 0;
}

#define FIRESTEEL_DEFINE(name)                                               \
  Tensor Tensor::name(Here here) const { return one(#name, {*this}, here); } \
  Tensor Tensor::name##_(Here here) const { return in_place(#name "_", {*this}, here); }
FIRESTEEL_UNARY_OPERATORS(FIRESTEEL_DEFINE)
#undef FIRESTEEL_DEFINE

#define FIRESTEEL_DEFINE(name, overload)                                 \
  Tensor Tensor::name(const TensorOrScalar& other, Here here) const {    \
    return one(#name "." overload, {*this, other}, here);                \
  }                                                                      \
  Tensor Tensor::name##_(const TensorOrScalar& other, Here here) const { \
    return in_place(#name "_." overload, {*this, other}, here);          \
  }
FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_DEFINE)
#undef FIRESTEEL_DEFINE

Tensor Tensor::pow(const TensorOrScalar& exponent, Here here) const {
  return one(exponent.tensor != nullptr ? "pow.Tensor_Tensor" : "pow.Tensor_Scalar",
             {*this, exponent}, here);
}

Tensor Tensor::clamp(const Scalar& min, const Scalar& max, Here here) const {
  return one("clamp", {*this, min, max}, here);
}

Tensor Tensor::lerp(const Tensor& end, const TensorOrScalar& weight, Here here) const {
  return one("lerp.Tensor", {*this, end, weight}, here);
}

Tensor Tensor::masked_fill(const Tensor& mask, const TensorOrScalar& value, Here here) const {
  return one("masked_fill.Tensor", {*this, mask, value}, here);
}

Tensor Tensor::isnan(Here here) const { return one("isnan", {*this}, here); }

Tensor Tensor::isinf(Here here) const { return one("isinf", {*this}, here); }

Tensor Tensor::isfinite(Here here) const { return one("isfinite", {*this}, here); }

Tensor Tensor::to(DType dtype, Here here) const { return one("to.dtype", {*this, dtype}, here); }

Tensor Tensor::clone(Here here) const { return one("clone", {*this}, here); }

Tensor Tensor::contiguous(Here here) const { return one("contiguous", {*this}, here); }

Tensor Tensor::copy_(const Tensor& source, Here here) const {
  return in_place("copy_", {*this, source}, here);
}

Tensor Tensor::fill_(const TensorOrScalar& value, Here here) const {
  return in_place("fill_.Tensor", {*this, value}, here);
}

Tensor Tensor::zero_(Here here) const { return in_place("zero_", {*this}, here); }

Tensor Tensor::pow_(const TensorOrScalar& exponent, Here here) const {
  const Tensor power = pow(exponent, here);
  if (power.dtype_ != dtype_ && !is_float(dtype_)) {
    fail(ErrorKind::Invalid, "pow_ at {}: a {} result cannot be stored in a {} tensor",
         cpp::to_string(here), cpp::describe(power), cpp::describe(*this));
  }
  return copy_(power, here);
}

Tensor Tensor::clamp_(const Scalar& min, const Scalar& max, Here here) const {
  return in_place("clamp_", {*this, min, max}, here);
}

Tensor Tensor::lerp_(const Tensor& end, const TensorOrScalar& weight, Here here) const {
  return in_place("lerp_.Tensor", {*this, end, weight}, here);
}

Tensor Tensor::masked_fill_(const Tensor& mask, const TensorOrScalar& value, Here here) const {
  return in_place("masked_fill_.Tensor", {*this, mask, value}, here);
}

Tensor Tensor::index_copy_(int dim, const Tensor& index, const Tensor& source, Here here) const {
  return in_place("index_copy_", {*this, dim, index, source}, here);
}

Tensor Tensor::index_add_(int dim, const Tensor& index, const Tensor& source, Here here) const {
  return in_place("index_add_", {*this, dim, index, source}, here);
}

Tensor Tensor::scatter_(int dim, const Tensor& index, const TensorOrScalar& source,
                        Here here) const {
  return in_place(source.tensor != nullptr ? "scatter_.src" : "scatter_.value",
                  {*this, dim, index, source}, here);
}

Tensor Tensor::uniform_(double from, double to, Here here) const {
  return in_place("uniform_", {*this, from, to}, here);
}

Tensor Tensor::normal_(double mean, double deviation, Here here) const {
  return in_place("normal_", {*this, mean, deviation}, here);
}

Tensor Tensor::view(const Sizes& shape, Here here) const {
  return one("view", {*this, shape}, here);
}

Tensor Tensor::reshape(const Sizes& shape, Here here) const {
  return one("reshape", {*this, shape}, here);
}

Tensor Tensor::flatten(int start_dim, int end_dim, Here here) const {
  return one("flatten.using_ints", {*this, start_dim, end_dim}, here);
}

Tensor Tensor::unflatten(int dim, const Sizes& sizes, Here here) const {
  return one("unflatten.int", {*this, dim, sizes}, here);
}

Tensor Tensor::squeeze(Here here) const { return one("squeeze", {*this}, here); }

Tensor Tensor::squeeze(int dim, Here here) const { return one("squeeze.dim", {*this, dim}, here); }

Tensor Tensor::unsqueeze(int dim, Here here) const { return one("unsqueeze", {*this, dim}, here); }

Tensor Tensor::expand(const Sizes& shape, Here here) const {
  return one("expand", {*this, shape}, here);
}

Tensor Tensor::permute(const Sizes& dims, Here here) const {
  return one("permute", {*this, dims}, here);
}

Tensor Tensor::transpose(int dim0, int dim1, Here here) const {
  return one("transpose.int", {*this, dim0, dim1}, here);
}

Tensor Tensor::t(Here here) const { return one("t", {*this}, here); }

Tensor Tensor::select(int dim, const SymInt& index, Here here) const {
  return one("select.int", {*this, dim, index}, here);
}

Tensor Tensor::narrow(int dim, const SymInt& start, const SymInt& length, Here here) const {
  return one("narrow", {*this, dim, start, length}, here);
}

Tensor Tensor::slice(int dim, const SymInt& start, const SymInt& end, const SymInt& step,
                     Here here) const {
  return one("slice.Tensor", {*this, dim, start, end, step}, here);
}

Tensor Tensor::diagonal(int offset, int dim1, int dim2, Here here) const {
  return one("diagonal", {*this, offset, dim1, dim2}, here);
}

Tensor Tensor::unfold(int dim, const SymInt& size, const SymInt& step, Here here) const {
  return one("unfold", {*this, dim, size, step}, here);
}

Tensor Tensor::detach(Here here) const { return one("detach", {*this}, here); }

std::vector<Tensor> Tensor::split(const SymInt& size, int dim, Here here) const {
  return call("split.Tensor", {*this, size, dim}, here);
}

std::vector<Tensor> Tensor::split_with_sizes(const Sizes& sizes, int dim, Here here) const {
  return call("split_with_sizes", {*this, sizes, dim}, here);
}

std::vector<Tensor> Tensor::chunk(int chunks, int dim, Here here) const {
  return call("chunk", {*this, chunks, dim}, here);
}

std::vector<Tensor> Tensor::unbind(int dim, Here here) const {
  return call("unbind.int", {*this, dim}, here);
}

// NOLINTNEXTLINE(readability-const-return-type)
const Tensor Tensor::operator[](const TensorOrScalar& index) const {
  const Here here = index.scalar.here;
  if (index.tensor != nullptr)
    return one("index.Tensor", {*this, std::vector{*index.tensor}}, here);
  return one("select.int", {*this, 0, index}, here);
}

Tensor Tensor::repeat(const Sizes& repeats, Here here) const {
  return one("repeat", {*this, repeats}, here);
}

Tensor Tensor::repeat_interleave(const SymInt& repeats, int dim, Here here) const {
  return one("repeat_interleave.self_int", {*this, repeats, dim}, here);
}

Tensor Tensor::flip(const Sizes& dims, Here here) const { return one("flip", {*this, dims}, here); }

Tensor Tensor::roll(const Sizes& shifts, const Sizes& dims, Here here) const {
  return one("roll", {*this, shifts, dims}, here);
}

Tensor Tensor::tril(const SymInt& diagonal, Here here) const {
  return one("tril", {*this, diagonal}, here);
}

Tensor Tensor::triu(const SymInt& diagonal, Here here) const {
  return one("triu", {*this, diagonal}, here);
}

Tensor Tensor::index_select(int dim, const Tensor& index, Here here) const {
  return one("index_select", {*this, dim, index}, here);
}

Tensor Tensor::index_copy(int dim, const Tensor& index, const Tensor& source, Here here) const {
  return one("index_copy", {*this, dim, index, source}, here);
}

Tensor Tensor::index_add(int dim, const Tensor& index, const Tensor& source, Here here) const {
  return one("index_add", {*this, dim, index, source}, here);
}

Tensor Tensor::gather(int dim, const Tensor& index, Here here) const {
  return one("gather", {*this, dim, index}, here);
}

Tensor Tensor::scatter(int dim, const Tensor& index, const TensorOrScalar& source,
                       Here here) const {
  return one(source.tensor != nullptr ? "scatter.src" : "scatter.value",
             {*this, dim, index, source}, here);
}

Tensor Tensor::scatter_add(int dim, const Tensor& index, const Tensor& source, Here here) const {
  return one("scatter_add", {*this, dim, index, source}, here);
}

Tensor Tensor::sum(const Sizes& dims, bool keepdim, Here here) const {
  return one("sum.dim_IntList", {*this, or_none(dims), keepdim}, here);
}

Tensor Tensor::mean(const Sizes& dims, bool keepdim, Here here) const {
  return one("mean.dim", {*this, or_none(dims), keepdim}, here);
}

Tensor Tensor::amax(const Sizes& dims, bool keepdim, Here here) const {
  return one("amax", {*this, dims, keepdim}, here);
}

Tensor Tensor::amin(const Sizes& dims, bool keepdim, Here here) const {
  return one("amin", {*this, dims, keepdim}, here);
}

Tensor Tensor::all(const Sizes& dims, bool keepdim, Here here) const {
  return one("all.dims", {*this, or_none(dims), keepdim}, here);
}

Tensor Tensor::any(const Sizes& dims, bool keepdim, Here here) const {
  return one("any.dims", {*this, or_none(dims), keepdim}, here);
}

Tensor Tensor::logsumexp(const Sizes& dims, bool keepdim, Here here) const {
  return one("logsumexp", {*this, dims, keepdim}, here);
}

Tensor Tensor::var(const Sizes& dims, bool unbiased, bool keepdim, Here here) const {
  return one("var.correction", {*this, or_none(dims), unbiased ? 1 : 0, keepdim}, here);
}

Tensor Tensor::std(const Sizes& dims, bool unbiased, bool keepdim, Here here) const {
  return one("std.correction", {*this, or_none(dims), unbiased ? 1 : 0, keepdim}, here);
}

Tensor Tensor::norm(double p, const Sizes& dims, bool keepdim, Here here) const {
  return one("linalg_vector_norm", {*this, p, or_none(dims), keepdim}, here);
}

Tensor Tensor::prod(std::optional<int> dim, bool keepdim, Here here) const {
  if (dim) return one("prod.dim_int", {*this, *dim, keepdim}, here);
  const Tensor all = one("prod", {*this}, here);
  return keepdim ? all.view(std::vector<int>(this->dim(), 1), here) : all;
}

Tensor Tensor::argmax(std::optional<int> dim, bool keepdim, Here here) const {
  return one("argmax", {*this, dim, keepdim}, here);
}

Tensor Tensor::argmin(std::optional<int> dim, bool keepdim, Here here) const {
  return one("argmin", {*this, dim, keepdim}, here);
}

Tensor Tensor::max(Here here) const { return one("max", {*this}, here); }

Tensor Tensor::min(Here here) const { return one("min", {*this}, here); }

std::pair<Tensor, Tensor> Tensor::max(int dim, bool keepdim, Here here) const {
  return two("max.dim", {*this, dim, keepdim}, here);
}

std::pair<Tensor, Tensor> Tensor::min(int dim, bool keepdim, Here here) const {
  return two("min.dim", {*this, dim, keepdim}, here);
}

std::pair<Tensor, Tensor> Tensor::sort(int dim, bool descending, Here here) const {
  return two("sort", {*this, dim, descending}, here);
}

std::pair<Tensor, Tensor> Tensor::topk(const SymInt& k, int dim, bool largest, Here here) const {
  return two("topk", {*this, k, dim, largest}, here);
}

Tensor Tensor::argsort(int dim, bool descending, Here here) const {
  return one("argsort", {*this, dim, descending}, here);
}

Tensor Tensor::cumsum(int dim, Here here) const { return one("cumsum", {*this, dim}, here); }

Tensor Tensor::cumprod(int dim, Here here) const { return one("cumprod", {*this, dim}, here); }

Tensor Tensor::softmax(int dim, Here here) const { return one("softmax.int", {*this, dim}, here); }

Tensor Tensor::log_softmax(int dim, Here here) const {
  return one("log_softmax.int", {*this, dim}, here);
}

Tensor Tensor::multinomial(const SymInt& count, bool replacement, Here here) const {
  return one("multinomial", {*this, count, replacement}, here);
}

Tensor Tensor::matmul(const Tensor& other, Here here) const {
  return one("matmul", {*this, other}, here);
}

Tensor Tensor::mm(const Tensor& other, Here here) const { return one("mm", {*this, other}, here); }

Tensor Tensor::bmm(const Tensor& other, Here here) const {
  return one("bmm", {*this, other}, here);
}

Tensor Tensor::dot(const Tensor& other, Here here) const {
  return one("dot", {*this, other}, here);
}

Tensor Tensor::outer(const Tensor& other, Here here) const {
  return one("outer", {*this, other}, here);
}

}  // namespace firesteel
