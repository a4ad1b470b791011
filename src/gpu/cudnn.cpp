#include "gpu/cudnn.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "gpu/routine.h"

namespace firesteel::gpu {
namespace {

using Problem = Convolution<std::int64_t>;
using Numbers = std::array<std::int64_t, Problem::kRank>;
using Tensor = Operand<std::int64_t, Problem::kRank>;

// It is taken on each call, so algorithms that unfold whole images are passed over.
constexpr std::size_t kMostWorkspace = std::size_t{256} << 20;
constexpr std::int64_t kAlignment = 16;
constexpr std::int64_t kLargest = std::numeric_limits<int>::max();

const Cudnn& library() {
  static const Cudnn* const opened = new Cudnn;
  return *opened;
}

// It holds a stream, so it serves one thread at a time.
struct Handle {
  void* pointer = nullptr;  // Null if there is none.
  std::mutex mutex;
};

Handle& handle_for(const Gpu& gpu) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int, Handle>;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = handles.try_emplace(gpu.ordinal());
  Handle& handle = entry->second;
  if (is_new && library().create(&handle.pointer) != 0) handle.pointer = nullptr;
  return handle;
}

int type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return Cudnn::kFloat16;
    case DType::BFloat16: return Cudnn::kBFloat16;
    case DType::Float64: return Cudnn::kFloat64;
    default: return Cudnn::kFloat32;
  }
}

// cuDNN tells a layout by all of its strides, also those of axes of size 1. These are the ones of a
// format, if the tensor has it and is not too large.
std::optional<Numbers> strides_in(int format, const Numbers& shape, const Tensor& tensor) {
  constexpr std::array kFirst = {4, 3, 2, 1, 0};
  constexpr std::array kLast = {1, 4, 3, 2, 0};
  Numbers strides{};
  std::int64_t elements = 1;
  for (const int axis : format == Cudnn::kChannelsLast ? kLast : kFirst) {
    if (shape[axis] < 1 || shape[axis] > kLargest / elements) return std::nullopt;
    if (shape[axis] > 1 && tensor.strides[axis] != elements) return std::nullopt;
    strides[axis] = elements;
    elements *= shape[axis];
  }
  return strides;
}

// cuDNN pads both ends alike.
bool has_even_padding(const Problem& problem) {
  for (std::size_t axis = 0; axis < Problem::kAxes; ++axis) {
    const std::int64_t padding = problem.padding_before[axis];
    const std::int64_t reach = ((problem.filter_shape[axis + 2] - 1) * problem.dilations[axis]) + 1;
    const std::int64_t room = problem.image_shape[axis + 2] + (2 * padding) - reach;
    if (padding < 0 || room < 0 || std::max({room, reach, problem.steps[axis]}) > kLargest ||
        problem.result_shape[axis + 2] != (room / problem.steps[axis]) + 1) {
      return false;
    }
  }
  return true;
}

class Convolver final : public Routine {
 public:
  Convolver(const Problem& problem, Handle& handle)
      : problem_(problem),
        dtype_(static_cast<DType>(problem.dtype)),
        is_flat_(problem.image_shape[2] == 1 && problem.filter_shape[2] == 1 &&
                 problem.padding_before[0] == 0),
        handle_(&handle) {}

  // Each of these says whether the library agrees.
  bool plan(int format, Precision precision) {
    int math = is_half(dtype_) ? Cudnn::kTensorCores : Cudnn::kDefaultMath;
    if (dtype_ == DType::Float32 && !precision.tf32_convolutions) math = Cudnn::kWithoutTensorCores;
    return describe(image_, format, problem_.image_shape, problem_.image) &&
           describe(result_, format, problem_.result_shape, problem_.result) &&
           describe_filters(format) && describe_convolution(math) && choose_algorithm();
  }

  std::int64_t workspace_bytes() const override {
    return static_cast<std::int64_t>(workspace_bytes_);
  }

  bool launch(std::span<void* const> buffers, void* workspace, Stream stream) override {
    const auto address = [&](const Tensor& tensor) { return address_of(tensor, dtype_, buffers); };
    const auto convolve = [&](auto alpha) {
      const decltype(alpha) beta = 0;
      return library().convolve(handle_->pointer, &alpha, image_.get(), address(problem_.image),
                                filters_.get(), address(problem_.filters), convolution_.get(),
                                algorithm_, workspace, workspace_bytes_, &beta, result_.get(),
                                address(problem_.result)) == 0;
    };
    const std::scoped_lock lock(handle_->mutex);
    return library().set_stream(handle_->pointer, stream) == 0 &&
           (dtype_ == DType::Float64 ? convolve(1.0) : convolve(1.0F));
  }

 private:
  // Without the first spatial axis, which is at `position`, unless that is needed.
  std::vector<int> for_library(std::span<const std::int64_t> numbers, int position) const {
    std::vector<int> list(numbers.begin(), numbers.end());
    if (is_flat_) list.erase(list.begin() + position);
    return list;
  }

  bool is_aligned(const Tensor& tensor) const {
    return tensor.offset * byte_size(dtype_) % kAlignment == 0;
  }

  bool describe(Descriptor& descriptor, int format, const Numbers& shape,
                const Tensor& tensor) const {
    const std::optional<Numbers> strides = strides_in(format, shape, tensor);
    if (!strides || !is_aligned(tensor)) return false;
    const std::vector<int> sizes = for_library(shape, 2);
    return library().create_tensor(descriptor.to_create()) == 0 &&
           library().set_tensor(descriptor.get(), type_of(dtype_), static_cast<int>(sizes.size()),
                                sizes.data(), for_library(*strides, 2).data()) == 0;
  }

  bool describe_filters(int format) {
    const std::vector<int> sizes = for_library(problem_.filter_shape, 2);
    return strides_in(format, problem_.filter_shape, problem_.filters) &&
           is_aligned(problem_.filters) && library().create_filter(filters_.to_create()) == 0 &&
           library().set_filter(filters_.get(), type_of(dtype_), format,
                                static_cast<int>(sizes.size()), sizes.data()) == 0;
  }

  bool describe_convolution(int math) {
    const std::vector<int> padding = for_library(problem_.padding_before, 0);
    const auto groups = static_cast<int>(problem_.image_shape[1] / problem_.filter_shape[1]);
    return library().create_convolution(convolution_.to_create()) == 0 &&
           library().set_convolution(
               convolution_.get(), static_cast<int>(padding.size()), padding.data(),
               for_library(problem_.steps, 0).data(), for_library(problem_.dilations, 0).data(),
               Cudnn::kCrossCorrelation, type_of(compute_type(dtype_))) == 0 &&
           library().set_groups(convolution_.get(), groups) == 0 &&
           library().set_math(convolution_.get(), math) == 0;
  }

  // The candidates come best first, each perhaps once for every kind of arithmetic. Ours stays as
  // it was set.
  bool choose_algorithm() {
    std::array<Cudnn::Choice, Cudnn::kAlgorithmCount> choices{};
    int count = 0;
    const std::scoped_lock lock(handle_->mutex);
    if (library().choose(handle_->pointer, image_.get(), filters_.get(), convolution_.get(),
                         result_.get(), Cudnn::kAlgorithmCount, &count, choices.data()) != 0) {
      return false;
    }
    return std::ranges::any_of(std::span(choices).first(count), [&](const Cudnn::Choice& choice) {
      algorithm_ = choice.algorithm;
      return choice.status == 0 && choice.determinism == Cudnn::kDeterministic &&
             library().get_workspace_bytes(handle_->pointer, image_.get(), filters_.get(),
                                           convolution_.get(), result_.get(), algorithm_,
                                           &workspace_bytes_) == 0 &&
             workspace_bytes_ <= kMostWorkspace;
    });
  }

  Problem problem_;
  DType dtype_;
  bool is_flat_;
  Handle* handle_;
  Descriptor image_{library().destroy_tensor};
  Descriptor result_{library().destroy_tensor};
  Descriptor filters_{library().destroy_filter};
  Descriptor convolution_{library().destroy_convolution};
  int algorithm_ = 0;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Routine> find_routine(const Problem& problem, Gpu& gpu, Precision precision) {
  if (!library().library.problem().empty() || !has_even_padding(problem)) return nullptr;
  Handle& handle = handle_for(gpu);
  if (handle.pointer == nullptr) return nullptr;
  for (const int format : {Cudnn::kChannelsLast, Cudnn::kChannelsFirst}) {
    auto routine = std::make_unique<Convolver>(problem, handle);
    if (routine->plan(format, precision)) return routine;
  }
  return nullptr;
}

}  // namespace firesteel::gpu
