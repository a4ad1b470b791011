// Functions and operators on tensors, with the names and meanings of torch and torch.nn.functional.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <variant>
#include <vector>

#include "firesteel/error.h"
#include "firesteel/tensor.h"

namespace firesteel {

using tensor_api::Here;
using tensor_api::Scalar;
using tensor_api::Sizes;
using tensor_api::SymInt;
using tensor_api::TensorOrScalar;

#pragma GCC visibility push(default)

// Any operator of the table.

// {} is None, and braces around items make a list.
struct OperatorArgument {
  using List = std::vector<OperatorArgument>;

  // NOLINTBEGIN(google-explicit-constructor)
  OperatorArgument() = default;
  OperatorArgument(const Tensor& tensor) : value(tensor) {}
  OperatorArgument(const Scalar& number) : value(number) {}
  template <
      typename Number,
      std::enable_if_t<std::is_arithmetic_v<Number> || tensor_api::kIsSymInt<Number>, int> = 0>
  OperatorArgument(const Number& number) : value(Scalar(number)) {}
  OperatorArgument(const TensorOrScalar& either);
  OperatorArgument(DType dtype) : value(dtype) {}
  OperatorArgument(const char* word) : value(std::string(word)) {}
  OperatorArgument(const std::string& word) : value(word) {}
  OperatorArgument(std::initializer_list<OperatorArgument> items) : value(List(items)) {}
  template <typename Item>
  OperatorArgument(const std::vector<Item>& items) : value(List(items.begin(), items.end())) {}
  template <typename Item>
  OperatorArgument(const std::optional<Item>& item) {
    if (item) *this = OperatorArgument(*item);
  }
  // NOLINTEND(google-explicit-constructor)

  std::variant<std::monostate, Tensor, Scalar, DType, std::string, List> value;
};

// `name` is ATen's, with or without "aten." and ".default". Arguments come in the order of its
// schema, and those with defaults may be left off the end.
//
//   const Tensor y = call("softplus", {x, 2.0})[0];
std::vector<Tensor> call(std::string_view name, const std::vector<OperatorArgument>& arguments,
                         Here here = {});

// New tensors.

Tensor zeros(const Sizes& shape, DType dtype = DType::Float32, Here here = {});
Tensor ones(const Sizes& shape, DType dtype = DType::Float32, Here here = {});
Tensor full(const Sizes& shape, const Scalar& value, std::optional<DType> dtype = {},
            Here here = {});
Tensor zeros_like(const Tensor& x, Here here = {});
Tensor ones_like(const Tensor& x, Here here = {});
Tensor full_like(const Tensor& x, const Scalar& value, Here here = {});
Tensor eye(const SymInt& size, DType dtype = DType::Float32, Here here = {});
Tensor arange(const Scalar& end, std::optional<DType> dtype = {}, Here here = {});
Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step = 1,
              std::optional<DType> dtype = {}, Here here = {});
Tensor linspace(double start, double end, const SymInt& steps, DType dtype = DType::Float32,
                Here here = {});
Tensor rand(const Sizes& shape, DType dtype = DType::Float32, Here here = {});
Tensor randn(const Sizes& shape, DType dtype = DType::Float32, Here here = {});
Tensor rand_like(const Tensor& x, Here here = {});
Tensor randn_like(const Tensor& x, Here here = {});
Tensor randint(const SymInt& low, const SymInt& high, const Sizes& shape, Here here = {});
Tensor randperm(const SymInt& count, Here here = {});

// A copy of the numbers: one, a list, a list of rows, or a vector. As in PyTorch, the dtype is
// bool, int64 or float32 unless it is given.
Tensor tensor(const Scalar& number, std::optional<DType> dtype = {});
Tensor tensor(std::initializer_list<Scalar> numbers, std::optional<DType> dtype = {});

namespace tensor_api {
Tensor from_rows(const std::vector<std::vector<Scalar>>& rows, std::optional<DType> dtype,
                 Here here);
Tensor from_wide(const void* numbers, DType wide, std::size_t count, DType dtype);
}  // namespace tensor_api

template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
Tensor tensor(std::initializer_list<std::initializer_list<Number>> rows,
              std::optional<DType> dtype = {}, Here here = {}) {
  std::vector<std::vector<Scalar>> scalars;
  for (const auto& row : rows) scalars.emplace_back(row.begin(), row.end());
  return tensor_api::from_rows(scalars, dtype, here);
}

template <typename Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
Tensor tensor(const std::vector<Number>& numbers, std::optional<DType> dtype = {}) {
  constexpr bool kIsReal = std::is_floating_point_v<Number>;
  constexpr DType kWhole = std::is_same_v<Number, bool> ? DType::Bool : DType::Int64;
  const std::vector<std::conditional_t<kIsReal, double, std::int64_t>> wide(numbers.begin(),
                                                                            numbers.end());
  return tensor_api::from_wide(wide.data(), kIsReal ? DType::Float64 : DType::Int64, wide.size(),
                               dtype.value_or(kIsReal ? DType::Float32 : kWhole));
}

// Element by element.

#define FIRESTEEL_DEFINE(name) \
  inline Tensor name(const Tensor& x, Here here = {}) { return x.name(here); }
FIRESTEEL_UNARY_OPERATORS(FIRESTEEL_DEFINE)
#undef FIRESTEEL_DEFINE
#define FIRESTEEL_DEFINE(name, overload)                                             \
  inline Tensor name(const Tensor& x, const TensorOrScalar& other, Here here = {}) { \
    return x.name(other, here);                                                      \
  }
FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_DEFINE)
FIRESTEEL_DEFINE(pow, )
#undef FIRESTEEL_DEFINE

// A number may stand on either side. As in Python, / gives floats, % takes the sign of the divisor,
// and += works in place.
#define FIRESTEEL_DEFINE(symbol, name)                                      \
  inline Tensor operator symbol(const Tensor& a, const TensorOrScalar& b) { \
    return a.name(b, b.scalar.here);                                        \
  }                                                                         \
  Tensor operator symbol(const Scalar& a, const Tensor& b);
#define FIRESTEEL_DEFINE_WITH_ASSIGNMENT(symbol, assignment, name)              \
  FIRESTEEL_DEFINE(symbol, name)                                                \
  inline Tensor operator assignment(const Tensor& a, const TensorOrScalar& b) { \
    return a.name##_(b, b.scalar.here);                                         \
  }
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(+, +=, add)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(-, -=, sub)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(*, *=, mul)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(/, /=, div)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(%, %=, remainder)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(&, &=, bitwise_and)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(|, |=, bitwise_or)
FIRESTEEL_DEFINE_WITH_ASSIGNMENT(^, ^=, bitwise_xor)
FIRESTEEL_DEFINE(==, eq)
FIRESTEEL_DEFINE(!=, ne)
FIRESTEEL_DEFINE(<, lt)
FIRESTEEL_DEFINE(<=, le)
FIRESTEEL_DEFINE(>, gt)
FIRESTEEL_DEFINE(>=, ge)
#undef FIRESTEEL_DEFINE_WITH_ASSIGNMENT
#undef FIRESTEEL_DEFINE

namespace tensor_api {
// The operand of a unary operator, with its line.
struct TensorHere {
  // NOLINTNEXTLINE(google-explicit-constructor)
  TensorHere(const Tensor& given, Here where = {}) : tensor(given), here(where) {}
  const Tensor& tensor;
  Here here;
};
}  // namespace tensor_api
inline Tensor operator-(const tensor_api::TensorHere& x) { return x.tensor.neg(x.here); }
inline Tensor operator~(const tensor_api::TensorHere& x) { return x.tensor.bitwise_not(x.here); }

Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b,
             Here here = {});
inline Tensor clamp(const Tensor& x, const Scalar& min, const Scalar& max, Here here = {}) {
  return x.clamp(min, max, here);
}

// Joining, reducing and multiplying. Tensor has more.

Tensor cat(const std::vector<Tensor>& tensors, int dim = 0, Here here = {});
Tensor stack(const std::vector<Tensor>& tensors, int dim = 0, Here here = {});
Tensor einsum(const std::string& equation, const std::vector<Tensor>& tensors, Here here = {});
inline Tensor matmul(const Tensor& a, const Tensor& b, Here here = {}) { return a.matmul(b, here); }
inline Tensor sum(const Tensor& x, const Sizes& dims = {}, bool keepdim = false, Here here = {}) {
  return x.sum(dims, keepdim, here);
}
inline Tensor mean(const Tensor& x, const Sizes& dims = {}, bool keepdim = false, Here here = {}) {
  return x.mean(dims, keepdim, here);
}
inline Tensor softmax(const Tensor& x, int dim, Here here = {}) { return x.softmax(dim, here); }
inline Tensor log_softmax(const Tensor& x, int dim, Here here = {}) {
  return x.log_softmax(dim, here);
}

// Results whose sizes depend on the data. x[mask] is one too.

using OptionalTensor = std::optional<Tensor>;

// The coordinates of the elements that are not zero: a row for each, or a vector for each
// dimension.
Tensor nonzero(const Tensor& x, Here here = {});
std::vector<Tensor> where(const Tensor& condition, Here here = {});
Tensor masked_select(const Tensor& x, const Tensor& mask, Here here = {});
Tensor masked_scatter(const Tensor& x, const Tensor& mask, const Tensor& source, Here here = {});
// Python's x[a, :, b] and x[a, :, b] = values, where std::nullopt is the colon. An index holds
// integers, or is a mask of one or more dimensions.
Tensor index_get(const Tensor& x, const std::vector<OptionalTensor>& indices, Here here = {});
Tensor index_put(const Tensor& x, const std::vector<OptionalTensor>& indices, const Tensor& values,
                 bool accumulate = false, Here here = {});
// NOLINTNEXTLINE(readability-identifier-naming)
Tensor index_put_(const Tensor& x, const std::vector<OptionalTensor>& indices, const Tensor& values,
                  bool accumulate = false, Here here = {});

struct Distinct {
  Tensor values;
  Tensor inverse;  // Where each element or slice of the argument is among the values.
  Tensor counts;
  auto fields() { return std::tie(values, inverse, counts); }
};
// The distinct elements, or slices along `dim`, in rising order.
Tensor unique(const Tensor& x, std::optional<int> dim = {}, Here here = {});
Distinct unique_all(const Tensor& x, std::optional<int> dim = {}, Here here = {});
// The first of each run of equal ones.
Tensor unique_consecutive(const Tensor& x, std::optional<int> dim = {}, Here here = {});
Distinct unique_consecutive_all(const Tensor& x, std::optional<int> dim = {}, Here here = {});
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int> dim = {},
                         Here here = {});
Tensor bincount(const Tensor& x, const OptionalTensor& weights = {}, const SymInt& minlength = 0,
                Here here = {});
// Unlike std::min and std::max these compare nothing, so `fullgraph` need not know the sizes.
SymInt sym_min(const SymInt& a, const SymInt& b);
SymInt sym_max(const SymInt& a, const SymInt& b);

// Layers.

// `approximate` is "none" or "tanh".
Tensor gelu(const Tensor& x, const std::string& approximate = "none", Here here = {});
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01, Here here = {});
Tensor elu(const Tensor& x, double alpha = 1, Here here = {});
Tensor softplus(const Tensor& x, double beta = 1, double threshold = 20, Here here = {});
Tensor dropout(const Tensor& x, double p = 0.5, bool training = true, Here here = {});
Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {},
              Here here = {});
Tensor embedding(const Tensor& indices, const Tensor& weight, Here here = {});
// With -1 there is one class more than the largest index.
Tensor one_hot(const Tensor& indices, const SymInt& classes = -1, Here here = {});
Tensor layer_norm(const Tensor& x, const Sizes& normalized_shape, const OptionalTensor& weight = {},
                  const OptionalTensor& bias = {}, double eps = 1e-5, Here here = {});
Tensor rms_norm(const Tensor& x, const Sizes& normalized_shape, const OptionalTensor& weight = {},
                std::optional<double> eps = {}, Here here = {});
Tensor group_norm(const Tensor& x, int groups, const OptionalTensor& weight = {},
                  const OptionalTensor& bias = {}, double eps = 1e-5, Here here = {});
Tensor batch_norm(const Tensor& x, const OptionalTensor& running_mean,
                  const OptionalTensor& running_var, const OptionalTensor& weight = {},
                  const OptionalTensor& bias = {}, bool training = false, double momentum = 0.1,
                  double eps = 1e-5, Here here = {});
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const OptionalTensor& mask = {}, double dropout_p = 0,
                                    bool is_causal = false, std::optional<double> scale = {},
                                    bool enable_gqa = false, Here here = {});
Tensor conv1d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {},
              const Sizes& stride = 1, const Sizes& padding = 0, const Sizes& dilation = 1,
              int groups = 1, Here here = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {},
              const Sizes& stride = 1, const Sizes& padding = 0, const Sizes& dilation = 1,
              int groups = 1, Here here = {});
// Without a stride, it is the size of the kernel.
Tensor max_pool2d(const Tensor& x, const Sizes& kernel_size, const Sizes& stride = {},
                  const Sizes& padding = 0, Here here = {});
Tensor avg_pool2d(const Tensor& x, const Sizes& kernel_size, const Sizes& stride = {},
                  const Sizes& padding = 0, Here here = {});
Tensor adaptive_avg_pool2d(const Tensor& x, const Sizes& output_size, Here here = {});
// `padding` is before and after the last dimension, then the one before it, and so on.
Tensor pad(const Tensor& x, const Sizes& padding, const std::string& mode = "constant",
           std::optional<double> value = {}, Here here = {});

// Losses.

enum class LossReduction : std::uint8_t { None, Mean, Sum };

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     LossReduction reduction = LossReduction::Mean,
                     std::int64_t ignore_index = -100, double label_smoothing = 0, Here here = {});
Tensor mse_loss(const Tensor& x, const Tensor& target,
                LossReduction reduction = LossReduction::Mean, Here here = {});
Tensor l1_loss(const Tensor& x, const Tensor& target, LossReduction reduction = LossReduction::Mean,
               Here here = {});
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        LossReduction reduction = LossReduction::Mean,
                                        Here here = {});

// These read values.

bool equal(const Tensor& a, const Tensor& b, Here here = {});
bool allclose(const Tensor& a, const Tensor& b, double rtol = 1e-5, double atol = 1e-8,
              Here here = {});
// As PyTorch prints it. Of more than 1000 elements, only those at the edges show.
std::string to_string(const Tensor& x, Here here = {});
std::ostream& operator<<(std::ostream& stream, const Tensor& x);

// For the whole process.

// Makes the random numbers that follow repeatable. They differ from PyTorch's.
void manual_seed(std::uint64_t seed, Here here = {});
// 0 stands for the default: OMP_NUM_THREADS if that is set, and else one for each core.
void set_num_threads(int count);
int get_num_threads();

#pragma GCC visibility pop

}  // namespace firesteel
