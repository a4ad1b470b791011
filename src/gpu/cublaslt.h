// What we use of cuBLASLt's interface. The tests hold it against NVIDIA's header.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "gpu/driver.h"

namespace firesteel::gpu {

struct CublasLt {
  // Types of elements, and of sums.
  static constexpr int kFloat32 = 0;
  static constexpr int kFloat64 = 1;
  static constexpr int kFloat16 = 2;
  static constexpr int kBFloat16 = 14;
  static constexpr int kSumsInFloat32 = 68;
  static constexpr int kSumsInFloat64 = 70;
  static constexpr int kSumsOfTf32 = 77;

  // Attributes of a layout.
  static constexpr int kBatchCount = 5;
  static constexpr int kBatchStride = 6;
  // Of a product, and values for them.
  static constexpr int kTransposeA = 3;
  static constexpr int kTransposeB = 4;
  static constexpr int kEpilogue = 7;
  static constexpr int kBiasPointer = 8;
  static constexpr std::int32_t kTransposed = 1;
  static constexpr std::uint32_t kAddBias = 4;
  // Of a preference.
  static constexpr int kMostWorkspaceBytes = 1;
  static constexpr int kReductionSchemes = 3;
  static constexpr int kAlignmentOfA = 5;  // Those of B, C and D follow.
  static constexpr std::uint32_t kReduceInTypeOfSums = 2;

  struct Choice {
    std::array<std::uint64_t, 8> algorithm;
    std::size_t workspace_bytes;
    int status;
    float waves;
    std::array<int, 4> reserved;
  };

  SharedLibrary library{"cublasLtCreate", {"libcublasLt.so.13", "libcublasLt.so.12"}};

  Function<void**> create{library, "cublasLtCreate"};
  Function<void**, int, std::uint64_t, std::uint64_t, std::int64_t> create_layout{
      library, "cublasLtMatrixLayoutCreate"};
  Function<void*, int, const void*, std::size_t> set_layout{library,
                                                            "cublasLtMatrixLayoutSetAttribute"};
  Function<void*> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  Function<void**, int, int> create_product{library, "cublasLtMatmulDescCreate"};
  Function<void*, int, const void*, std::size_t> set_product{library,
                                                             "cublasLtMatmulDescSetAttribute"};
  Function<void*> destroy_product{library, "cublasLtMatmulDescDestroy"};
  Function<void**> create_preference{library, "cublasLtMatmulPreferenceCreate"};
  Function<void*, int, const void*, std::size_t> set_preference{
      library, "cublasLtMatmulPreferenceSetAttribute"};
  Function<void*> destroy_preference{library, "cublasLtMatmulPreferenceDestroy"};
  Function<void*, void*, void*, void*, void*, void*, void*, int, Choice*, int*> choose{
      library, "cublasLtMatmulAlgoGetHeuristic"};
  Function<void*, void*, const void*, const void*, void*, const void*, void*, const void*,
           const void*, void*, void*, void*, const void*, void*, std::size_t, Stream>
      multiply{library, "cublasLtMatmul"};
};

}  // namespace firesteel::gpu
