// cuDNN's forward convolution. It takes only tensors that are packed as their filters are. Told
// "no_algorithm" or "late_refusal", it declines as cuBLASLt's double does.
#pragma GCC visibility push(default)
#include <cudnn.h>
#pragma GCC visibility pop

#include <array>
#include <cstddef>

#include "cuda_double/elements.h"
#include "gpu/cudnn.h"

using namespace firesteel;
using namespace firesteel::cuda_double;

namespace {

using Numbers = std::vector<int>;

struct Handle {
  int device;
  void* stream = nullptr;
};

struct Tensor {
  DType dtype = DType::Bool;
  Numbers shape;
  Numbers strides;

  std::int64_t count(int first_axis = 0) const {
    std::int64_t elements = 1;
    for (const int size : std::span(shape).subspan(first_axis)) elements *= size;
    return elements;
  }
};

struct Filter : Tensor {
  cudnnTensorFormat_t format = CUDNN_TENSOR_NCHW;
};

struct Convolution {
  Numbers padding;
  Numbers steps;
  Numbers dilations;
  DType sums = DType::Bool;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

struct Problem {
  Tensor image;
  Filter filters;
  Convolution how;
  Tensor result;
};

cudnnStatus_t call(const char* name, const Work& body) {
  return guarded(name, CUDNN_STATUS_BAD_PARAM, body);
}

DType dtype_of(cudnnDataType_t type) {
  switch (type) {
    case CUDNN_DATA_HALF: return DType::Float16;
    case CUDNN_DATA_BFLOAT16: return DType::BFloat16;
    case CUDNN_DATA_FLOAT: return DType::Float32;
    case CUDNN_DATA_DOUBLE: return DType::Float64;
    default: throw std::runtime_error("a type is unknown");
  }
}

Numbers packed_strides(const Numbers& shape, cudnnTensorFormat_t format) {
  Numbers strides(shape.size());
  int elements = 1;
  const auto place = [&](std::size_t axis) {
    require(shape[axis] > 0, "a size is not positive");
    strides[axis] = std::exchange(elements, elements * shape[axis]);
  };
  if (format == CUDNN_TENSOR_NHWC) place(1);
  for (std::size_t axis = shape.size() - 1; axis > 1; --axis) place(axis);
  if (format == CUDNN_TENSOR_NCHW) place(1);
  place(0);
  return strides;
}

Problem problem_of(const void* handle, const void* image_handle, const void* filter_handle,
                   const void* convolution_handle, const void* result_handle) {
  require(find<Handle>(handle).device == Machine::device(), "the handle is of another device");
  Problem problem{find<Tensor>(image_handle), find<Filter>(filter_handle),
                  find<Convolution>(convolution_handle), find<Tensor>(result_handle)};
  const auto& [image, filters, how, result] = problem;
  const std::size_t rank = how.steps.size() + 2;
  require((rank == 4 || rank == 5) && filters.shape.size() == rank, "a rank is wrong");
  for (const Tensor& tensor : {image, result}) {
    require(tensor.shape.size() == rank && tensor.dtype == filters.dtype, "ranks or types differ");
    require(tensor.strides == packed_strides(tensor.shape, filters.format), "formats differ");
  }
  require(how.sums == compute_type(image.dtype), "the sums have a wrong type");
  require(image.shape[0] == result.shape[0] && image.shape[1] == filters.shape[1] * how.groups &&
              result.shape[1] == filters.shape[0] && result.shape[1] % how.groups == 0,
          "the channels do not fit");
  for (std::size_t i = 0; i + 2 < rank; ++i) {
    const int reach = ((filters.shape[i + 2] - 1) * how.dilations[i]) + 1;
    require(how.padding[i] >= 0 &&
                result.shape[i + 2] ==
                    1 + ((image.shape[i + 2] + (2 * how.padding[i]) - reach) / how.steps[i]),
            "the result has a wrong size");
  }
  return problem;
}

void convolve(const Problem& problem, const void* x, const void* w, void* y, int device) {
  const auto& [image, filters, how, result] = problem;
  const Elements pixels(x, image.count(), image.dtype, device);
  const Elements weights(w, filters.count(), image.dtype, device);
  const Elements sums(y, result.count(), image.dtype, device);
  require(!sums.overlaps(pixels) && !sums.overlaps(weights), "the result overlaps an operand");
  const bool as_tf32 = how.math != CUDNN_FMA_MATH;
  const auto index = [](const Tensor& tensor, std::int64_t place, std::size_t axis) {
    return place / tensor.strides[axis] % tensor.shape[axis];
  };
  for (std::int64_t place = 0; place < result.count(); ++place) {
    const std::int64_t filter = index(result, place, 1);
    const std::int64_t group = filter / (result.shape[1] / how.groups);
    double sum = 0;
    for (std::int64_t tap = 0, taps = filters.count(2); tap < taps; ++tap) {
      std::int64_t pixel = (index(result, place, 0) * image.strides[0]) +
                           (group * filters.shape[1] * image.strides[1]);
      const std::int64_t weight = (filter * filters.strides[0]) + (tap * filters.strides.back());
      bool is_inside = true;
      for (std::size_t i = 0; i < how.steps.size(); ++i) {
        const std::int64_t at = (index(result, place, i + 2) * how.steps[i]) +
                                (index(filters, weight, i + 2) * how.dilations[i]) - how.padding[i];
        is_inside = is_inside && at >= 0 && at < image.shape[i + 2];
        pixel += at * image.strides[i + 2];
      }
      for (std::int64_t channel = 0; is_inside && channel < filters.shape[1]; ++channel) {
        sum += pixels.factor(pixel + (channel * image.strides[1]), as_tf32) *
               weights.factor(weight + (channel * filters.strides[1]), as_tf32);
      }
    }
    sums.set(place, sum);
  }
}

void check_declarations() {
  using Ours = gpu::Cudnn;
  using Choice = cudnnConvolutionFwdAlgoPerf_t;
  static_assert(offsetof(Ours::Choice, status) == offsetof(Choice, status));
  static_assert(offsetof(Ours::Choice, determinism) == offsetof(Choice, determinism));
  static_assert(Ours::kAlgorithmCount == CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
  static_assert(Ours::kTensorCores == CUDNN_TENSOR_OP_MATH);
  static_assert(Ours::kDefaultMath == CUDNN_DEFAULT_MATH);
  const Ours ours;
  FIRESTEEL_AGREES(ours.create, cudnnCreate);
  FIRESTEEL_AGREES(ours.set_stream, cudnnSetStream);
  FIRESTEEL_AGREES(ours.create_tensor, cudnnCreateTensorDescriptor);
  FIRESTEEL_AGREES(ours.set_tensor, cudnnSetTensorNdDescriptor);
  FIRESTEEL_AGREES(ours.destroy_tensor, cudnnDestroyTensorDescriptor);
  FIRESTEEL_AGREES(ours.create_filter, cudnnCreateFilterDescriptor);
  FIRESTEEL_AGREES(ours.set_filter, cudnnSetFilterNdDescriptor);
  FIRESTEEL_AGREES(ours.destroy_filter, cudnnDestroyFilterDescriptor);
  FIRESTEEL_AGREES(ours.create_convolution, cudnnCreateConvolutionDescriptor);
  FIRESTEEL_AGREES(ours.set_convolution, cudnnSetConvolutionNdDescriptor);
  FIRESTEEL_AGREES(ours.set_groups, cudnnSetConvolutionGroupCount);
  FIRESTEEL_AGREES(ours.set_math, cudnnSetConvolutionMathType);
  FIRESTEEL_AGREES(ours.destroy_convolution, cudnnDestroyConvolutionDescriptor);
  FIRESTEEL_AGREES(ours.choose, cudnnGetConvolutionForwardAlgorithm_v7);
  FIRESTEEL_AGREES(ours.get_workspace_bytes, cudnnGetConvolutionForwardWorkspaceSize);
  FIRESTEEL_AGREES(ours.convolve, cudnnConvolutionForward);
}

constexpr cudnnConvolutionFwdAlgo_t kOnlyFit = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return call(__func__, [&] {
    require(!machine().is_capturing(), "it is called during a capture");
    check_declarations();
    create(handle, Handle{Machine::device()});
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return call(__func__, [&] { find<Handle>(handle).stream = stream; });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return call(__func__, [&] { create(tensor, Tensor{}); });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int* shape, const int* strides) {
  return call(__func__, [&] {
    find<Tensor>(tensor) = {dtype_of(type), {shape, shape + rank}, {strides, strides + rank}};
  });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return call(__func__, [&] { destroy<Tensor>(tensor); });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  return call(__func__, [&] { create(filter, Filter{}); });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* sizes) {
  return call(__func__, [&] {
    require(format == CUDNN_TENSOR_NCHW || format == CUDNN_TENSOR_NHWC, "a format is unknown");
    const Numbers shape(sizes, sizes + rank);
    find<Filter>(filter) = {{dtype_of(type), shape, packed_strides(shape, format)}, format};
  });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return call(__func__, [&] { destroy<Filter>(filter); });
}

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convolution) {
  return call(__func__, [&] { create(convolution, Convolution{}); });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convolution, int axes,
                                              const int* padding, const int* steps,
                                              const int* dilations, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t sums) {
  return call(__func__, [&] {
    require(mode == CUDNN_CROSS_CORRELATION, "the filters would be flipped");
    find<Convolution>(convolution) = {{padding, padding + axes},
                                      {steps, steps + axes},
                                      {dilations, dilations + axes},
                                      dtype_of(sums)};
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convolution, int groups) {
  return call(__func__, [&] { find<Convolution>(convolution).groups = groups; });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math) {
  return call(__func__, [&] { find<Convolution>(convolution).math = math; });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convolution) {
  return call(__func__, [&] { destroy<Convolution>(convolution); });
}

// Each candidate but the last has a flaw.
cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t image, cudnnFilterDescriptor_t filters,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t result, int wanted,
    int* count, cudnnConvolutionFwdAlgoPerf_t* choices) {
  return call(__func__, [&] {
    problem_of(handle, image, filters, convolution, result);
    require(wanted >= 4, "there is no room");
    choices[0] = {.algo = CUDNN_CONVOLUTION_FWD_ALGO_DIRECT,
                  .status = CUDNN_STATUS_NOT_SUPPORTED,
                  .determinism = CUDNN_DETERMINISTIC};
    choices[1] = {.algo = CUDNN_CONVOLUTION_FWD_ALGO_FFT, .determinism = CUDNN_NON_DETERMINISTIC};
    choices[2] = {.algo = CUDNN_CONVOLUTION_FWD_ALGO_GEMM, .determinism = CUDNN_DETERMINISTIC};
    choices[3] = {.algo = kOnlyFit, .determinism = CUDNN_DETERMINISTIC};
    *count = is_told("no_algorithm") ? 3 : 4;
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t image, cudnnFilterDescriptor_t filters,
    cudnnConvolutionDescriptor_t convolution, cudnnTensorDescriptor_t result,
    cudnnConvolutionFwdAlgo_t algorithm, std::size_t* bytes) {
  return call(__func__, [&] {
    problem_of(handle, image, filters, convolution, result);
    *bytes = algorithm == CUDNN_CONVOLUTION_FWD_ALGO_GEMM ? std::size_t{1} << 40 : kWorkspaceBytes;
  });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t image, const void* x,
                                      cudnnFilterDescriptor_t filters, const void* w,
                                      cudnnConvolutionDescriptor_t convolution,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      std::size_t workspace_bytes, const void* beta,
                                      cudnnTensorDescriptor_t result, void* y) {
  return call(__func__, [&] {
    const Problem problem = problem_of(handle, image, filters, convolution, result);
    const bool is_double = problem.image.dtype == DType::Float64;
    require(read_scale(alpha, is_double) == 1 && read_scale(beta, is_double) == 0, "it scales");
    require(algorithm == kOnlyFit && workspace_bytes >= kWorkspaceBytes, "a bad algorithm");
    for (const void* const address : std::array<const void*, 4>{x, w, y, workspace}) {
      require(is_aligned(address, 16), "a tensor is misaligned");
    }
    const int device = Machine::device();
    Stream& queue = machine().stream(find<Handle>(handle).stream);
    require(queue.device == device, "the stream is of another device");
    if (is_told("late_refusal")) throw Refusal{CUDNN_STATUS_NOT_SUPPORTED};
    queue.enqueue([=] {
      use_workspace(workspace, device);
      convolve(problem, x, w, y, device);
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
