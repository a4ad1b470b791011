// cuBLASLt. Told "no_algorithm" or "late_refusal", it declines when it is asked for an algorithm or
// when it is to run one.
#pragma GCC visibility push(default)
#include <cublasLt.h>
#pragma GCC visibility pop

#include <array>
#include <cstddef>

#include "cuda_double/elements.h"
#include "gpu/cublaslt.h"

using namespace firesteel;
using namespace firesteel::cuda_double;

namespace {

struct Handle {
  int device;
};

// Column by column.
struct Layout {
  DType dtype;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t pitch;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  std::int64_t at(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
    return (matrix * batch_stride) + row + (column * pitch);
  }
  Elements elements(const void* address, int device) const {
    return {address, at(batch - 1, rows - 1, columns - 1) + 1, dtype, device};
  }
};

struct Product {
  cublasComputeType_t sums;
  cudaDataType_t scales;
  std::int32_t transposes_a = CUBLAS_OP_N;
  std::int32_t transposes_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  std::uint64_t workspace_bytes = 0;
  std::uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments = {256, 256, 256, 256};
};

struct Problem {
  Product product;
  Layout a;
  Layout b;
  Layout c;
  Layout d;

  std::int64_t depth() const { return product.transposes_a == CUBLAS_OP_T ? a.rows : a.columns; }
};

cublasStatus_t call(const char* name, const Work& body) {
  return guarded(name, CUBLAS_STATUS_INVALID_VALUE, body);
}

template <typename Value>
void assign(Value& attribute, const void* value, std::size_t bytes) {
  require(bytes == sizeof(Value), "an attribute has another size");
  std::memcpy(static_cast<void*>(&attribute), value, bytes);
}

DType dtype_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F: return DType::Float16;
    case CUDA_R_16BF: return DType::BFloat16;
    case CUDA_R_32F: return DType::Float32;
    case CUDA_R_64F: return DType::Float64;
    default: throw std::runtime_error("a type is unknown");
  }
}

Problem problem_of(const void* handle, const void* product, std::array<const void*, 4> layouts) {
  require(find<Handle>(handle).device == Machine::device(), "the handle is of another device");
  const Problem problem{find<Product>(product), find<Layout>(layouts[0]), find<Layout>(layouts[1]),
                        find<Layout>(layouts[2]), find<Layout>(layouts[3])};
  const auto& [how, a, b, c, d] = problem;
  const bool turns_b = how.transposes_b == CUBLAS_OP_T;
  require((how.transposes_a == CUBLAS_OP_T ? a.columns : a.rows) == d.rows &&
              (turns_b ? b.columns : b.rows) == problem.depth() &&
              (turns_b ? b.rows : b.columns) == d.columns && c.rows == d.rows &&
              c.columns == d.columns,
          "the sizes do not fit");
  for (const Layout& other : {a, b, c}) {
    require(other.batch == d.batch && other.dtype == d.dtype, "batches or types differ");
  }
  const bool is_double = d.dtype == DType::Float64;
  require(how.scales == (is_double ? CUDA_R_64F : CUDA_R_32F), "the scales have a wrong type");
  require(how.sums == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) ||
              (how.sums == CUBLAS_COMPUTE_32F_FAST_TF32 && d.dtype == DType::Float32),
          "the sums have a wrong type");
  require(how.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
              (how.epilogue == CUBLASLT_EPILOGUE_BIAS && how.bias != nullptr),
          "the epilogue is unknown");
  return problem;
}

void multiply(const Problem& problem, std::array<const void*, 4> addresses, double alpha,
              double beta, int device) {
  const auto& [how, a, b, c, d] = problem;
  const Elements left = a.elements(addresses[0], device);
  const Elements right = b.elements(addresses[1], device);
  const Elements addend = c.elements(addresses[2], device);
  const Elements result = d.elements(addresses[3], device);
  const bool has_bias = how.epilogue == CUBLASLT_EPILOGUE_BIAS;
  const Elements bias = has_bias ? Elements(how.bias, d.rows, d.dtype, device) : result;
  require(!result.overlaps(left) && !result.overlaps(right) && !(has_bias && result.overlaps(bias)),
          "the result overlaps an operand");
  require(!result.overlaps(addend) || (addresses[2] == addresses[3] && c.pitch == d.pitch &&
                                       c.batch_stride == d.batch_stride),
          "C overlaps D, but is not the same");
  const bool as_tf32 = how.sums == CUBLAS_COMPUTE_32F_FAST_TF32;
  for (std::int64_t place = 0; place < d.batch * d.columns * d.rows; ++place) {
    const std::int64_t i = place % d.rows;
    const std::int64_t j = place / d.rows % d.columns;
    const std::int64_t matrix = place / d.rows / d.columns;
    double sum = 0;
    for (std::int64_t k = 0; k < problem.depth(); ++k) {
      sum += left.factor(how.transposes_a != 0 ? a.at(matrix, k, i) : a.at(matrix, i, k), as_tf32) *
             right.factor(how.transposes_b != 0 ? b.at(matrix, j, k) : b.at(matrix, k, j), as_tf32);
    }
    sum = (alpha * sum) + (beta == 0 ? 0 : beta * addend[c.at(matrix, i, j)]);
    result.set(d.at(matrix, i, j), sum + (has_bias ? bias[i] : 0));
  }
}

void check_declarations() {
  using Ours = gpu::CublasLt;
  using Choice = cublasLtMatmulHeuristicResult_t;
  static_assert(offsetof(Ours::Choice, workspace_bytes) == offsetof(Choice, workspaceSize));
  static_assert(offsetof(Ours::Choice, status) == offsetof(Choice, state));
  static_assert(Ours::kTransposed == CUBLAS_OP_T);
  const Ours ours;
  FIRESTEEL_AGREES(ours.create, cublasLtCreate);
  FIRESTEEL_AGREES(ours.create_layout, cublasLtMatrixLayoutCreate);
  FIRESTEEL_AGREES(ours.set_layout, cublasLtMatrixLayoutSetAttribute);
  FIRESTEEL_AGREES(ours.destroy_layout, cublasLtMatrixLayoutDestroy);
  FIRESTEEL_AGREES(ours.create_product, cublasLtMatmulDescCreate);
  FIRESTEEL_AGREES(ours.set_product, cublasLtMatmulDescSetAttribute);
  FIRESTEEL_AGREES(ours.destroy_product, cublasLtMatmulDescDestroy);
  FIRESTEEL_AGREES(ours.create_preference, cublasLtMatmulPreferenceCreate);
  FIRESTEEL_AGREES(ours.set_preference, cublasLtMatmulPreferenceSetAttribute);
  FIRESTEEL_AGREES(ours.destroy_preference, cublasLtMatmulPreferenceDestroy);
  FIRESTEEL_AGREES(ours.choose, cublasLtMatmulAlgoGetHeuristic);
  FIRESTEEL_AGREES(ours.multiply, cublasLtMatmul);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return call(__func__, [&] {
    require(!machine().is_capturing(), "it is called during a capture");
    check_declarations();
    create(handle, Handle{Machine::device()});
  });
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t pitch) {
  return call(__func__, [&] {
    require(rows > 0 && columns > 0 && std::cmp_greater_equal(pitch, rows), "columns overlap");
    create(layout, Layout{dtype_of(type), static_cast<std::int64_t>(rows),
                          static_cast<std::int64_t>(columns), pitch});
  });
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, std::size_t bytes) {
  return call(__func__, [&] {
    Layout& layout = find<Layout>(handle);
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batch, value, bytes);
    require(attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "an attribute is unknown");
    assign(layout.batch_stride, value, bytes);
  });
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return call(__func__, [&] { destroy<Layout>(layout); });
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t sums,
                                        cudaDataType_t scales) {
  return call(__func__, [&] { create(product, Product{sums, scales}); });
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, std::size_t bytes) {
  return call(__func__, [&] {
    Product& product = find<Product>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_DESC_TRANSA: return assign(product.transposes_a, value, bytes);
      case CUBLASLT_MATMUL_DESC_TRANSB: return assign(product.transposes_b, value, bytes);
      case CUBLASLT_MATMUL_DESC_EPILOGUE: return assign(product.epilogue, value, bytes);
      case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return assign(product.bias, value, bytes);
      default: throw std::runtime_error("an attribute is unknown");
    }
  });
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return call(__func__, [&] { destroy<Product>(product); });
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return call(__func__, [&] { create(preference, Preference{}); });
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, std::size_t bytes) {
  return call(__func__, [&] {
    auto& [workspace_bytes, schemes, alignments] = find<Preference>(handle);
    switch (attribute) {
      case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return assign(workspace_bytes, value, bytes);
      case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return assign(schemes, value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return assign(alignments[0], value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return assign(alignments[1], value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return assign(alignments[2], value, bytes);
      case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return assign(alignments[3], value, bytes);
      default: throw std::runtime_error("an attribute is unknown");
    }
  });
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return call(__func__, [&] { destroy<Preference>(preference); });
}

// The algorithm needs all the alignment that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* choices,
                                              int* count) {
  return call(__func__, [&] {
    const auto bias =
        reinterpret_cast<std::uintptr_t>(problem_of(handle, product, {a, b, c, d}).product.bias);
    const auto& [workspace_bytes, schemes, alignments] = find<Preference>(preference);
    require(wanted >= 1 && workspace_bytes >= kWorkspaceBytes, "there is no room");
    require(schemes == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, "partial sums may be rounded");
    *count = is_told("no_algorithm") ? 0 : 1;
    choices[0] = {.algo = {{alignments[0], alignments[1], alignments[2], alignments[3],
                            bias == 0 ? 1 : bias & -bias}},
                  .workspaceSize = kWorkspaceBytes};
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              std::size_t workspace_bytes, cudaStream_t stream) {
  return call(__func__, [&] {
    const Problem problem = problem_of(handle, product, {a_layout, b_layout, c_layout, d_layout});
    const std::array<const void*, 4> addresses = {a, b, c, d};
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      require(is_aligned(addresses[i], algorithm->data[i]), "a matrix is misaligned");
    }
    require(is_aligned(problem.product.bias, algorithm->data[4]), "the bias is misaligned");
    require(is_aligned(workspace, 256) && workspace_bytes >= kWorkspaceBytes, "a bad workspace");
    const int device = Machine::device();
    Stream& queue = machine().stream(stream);
    require(queue.device == device, "the stream is of another device");
    if (is_told("late_refusal")) throw Refusal{CUBLAS_STATUS_NOT_SUPPORTED};
    const bool is_double = problem.product.scales == CUDA_R_64F;
    queue.enqueue([=, scale = read_scale(alpha, is_double), kept = read_scale(beta, is_double)] {
      use_workspace(workspace, device);
      multiply(problem, addresses, scale, kept, device);
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
