// What we use of the CUDA driver's interface. The tests hold it against NVIDIA's header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/shared_library.h"

namespace firesteel::gpu {

using Stream = void*;  // Null is the device's default stream.

struct Driver {
  static constexpr int kOldestVersion = 12000;  // The first that reads our PTX.
  static constexpr int kOutOfMemory = 2;

  // Attributes of a device.
  static constexpr int kClockKilohertz = 13;
  static constexpr int kMultiprocessors = 16;
  static constexpr int kMemoryClockKilohertz = 36;
  static constexpr int kMemoryBusBits = 37;
  static constexpr int kCapabilityMajor = 75;
  static constexpr int kCapabilityMinor = 76;
  static constexpr int kMostSharedBytes = 97;

  static constexpr int kDynamicSharedBytes = 8;  // An attribute of a function.
  static constexpr int kErrorLog = 5;            // Options of the PTX compiler.
  static constexpr int kErrorLogBytes = 6;
  static constexpr unsigned kNonBlocking = 1;    // A flag of a stream.
  static constexpr unsigned kWithoutTiming = 2;  // Of an event.
  static constexpr unsigned kMappedToDevice = 2;
  static constexpr int kRelaxedCapture = 2;

  SharedLibrary library{nullptr, {"libcuda.so.1"}};

  Function<unsigned> init{library, "cuInit"};
  Function<int*> get_version{library, "cuDriverGetVersion"};
  Function<int, const char**> get_error_name{library, "cuGetErrorName"};
  Function<int, const char**> get_error_string{library, "cuGetErrorString"};

  Function<int*, int> get_device{library, "cuDeviceGet"};
  Function<char*, int, int> get_device_name{library, "cuDeviceGetName"};
  Function<int*, int, int> get_attribute{library, "cuDeviceGetAttribute"};
  Function<void**, int> retain_primary_context{library, "cuDevicePrimaryCtxRetain"};
  Function<void*> push_context{library, "cuCtxPushCurrent_v2"};
  Function<void**> pop_context{library, "cuCtxPopCurrent_v2"};
  Function<> synchronize_context{library, "cuCtxSynchronize"};

  Function<void**, const void*, unsigned, int*, void**> load_module{library, "cuModuleLoadDataEx"};
  Function<void*> unload_module{library, "cuModuleUnload"};
  Function<void**, void*, const char*> get_function{library, "cuModuleGetFunction"};
  Function<void*, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  Function<void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream,
           void**, void**>
      launch_kernel{library, "cuLaunchKernel"};

  Function<void**, std::size_t> allocate{library, "cuMemAlloc_v2"};
  Function<void*> free{library, "cuMemFree_v2"};
  Function<void**, std::size_t, unsigned> allocate_pinned{library, "cuMemHostAlloc"};
  Function<void**, void*, unsigned> map_pinned{library, "cuMemHostGetDevicePointer_v2"};
  Function<void*, const void*, std::size_t, Stream> upload{library, "cuMemcpyHtoDAsync_v2"};
  Function<void*, const void*, std::size_t, Stream> download{library, "cuMemcpyDtoHAsync_v2"};
  Function<void*, const void*, std::size_t, Stream> copy{library, "cuMemcpyDtoDAsync_v2"};

  Function<Stream*, unsigned> create_stream{library, "cuStreamCreate"};
  Function<Stream> synchronize_stream{library, "cuStreamSynchronize"};
  Function<void**, unsigned> create_event{library, "cuEventCreate"};
  Function<void*, Stream> record_event{library, "cuEventRecord"};
  Function<void*> synchronize_event{library, "cuEventSynchronize"};

  Function<Stream, int*> is_capturing{library, "cuStreamIsCapturing"};
  Function<Stream, int> begin_capture{library, "cuStreamBeginCapture_v2"};
  Function<Stream, void**> end_capture{library, "cuStreamEndCapture"};
  Function<void**, void*, std::uint64_t> instantiate{library, "cuGraphInstantiateWithFlags"};
  Function<void*> destroy_graph{library, "cuGraphDestroy"};
  Function<void*, Stream> launch_graph{library, "cuGraphLaunch"};
  Function<void*> destroy_instance{library, "cuGraphExecDestroy"};
};

// Opens and starts it on the first call. Throws an Error that says what this machine lacks.
const Driver& driver();

[[noreturn]] void fail_in_driver(const char* function, int status);

// Calls a function of the driver, and throws if that fails.
template <typename... Parameters, typename... Arguments>
void checked(const Function<Parameters...>& function, Arguments... arguments) {
  if (const int status = function(arguments...)) fail_in_driver(function.name(), status);
}

}  // namespace firesteel::gpu
