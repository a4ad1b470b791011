// The functions of firesteel/operators.h, each a call of the operator table.
#include "firesteel/operators.h"

#include <algorithm>
#include <array>

#include "frontends/cpp/session.h"
#include "frontends/exported/convert.h"

namespace firesteel {
namespace {

using tensor_api::Access;

Tensor result_of(std::string_view name, const std::vector<OperatorArgument>& arguments, Here here) {
  return call(name, arguments, here).at(0);
}

Tensor from_scalars(std::span<const Scalar> numbers, std::vector<std::int64_t> shape,
                    std::optional<DType> dtype) {
  if (dtype && is_complex(*dtype))
    return from_scalars(numbers, std::move(shape), part_type(*dtype)).to(*dtype);
  Scalar::Kind kind = numbers.empty() ? Scalar::Kind::Real : Scalar::Kind::Bool;
  for (const Scalar& number : numbers) kind = std::max(kind, number.kind);
  constexpr std::array kDTypes = {DType::Bool, DType::Int64, DType::Float32};
  Tensor result = Tensor::empty(dtype.value_or(kDTypes[static_cast<int>(kind)]), std::move(shape));
  auto* place = static_cast<char*>(Access::memory(result).data);
  for (const Scalar& number : numbers) {
    const Number value = number.kind == Scalar::Kind::Real
                             ? Number(number.real)
                             : Number(static_cast<std::int64_t>(number.integer));
    store_number(place, result.dtype(), convert(value, result.dtype()));
    place += byte_size(result.dtype());
  }
  return result;
}

int number_of(LossReduction reduction) { return static_cast<int>(reduction); }

}  // namespace

OperatorArgument::OperatorArgument(const TensorOrScalar& either) {
  if (either.tensor != nullptr) {
    value = *either.tensor;
  } else {
    value = either.scalar;
  }
}

std::vector<Tensor> call(std::string_view name, const std::vector<OperatorArgument>& arguments,
                         Here here) {
  std::vector<Tensor> results;
  const auto body = [&] { results = cpp::Session::current()->call(name, arguments, here); };
  cpp::run_fused(std::cref(body));
  cpp::settle(cpp::Leaves::of(results));
  return results;
}

Tensor tensor(const Scalar& number, std::optional<DType> dtype) {
  if (Access::formula(number.integer) == nullptr) return from_scalars({&number, 1}, {}, dtype);
  return full({}, number, dtype, number.here);
}

Tensor tensor(std::initializer_list<Scalar> numbers, std::optional<DType> dtype) {
  return from_scalars({numbers.begin(), numbers.end()}, {std::ssize(numbers)}, dtype);
}

Tensor tensor_api::from_rows(const std::vector<std::vector<Scalar>>& rows,
                             std::optional<DType> dtype, Here here) {
  std::vector<Scalar> numbers;
  for (const std::vector<Scalar>& row : rows) {
    if (row.size() != rows[0].size()) {
      fail(ErrorKind::Invalid, "tensor at {}: one row has {} numbers, and another {}",
           cpp::to_string(here), rows[0].size(), row.size());
    }
    numbers.insert(numbers.end(), row.begin(), row.end());
  }
  return from_scalars(numbers, {std::ssize(rows), rows.empty() ? 0 : std::ssize(rows[0])}, dtype);
}

Tensor tensor_api::from_wide(const void* numbers, DType wide, std::size_t count, DType dtype) {
  if (is_complex(dtype)) return from_wide(numbers, wide, count, part_type(dtype)).to(dtype);
  const Tensor given = Access::in_memory(const_cast<void*>(numbers), wide,
                                         {static_cast<std::int64_t>(count)}, {}, {});
  std::optional<cpp::Unwatched> unwatched(std::in_place);
  Tensor result = exported::with_dtype(given, dtype);
  unwatched.reset();
  if (io::Watcher* const watcher = io::watcher()) watcher->note_made(result, false);
  return result;
}

#define FIRESTEEL_DEFINE(symbol, name)                       \
  Tensor operator symbol(const Scalar& a, const Tensor& b) { \
    return result_of(name, {a, b}, a.here);                  \
  }
FIRESTEEL_DEFINE(+, "add.Tensor")
FIRESTEEL_DEFINE(-, "sub.Tensor")
FIRESTEEL_DEFINE(*, "mul.Tensor")
FIRESTEEL_DEFINE(/, "div.Tensor")
FIRESTEEL_DEFINE(%, "remainder.Scalar_Tensor")
FIRESTEEL_DEFINE(&, "bitwise_and.Scalar_Tensor")
FIRESTEEL_DEFINE(|, "bitwise_or.Scalar_Tensor")
FIRESTEEL_DEFINE(^, "bitwise_xor.Scalar_Tensor")
FIRESTEEL_DEFINE(==, "eq.Tensor")
FIRESTEEL_DEFINE(!=, "ne.Tensor")
FIRESTEEL_DEFINE(<, "lt.Tensor")
FIRESTEEL_DEFINE(<=, "le.Tensor")
FIRESTEEL_DEFINE(>, "gt.Tensor")
FIRESTEEL_DEFINE(>=, "ge.Tensor")
#undef FIRESTEEL_DEFINE

Tensor zeros(const Sizes& shape, DType dtype, Here here) {
  return result_of("zeros", {shape, dtype}, here);
}

Tensor ones(const Sizes& shape, DType dtype, Here here) {
  return result_of("ones", {shape, dtype}, here);
}

Tensor full(const Sizes& shape, const Scalar& value, std::optional<DType> dtype, Here here) {
  return result_of("full", {shape, value, dtype}, here);
}

Tensor zeros_like(const Tensor& x, Here here) { return result_of("zeros_like", {x}, here); }

Tensor ones_like(const Tensor& x, Here here) { return result_of("ones_like", {x}, here); }

Tensor full_like(const Tensor& x, const Scalar& value, Here here) {
  return result_of("full_like", {x, value}, here);
}

Tensor eye(const SymInt& size, DType dtype, Here here) {
  return result_of("eye", {size, dtype}, here);
}

Tensor arange(const Scalar& end, std::optional<DType> dtype, Here here) {
  return result_of("arange", {end, dtype}, here);
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step,
              std::optional<DType> dtype, Here here) {
  return result_of("arange.start_step", {start, end, step, dtype}, here);
}

Tensor linspace(double start, double end, const SymInt& steps, DType dtype, Here here) {
  return result_of("linspace", {start, end, steps, dtype}, here);
}

Tensor rand(const Sizes& shape, DType dtype, Here here) {
  return result_of("rand", {shape, dtype}, here);
}

Tensor randn(const Sizes& shape, DType dtype, Here here) {
  return result_of("randn", {shape, dtype}, here);
}

Tensor rand_like(const Tensor& x, Here here) { return result_of("rand_like", {x}, here); }

Tensor randn_like(const Tensor& x, Here here) { return result_of("randn_like", {x}, here); }

Tensor randint(const SymInt& low, const SymInt& high, const Sizes& shape, Here here) {
  return result_of("randint.low", {low, high, shape}, here);
}

Tensor randperm(const SymInt& count, Here here) { return result_of("randperm", {count}, here); }

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b, Here here) {
  return result_of("where.self", {condition, a, b}, here);
}

Tensor cat(const std::vector<Tensor>& tensors, int dim, Here here) {
  return result_of("cat", {tensors, dim}, here);
}

Tensor stack(const std::vector<Tensor>& tensors, int dim, Here here) {
  return result_of("stack", {tensors, dim}, here);
}

Tensor einsum(const std::string& equation, const std::vector<Tensor>& tensors, Here here) {
  return result_of("einsum", {equation, tensors}, here);
}

Tensor gelu(const Tensor& x, const std::string& approximate, Here here) {
  return result_of("gelu", {x, approximate}, here);
}

Tensor leaky_relu(const Tensor& x, double negative_slope, Here here) {
  return result_of("leaky_relu", {x, negative_slope}, here);
}

Tensor elu(const Tensor& x, double alpha, Here here) { return result_of("elu", {x, alpha}, here); }

Tensor softplus(const Tensor& x, double beta, double threshold, Here here) {
  return result_of("softplus", {x, beta, threshold}, here);
}

Tensor dropout(const Tensor& x, double p, bool training, Here here) {
  return result_of("dropout", {x, p, training}, here);
}

Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias, Here here) {
  return result_of("linear", {x, weight, bias}, here);
}

Tensor embedding(const Tensor& indices, const Tensor& weight, Here here) {
  return result_of("embedding", {weight, indices}, here);
}

Tensor one_hot(const Tensor& indices, const SymInt& classes, Here here) {
  return result_of("one_hot", {indices, classes}, here);
}

Tensor layer_norm(const Tensor& x, const Sizes& normalized_shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps, Here here) {
  return result_of("layer_norm", {x, normalized_shape, weight, bias, eps}, here);
}

Tensor rms_norm(const Tensor& x, const Sizes& normalized_shape, const OptionalTensor& weight,
                std::optional<double> eps, Here here) {
  return result_of("rms_norm", {x, normalized_shape, weight, eps}, here);
}

Tensor group_norm(const Tensor& x, int groups, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps, Here here) {
  return result_of("group_norm", {x, groups, weight, bias, eps}, here);
}

Tensor batch_norm(const Tensor& x, const OptionalTensor& running_mean,
                  const OptionalTensor& running_var, const OptionalTensor& weight,
                  const OptionalTensor& bias, bool training, double momentum, double eps,
                  Here here) {
  return result_of("batch_norm",
                   {x, weight, bias, running_mean, running_var, training, momentum, eps, false},
                   here);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const OptionalTensor& mask, double dropout_p, bool is_causal,
                                    std::optional<double> scale, bool enable_gqa, Here here) {
  return result_of("scaled_dot_product_attention",
                   {query, key, value, mask, dropout_p, is_causal, scale, enable_gqa}, here);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const Sizes& stride, const Sizes& padding, const Sizes& dilation, int groups,
              Here here) {
  return result_of("conv1d", {x, weight, bias, stride, padding, dilation, groups}, here);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const Sizes& stride, const Sizes& padding, const Sizes& dilation, int groups,
              Here here) {
  return result_of("conv2d", {x, weight, bias, stride, padding, dilation, groups}, here);
}

Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size, const Sizes& stride,
                  const Sizes& padding, Here here) {
  return result_of("max_pool2d", {x, kernel_size, stride, padding}, here);
}

Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size, const Sizes& stride,
                  const Sizes& padding, Here here) {
  return result_of("avg_pool2d", {x, kernel_size, stride, padding}, here);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Sizes& output_size, Here here) {
  return result_of("adaptive_avg_pool2d", {x, output_size}, here);
}

Tensor pad(const Tensor& x, const Sizes& padding, const std::string& mode,
           std::optional<double> value, Here here) {
  return result_of("pad", {x, padding, mode, value}, here);
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target, LossReduction reduction,
                     std::int64_t ignore_index, double label_smoothing, Here here) {
  return result_of("cross_entropy_loss",
                   {logits, target, {}, number_of(reduction), ignore_index, label_smoothing}, here);
}

Tensor mse_loss(const Tensor& x, const Tensor& target, LossReduction reduction, Here here) {
  return result_of("mse_loss", {x, target, number_of(reduction)}, here);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, LossReduction reduction, Here here) {
  return result_of("l1_loss", {x, target, number_of(reduction)}, here);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        LossReduction reduction, Here here) {
  return result_of("binary_cross_entropy_with_logits",
                   {logits, target, {}, {}, number_of(reduction)}, here);
}

bool equal(const Tensor& a, const Tensor& b, Here here) {
  return a.shape() == b.shape() && a.eq(b, here).all({}, false, here).item<bool>(here);
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol, Here here) {
  if (a.dtype() != b.dtype()) {
    fail(ErrorKind::Invalid, "allclose({}, {}) at {}: the dtypes must be equal", cpp::describe(a),
         cpp::describe(b), cpp::to_string(here));
  }
  Tensor all;
  cpp::run_fused([&] {
    const Tensor x = a.to(DType::Float64, here);
    const Tensor y = b.to(DType::Float64, here);
    const Tensor gap = x.sub(y, here).abs(here);
    const Tensor near = gap.le(y.abs(here).mul(rtol, here).add(atol, here), here);
    all = near.logical_and(gap.isfinite(here), here)
              .logical_or(x.eq(y, here), here)
              .all({}, false, here);
  });
  return all.item<bool>(here);
}

void manual_seed(std::uint64_t seed, Here here) {
  // A trace has one seed for all its draws.
  if (cpp::Session* const session = cpp::Session::current()) {
    session->break_graph("manual_seed at " + cpp::to_string(here), cpp::key_of(here));
  }
  cpp::set_seed(seed);
}

void set_num_threads(int count) { cpp::set_thread_count(count); }

int get_num_threads() { return cpp::thread_count(); }

}  // namespace firesteel
