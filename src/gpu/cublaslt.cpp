// cuBLASLt's matrices lie column by column, so it is asked for the transposed product: its A is our
// right operand, and its B our left.
#include "gpu/cublaslt.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "gpu/routine.h"

namespace firesteel::gpu {
namespace {

using Problem = MatrixProduct<std::int64_t>;
using Matrix = Operand<std::int64_t, 3>;

// What NVIDIA recommends from Hopper on.
constexpr std::uint64_t kMostWorkspace = std::uint64_t{32} << 20;
constexpr std::int64_t kAlignmentOfBuffers = 16;

const CublasLt& library() {
  static const CublasLt* const opened = new CublasLt;
  return *opened;
}

// Null if there is none. It belongs to the context that is current.
void* handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, void*>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = handles.try_emplace(gpu.ordinal());
  if (is_new && library().create(&entry->second) != 0) entry->second = nullptr;
  return entry->second;
}

int type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CublasLt::kFloat16;
    case DType::BFloat16: return CublasLt::kBFloat16;
    case DType::Float64: return CublasLt::kFloat64;
    default: return CublasLt::kFloat32;
  }
}

// The distance between runs of `length` neighbours, if the strides allow `count` such runs.
std::optional<std::int64_t> pitch_of(std::int64_t count, std::int64_t between, std::int64_t length,
                                     std::int64_t within) {
  if (length > 1 && within != 1) return std::nullopt;
  if (count == 1) return length;
  return between >= length ? std::optional(between) : std::nullopt;
}

Problem transposed(Problem problem) {
  std::swap(problem.rows, problem.columns);
  std::swap(problem.left, problem.right);
  for (Matrix* const matrix : {&problem.left, &problem.right, &problem.addend, &problem.result}) {
    std::swap(matrix->strides[1], matrix->strides[2]);
  }
  return problem;
}

template <typename Value>
bool set(const Function<void*, int, const void*, std::size_t>& setter, const Descriptor& descriptor,
         int attribute, Value value) {
  return setter(descriptor.get(), attribute, &value, sizeof value) == 0;
}

class Multiplication final : public Routine {
 public:
  Multiplication(const Problem& problem, void* handle)
      : problem_(problem), dtype_(static_cast<DType>(problem.dtype)), handle_(handle) {}

  // Each of these says whether the library agrees.
  bool plan(Precision precision) {
    const auto& [dtype, batch, rows, columns, depth, left, right, addend, result] = problem_;
    const bool is_double = dtype_ == DType::Float64;
    int sums = is_double ? CublasLt::kSumsInFloat64 : CublasLt::kSumsInFloat32;
    if (dtype_ == DType::Float32 && precision.tf32_products) sums = CublasLt::kSumsOfTf32;
    const int scales = is_double ? CublasLt::kFloat64 : CublasLt::kFloat32;
    if (library().create_product(product_.to_create(), sums, scales) != 0) return false;

    const auto is_repeated = [](std::int64_t size, std::int64_t stride) {
      return size == 1 || stride == 0;
    };
    has_bias_ = addend.buffer >= 0 && is_repeated(batch, addend.strides[0]) &&
                addend.strides[1] == 0 && (columns == 1 || addend.strides[2] == 1);
    has_matrix_addend_ = addend.buffer >= 0 && !has_bias_;
    return describe_factor(a_, right, depth, columns, CublasLt::kTransposeA) &&
           describe_factor(b_, left, rows, depth, CublasLt::kTransposeB) &&
           describe_rows(c_, has_matrix_addend_ ? addend : result) && describe_rows(d_, result) &&
           (!has_bias_ || describe_bias()) && choose_algorithm();
  }

  std::int64_t workspace_bytes() const override {
    return static_cast<std::int64_t>(choice_.workspace_bytes);
  }

  bool launch(std::span<void* const> buffers, void* workspace, Stream stream) override {
    const auto address = [&](const Matrix& matrix) { return address_of(matrix, dtype_, buffers); };
    void* const result = address(problem_.result);
    // A single row may have been planned to be written over its bias.
    if (has_bias_ &&
        (address(problem_.addend) == result ||
         !set(library().set_product, product_, CublasLt::kBiasPointer, address(problem_.addend)))) {
      return false;
    }
    const auto multiply = [&](auto alpha) {
      const decltype(alpha) beta = has_matrix_addend_ ? 1 : 0;
      return library().multiply(handle_, product_.get(), &alpha, address(problem_.right), a_.get(),
                                address(problem_.left), b_.get(), &beta,
                                has_matrix_addend_ ? address(problem_.addend) : result, c_.get(),
                                result, d_.get(), &choice_.algorithm, workspace,
                                choice_.workspace_bytes, stream) == 0;
    };
    return dtype_ == DType::Float64 ? multiply(1.0) : multiply(1.0F);
  }

 private:
  bool describe(Descriptor& layout, const Matrix& matrix, std::int64_t count, std::int64_t length,
                std::optional<std::int64_t> pitch) const {
    if (!pitch || *pitch > std::numeric_limits<std::int32_t>::max() ||
        library().create_layout(layout.to_create(), type_of(dtype_), length, count, *pitch) != 0) {
      return false;
    }
    return problem_.batch == 1 ||
           (matrix.strides[0] >= 0 &&
            set(library().set_layout, layout, CublasLt::kBatchCount,
                static_cast<std::int32_t>(problem_.batch)) &&
            set(library().set_layout, layout, CublasLt::kBatchStride, matrix.strides[0]));
  }

  bool describe_rows(Descriptor& layout, const Matrix& matrix) const {
    return describe(
        layout, matrix, problem_.rows, problem_.columns,
        pitch_of(problem_.rows, matrix.strides[1], problem_.columns, matrix.strides[2]));
  }

  bool describe_factor(Descriptor& layout, const Matrix& matrix, std::int64_t rows,
                       std::int64_t columns, int transposition) const {
    if (const auto pitch = pitch_of(rows, matrix.strides[1], columns, matrix.strides[2])) {
      return describe(layout, matrix, rows, columns, pitch);
    }
    const std::int64_t count = columns;
    const std::int64_t length = rows;
    return describe(layout, matrix, count, length,
                    pitch_of(count, matrix.strides[2], length, matrix.strides[1])) &&
           set(library().set_product, product_, transposition, CublasLt::kTransposed);
  }

  // The choice of an algorithm looks only at the alignment of the bias.
  bool describe_bias() const {
    const auto any_address = static_cast<std::uintptr_t>(alignment_of(problem_.addend));
    return set(library().set_product, product_, CublasLt::kEpilogue, CublasLt::kAddBias) &&
           set(library().set_product, product_, CublasLt::kBiasPointer, any_address);
  }

  std::uint32_t alignment_of(const Matrix& matrix) const {
    const std::int64_t starts = std::gcd(matrix.offset, problem_.batch > 1 ? matrix.strides[0] : 0);
    return static_cast<std::uint32_t>(std::gcd(starts * byte_size(dtype_), kAlignmentOfBuffers));
  }

  bool choose_algorithm() {
    Descriptor preference(library().destroy_preference);
    // Partial sums are never rounded to 16 bits.
    bool agrees =
        library().create_preference(preference.to_create()) == 0 &&
        set(library().set_preference, preference, CublasLt::kMostWorkspaceBytes, kMostWorkspace) &&
        set(library().set_preference, preference, CublasLt::kReductionSchemes,
            CublasLt::kReduceInTypeOfSums);
    int attribute = CublasLt::kAlignmentOfA;
    for (const Matrix* const matrix :
         {&problem_.right, &problem_.left, has_matrix_addend_ ? &problem_.addend : &problem_.result,
          &problem_.result}) {
      agrees =
          agrees && set(library().set_preference, preference, attribute++, alignment_of(*matrix));
    }
    int found = 0;
    return agrees &&
           library().choose(handle_, product_.get(), a_.get(), b_.get(), c_.get(), d_.get(),
                            preference.get(), 1, &choice_, &found) == 0 &&
           found == 1 && choice_.status == 0;
  }

  Problem problem_;
  DType dtype_;
  void* handle_;
  bool has_bias_ = false;
  bool has_matrix_addend_ = false;
  Descriptor product_{library().destroy_product};
  Descriptor a_{library().destroy_layout};
  Descriptor b_{library().destroy_layout};
  Descriptor c_{library().destroy_layout};
  Descriptor d_{library().destroy_layout};
  CublasLt::Choice choice_{};
};

}  // namespace

bool has_libraries() { return library().library.problem().empty(); }

std::unique_ptr<Routine> find_routine(const Problem& problem, Gpu& gpu, Precision precision) {
  const auto [least, most] =
      std::minmax({problem.batch, problem.rows, problem.columns, problem.depth});
  if (least < 1 || most > std::numeric_limits<std::int32_t>::max() || !has_libraries()) return {};
  void* const handle = handle_for(gpu);
  if (handle == nullptr) return nullptr;
  const bool has_rows = problem.columns == 1 || problem.result.strides[2] == 1;
  auto routine = std::make_unique<Multiplication>(has_rows ? problem : transposed(problem), handle);
  return routine->plan(precision) ? std::move(routine) : nullptr;
}

}  // namespace firesteel::gpu
