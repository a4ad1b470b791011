// A tensor, with PyTorch's names and meanings. Needs C++17. Operators such as + and functions such
// as randn are in firesteel/operators.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "firesteel/dtype.h"
#include "firesteel/export.h"
#include "firesteel/tensor_api.h"

namespace firesteel {

// A handle on elements: copies share them, and so do views such as `transpose`. All other tensors
// are contiguous, in row-major order. A mistake throws an Error that names the caller's line.
class FIRESTEEL_EXPORT Tensor {
  using Here = tensor_api::Here;
  using Scalar = tensor_api::Scalar;
  using Sizes = tensor_api::Sizes;
  using SymInt = tensor_api::SymInt;
  using TensorOrScalar = tensor_api::TensorOrScalar;

 public:
  // A float32 tensor of shape [0].
  Tensor() = default;
  // New memory, uninitialised.
  static Tensor empty(DType dtype, std::vector<std::int64_t> shape);
  // The caller's memory, which must be aligned for the dtype. `owner` is kept until the last copy
  // of the tensor goes; without one, the memory must outlive them all.
  static Tensor view(void* data, DType dtype, std::vector<std::int64_t> shape,
                     std::shared_ptr<const void> owner = {});
  // The same with any strides, counted in elements. `data` is the element whose indices are all 0.
  static Tensor strided_view(void* data, DType dtype, std::vector<std::int64_t> shape,
                             std::vector<std::int64_t> strides,
                             std::shared_ptr<const void> owner = {});

  DType dtype() const { return dtype_; }
  int dim() const { return static_cast<int>(shape_.size()); }
  // In a compiled function these three may be symbols,
  SymInt size(int dim, Here here = {}) const;
  Sizes sizes() const;
  SymInt numel() const;
  // while these tie the code of a `fullgraph` function to the sizes at hand.
  const std::vector<std::int64_t>& shape() const {
    if (data_ == nullptr) note_shape_read();
    return shape_;
  }
  std::int64_t element_count() const;
  std::int64_t byte_count() const;
  std::vector<std::int64_t> strides() const;
  bool is_contiguous() const;

  // Reading values. In a compiled function, each is a graph break.

  // Throws for a view that is not contiguous.
  void* data() const;
  // Also throws unless `Element` is the C++ type of the dtype.
  template <typename Element>
  Element* data() const {
    require_dtype(dtype_of(static_cast<Element*>(nullptr)));
    return static_cast<Element*>(data());
  }
  // The element whose indices are all 0, whatever the strides.
  void* data_ptr() const;
  // The only element, converted.
  template <typename Number = double>
  Number item(Here here = {}) const {
    return elements<Number>(true, here)[0];
  }
  // The elements in row-major order, converted.
  template <typename Number>
  std::vector<Number> to_vector(Here here = {}) const {
    return elements<Number>(false, here);
  }
  explicit operator bool() const;

  // Element by element.

#define FIRESTEEL_DECLARE(name)      \
  Tensor name(Here here = {}) const; \
  Tensor name##_(Here here = {}) const;
  FIRESTEEL_UNARY_OPERATORS(FIRESTEEL_DECLARE)
#undef FIRESTEEL_DECLARE
#define FIRESTEEL_DECLARE(name, overload)                         \
  Tensor name(const TensorOrScalar& other, Here here = {}) const; \
  Tensor name##_(const TensorOrScalar& other, Here here = {}) const;
  FIRESTEEL_BINARY_OPERATORS(FIRESTEEL_DECLARE)
#undef FIRESTEEL_DECLARE
  Tensor pow(const TensorOrScalar& exponent, Here here = {}) const;
  Tensor clamp(const Scalar& min, const Scalar& max, Here here = {}) const;
  Tensor lerp(const Tensor& end, const TensorOrScalar& weight, Here here = {}) const;
  Tensor masked_fill(const Tensor& mask, const TensorOrScalar& value, Here here = {}) const;
  Tensor isnan(Here here = {}) const;
  Tensor isinf(Here here = {}) const;
  Tensor isfinite(Here here = {}) const;
  Tensor to(DType dtype, Here here = {}) const;
  Tensor clone(Here here = {}) const;
  Tensor contiguous(Here here = {}) const;

  // In place. A name that ends in _ writes the elements and returns this tensor, so it is const.

  // NOLINTBEGIN(readability-identifier-naming)
  Tensor copy_(const Tensor& source, Here here = {}) const;
  Tensor fill_(const TensorOrScalar& value, Here here = {}) const;
  Tensor zero_(Here here = {}) const;
  Tensor pow_(const TensorOrScalar& exponent, Here here = {}) const;
  Tensor clamp_(const Scalar& min, const Scalar& max, Here here = {}) const;
  Tensor lerp_(const Tensor& end, const TensorOrScalar& weight, Here here = {}) const;
  Tensor masked_fill_(const Tensor& mask, const TensorOrScalar& value, Here here = {}) const;
  Tensor index_copy_(int dim, const Tensor& index, const Tensor& source, Here here = {}) const;
  Tensor index_add_(int dim, const Tensor& index, const Tensor& source, Here here = {}) const;
  Tensor scatter_(int dim, const Tensor& index, const TensorOrScalar& source, Here here = {}) const;
  Tensor uniform_(double from = 0, double to = 1, Here here = {}) const;
  Tensor normal_(double mean = 0, double deviation = 1, Here here = {}) const;
  // NOLINTEND(readability-identifier-naming)

  // Views. `reshape` and `flatten` copy where no strides would do.

  Tensor view(const Sizes& shape, Here here = {}) const;
  Tensor reshape(const Sizes& shape, Here here = {}) const;
  Tensor flatten(int start_dim = 0, int end_dim = -1, Here here = {}) const;
  Tensor unflatten(int dim, const Sizes& sizes, Here here = {}) const;
  Tensor squeeze(Here here = {}) const;
  Tensor squeeze(int dim, Here here = {}) const;
  Tensor unsqueeze(int dim, Here here = {}) const;
  Tensor expand(const Sizes& shape, Here here = {}) const;
  Tensor permute(const Sizes& dims, Here here = {}) const;
  Tensor transpose(int dim0, int dim1, Here here = {}) const;
  Tensor t(Here here = {}) const;
  Tensor select(int dim, const SymInt& index, Here here = {}) const;
  Tensor narrow(int dim, const SymInt& start, const SymInt& length, Here here = {}) const;
  // Python's start:end:step along `dim`.
  Tensor slice(int dim, const SymInt& start, const SymInt& end = INT64_MAX, const SymInt& step = 1,
               Here here = {}) const;
  Tensor diagonal(int offset = 0, int dim1 = 0, int dim2 = 1, Here here = {}) const;
  Tensor unfold(int dim, const SymInt& size, const SymInt& step, Here here = {}) const;
  Tensor detach(Here here = {}) const;
  std::vector<Tensor> split(const SymInt& size, int dim = 0, Here here = {}) const;
  std::vector<Tensor> split_with_sizes(const Sizes& sizes, int dim = 0, Here here = {}) const;
  std::vector<Tensor> chunk(int chunks, int dim = 0, Here here = {}) const;
  std::vector<Tensor> unbind(int dim = 0, Here here = {}) const;
  // A view for an integer, and a copy for a tensor of indices. It is const so that x[0] = y, which
  // would change no element, does not compile: write x[0].copy_(y).
  // NOLINTNEXTLINE(readability-const-return-type)
  const Tensor operator[](const TensorOrScalar& index) const;

  // Rearrangements.

  Tensor repeat(const Sizes& repeats, Here here = {}) const;
  Tensor repeat_interleave(const SymInt& repeats, int dim, Here here = {}) const;
  Tensor flip(const Sizes& dims, Here here = {}) const;
  Tensor roll(const Sizes& shifts, const Sizes& dims = {}, Here here = {}) const;
  Tensor tril(const SymInt& diagonal = 0, Here here = {}) const;
  Tensor triu(const SymInt& diagonal = 0, Here here = {}) const;
  Tensor index_select(int dim, const Tensor& index, Here here = {}) const;
  Tensor index_copy(int dim, const Tensor& index, const Tensor& source, Here here = {}) const;
  Tensor index_add(int dim, const Tensor& index, const Tensor& source, Here here = {}) const;
  Tensor gather(int dim, const Tensor& index, Here here = {}) const;
  Tensor scatter(int dim, const Tensor& index, const TensorOrScalar& source, Here here = {}) const;
  Tensor scatter_add(int dim, const Tensor& index, const Tensor& source, Here here = {}) const;

  // Reductions. No dims stand for all. A pair holds values and their indices.

  Tensor sum(const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor mean(const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor amax(const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor amin(const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor all(const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor any(const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor logsumexp(const Sizes& dims, bool keepdim = false, Here here = {}) const;
  Tensor var(const Sizes& dims = {}, bool unbiased = true, bool keepdim = false,
             Here here = {}) const;
  Tensor std(const Sizes& dims = {}, bool unbiased = true, bool keepdim = false,
             Here here = {}) const;
  Tensor norm(double p = 2, const Sizes& dims = {}, bool keepdim = false, Here here = {}) const;
  Tensor prod(std::optional<int> dim = {}, bool keepdim = false, Here here = {}) const;
  Tensor argmax(std::optional<int> dim = {}, bool keepdim = false, Here here = {}) const;
  Tensor argmin(std::optional<int> dim = {}, bool keepdim = false, Here here = {}) const;
  Tensor max(Here here = {}) const;
  Tensor min(Here here = {}) const;
  std::pair<Tensor, Tensor> max(int dim, bool keepdim = false, Here here = {}) const;
  std::pair<Tensor, Tensor> min(int dim, bool keepdim = false, Here here = {}) const;
  std::pair<Tensor, Tensor> sort(int dim = -1, bool descending = false, Here here = {}) const;
  std::pair<Tensor, Tensor> topk(const SymInt& k, int dim = -1, bool largest = true,
                                 Here here = {}) const;
  Tensor argsort(int dim = -1, bool descending = false, Here here = {}) const;
  Tensor cumsum(int dim, Here here = {}) const;
  Tensor cumprod(int dim, Here here = {}) const;
  Tensor softmax(int dim, Here here = {}) const;
  Tensor log_softmax(int dim, Here here = {}) const;
  Tensor multinomial(const SymInt& count, bool replacement = false, Here here = {}) const;

  // Products.

  Tensor matmul(const Tensor& other, Here here = {}) const;
  Tensor mm(const Tensor& other, Here here = {}) const;
  Tensor bmm(const Tensor& other, Here here = {}) const;
  Tensor dot(const Tensor& other, Here here = {}) const;
  Tensor outer(const Tensor& other, Here here = {}) const;

 private:
  friend struct tensor_api::Access;

  static DType dtype_of(const bool*) { return DType::Bool; }
  static DType dtype_of(const std::uint8_t*) { return DType::UInt8; }
  static DType dtype_of(const std::int8_t*) { return DType::Int8; }
  static DType dtype_of(const std::int16_t*) { return DType::Int16; }
  static DType dtype_of(const std::int32_t*) { return DType::Int32; }
  static DType dtype_of(const std::int64_t*) { return DType::Int64; }
  static DType dtype_of(const float*) { return DType::Float32; }
  static DType dtype_of(const double*) { return DType::Float64; }
  void require_dtype(DType dtype) const;
  void note_shape_read() const;
  // A contiguous tensor of `dtype` that is in memory.
  Tensor read(DType dtype, bool single, Here here) const;

  template <typename Number>
  std::vector<Number> elements(bool single, Here here) const {
    static_assert(std::is_arithmetic_v<Number>, "elements are read as numbers");
    using Wide = std::conditional_t<tensor_api::kIsInteger<Number>, std::int64_t, double>;
    const Tensor wide = read(dtype_of(static_cast<Wide*>(nullptr)), single, here);
    const auto* const first = static_cast<const Wide*>(wide.data_);
    return std::vector<Number>(first, first + wide.element_count());
  }

  // Programs that are already built rely on this layout. A view with strides, and a tensor that is
  // still to be computed, have no `data_` and an `owner_` that says more.
  DType dtype_ = DType::Float32;
  std::vector<std::int64_t> shape_ = {0};
  void* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

}  // namespace firesteel
