// What we use of cuDNN's interface. The tests hold it against NVIDIA's header.
#pragma once

#include <array>
#include <cstddef>

#include "gpu/driver.h"

namespace firesteel::gpu {

struct Cudnn {
  static constexpr int kFloat32 = 0;
  static constexpr int kFloat64 = 1;
  static constexpr int kFloat16 = 2;
  static constexpr int kBFloat16 = 9;

  static constexpr int kChannelsFirst = 0;
  static constexpr int kChannelsLast = 1;
  static constexpr int kCrossCorrelation = 1;
  static constexpr int kDeterministic = 1;
  static constexpr int kAlgorithmCount = 8;

  // Kinds of arithmetic.
  static constexpr int kDefaultMath = 0;  // It may round float32 to TF32.
  static constexpr int kTensorCores = 1;
  static constexpr int kWithoutTensorCores = 3;

  struct Choice {
    int algorithm;
    int status;
    float milliseconds;
    std::size_t workspace_bytes;
    int determinism;
    int math;
    std::array<int, 3> reserved;
  };

  SharedLibrary library{"cudnnCreate", {"libcudnn.so.9"}};

  Function<void**> create{library, "cudnnCreate"};
  Function<void*, Stream> set_stream{library, "cudnnSetStream"};
  Function<void**> create_tensor{library, "cudnnCreateTensorDescriptor"};
  Function<void*, int, int, const int*, const int*> set_tensor{library,
                                                               "cudnnSetTensorNdDescriptor"};
  Function<void*> destroy_tensor{library, "cudnnDestroyTensorDescriptor"};
  Function<void**> create_filter{library, "cudnnCreateFilterDescriptor"};
  Function<void*, int, int, int, const int*> set_filter{library, "cudnnSetFilterNdDescriptor"};
  Function<void*> destroy_filter{library, "cudnnDestroyFilterDescriptor"};
  Function<void**> create_convolution{library, "cudnnCreateConvolutionDescriptor"};
  Function<void*, int, const int*, const int*, const int*, int, int> set_convolution{
      library, "cudnnSetConvolutionNdDescriptor"};
  Function<void*, int> set_groups{library, "cudnnSetConvolutionGroupCount"};
  Function<void*, int> set_math{library, "cudnnSetConvolutionMathType"};
  Function<void*> destroy_convolution{library, "cudnnDestroyConvolutionDescriptor"};
  Function<void*, void*, void*, void*, void*, int, int*, Choice*> choose{
      library, "cudnnGetConvolutionForwardAlgorithm_v7"};
  Function<void*, void*, void*, void*, void*, int, std::size_t*> get_workspace_bytes{
      library, "cudnnGetConvolutionForwardWorkspaceSize"};
  Function<void*, const void*, void*, const void*, void*, const void*, void*, int, void*,
           std::size_t, const void*, void*, void*>
      convolve{library, "cudnnConvolutionForward"};
};

}  // namespace firesteel::gpu
