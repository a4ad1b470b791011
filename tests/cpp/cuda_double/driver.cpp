// The driver. It runs the PTX that it is given in the emulator. Told "no_device" or "old_driver",
// it is that of such a machine.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <cstring>

#include "cuda_double/machine.h"
#include "gpu/driver.h"

using namespace firesteel;
using namespace firesteel::cuda_double;

namespace {

struct Module {
  int device;
  std::shared_ptr<const emulator::Module> code;
};

struct Function {
  const void* module;
  const emulator::Kernel* kernel;
  std::string name;
  int most_shared_bytes = 48 << 10;
};

struct Instance {
  Graph graph;
};

bool is_started = false;

CUresult call(const char* name, const Work& body) {
  return guarded(name, CUDA_ERROR_INVALID_VALUE, [&] {
    require(is_started, "the driver has not been started");
    body();
  });
}

// For what would spoil a capture in PyTorch's mode.
CUresult call_outside_capture(const char* name, const Work& body) {
  return call(name, [&] {
    require(!machine().is_capturing(), "it is called during a capture");
    body();
  });
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

void check_declarations() {
  using Ours = gpu::Driver;
  static_assert(Ours::kOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
  static_assert(Ours::kDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  const Ours ours;
  require(ours.library.problem().empty(), "the double lacks a function");
  FIRESTEEL_AGREES(ours.init, cuInit);
  FIRESTEEL_AGREES(ours.get_version, cuDriverGetVersion);
  FIRESTEEL_AGREES(ours.get_error_name, cuGetErrorName);
  FIRESTEEL_AGREES(ours.get_error_string, cuGetErrorString);
  FIRESTEEL_AGREES(ours.get_device, cuDeviceGet);
  FIRESTEEL_AGREES(ours.get_device_name, cuDeviceGetName);
  FIRESTEEL_AGREES(ours.get_attribute, cuDeviceGetAttribute);
  FIRESTEEL_AGREES(ours.retain_primary_context, cuDevicePrimaryCtxRetain);
  FIRESTEEL_AGREES(ours.push_context, cuCtxPushCurrent);
  FIRESTEEL_AGREES(ours.pop_context, cuCtxPopCurrent);
  FIRESTEEL_AGREES(ours.synchronize_context, cuCtxSynchronize);
  FIRESTEEL_AGREES(ours.load_module, cuModuleLoadDataEx);
  FIRESTEEL_AGREES(ours.unload_module, cuModuleUnload);
  FIRESTEEL_AGREES(ours.get_function, cuModuleGetFunction);
  FIRESTEEL_AGREES(ours.set_function_attribute, cuFuncSetAttribute);
  FIRESTEEL_AGREES(ours.launch_kernel, cuLaunchKernel);
  FIRESTEEL_AGREES(ours.allocate, cuMemAlloc);
  FIRESTEEL_AGREES(ours.free, cuMemFree);
  FIRESTEEL_AGREES(ours.allocate_pinned, cuMemHostAlloc);
  FIRESTEEL_AGREES(ours.map_pinned, cuMemHostGetDevicePointer);
  FIRESTEEL_AGREES(ours.upload, cuMemcpyHtoDAsync);
  FIRESTEEL_AGREES(ours.download, cuMemcpyDtoHAsync);
  FIRESTEEL_AGREES(ours.copy, cuMemcpyDtoDAsync);
  FIRESTEEL_AGREES(ours.create_stream, cuStreamCreate);
  FIRESTEEL_AGREES(ours.synchronize_stream, cuStreamSynchronize);
  FIRESTEEL_AGREES(ours.create_event, cuEventCreate);
  FIRESTEEL_AGREES(ours.record_event, cuEventRecord);
  FIRESTEEL_AGREES(ours.synchronize_event, cuEventSynchronize);
  FIRESTEEL_AGREES(ours.is_capturing, cuStreamIsCapturing);
  FIRESTEEL_AGREES(ours.begin_capture, cuStreamBeginCapture);
  FIRESTEEL_AGREES(ours.end_capture, cuStreamEndCapture);
  FIRESTEEL_AGREES(ours.instantiate, cuGraphInstantiate);
  FIRESTEEL_AGREES(ours.destroy_graph, cuGraphDestroy);
  FIRESTEEL_AGREES(ours.launch_graph, cuGraphLaunch);
  FIRESTEEL_AGREES(ours.destroy_instance, cuGraphExecDestroy);
}

// The first device is like an H100, and the second like a sliver of an A100, on which small
// products already go to the libraries.
int attribute_of(CUdevice_attribute attribute, bool is_first) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return is_first ? 9 : 8;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return is_first ? 132 : 2;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return (is_first ? 227 : 163) << 10;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return is_first ? 1'980'000 : 1'410'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return is_first ? 2'619'000 : 1'593'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    default: throw std::runtime_error("an attribute is unknown");
  }
}

void run_kernel(const Function& function, emulator::Launch launch,
                std::vector<std::byte*> parameters, int device) {
  require(objects<Module>().contains(function.module), "a kernel's module has been unloaded");
  std::vector<void*> places;
  for (std::byte*& parameter : parameters) places.push_back(static_cast<void*>(&parameter));
  launch.parameters = places.data();
  launch.allocation_at = [device](std::uint64_t at) { return machine().allocation_at(at, device); };
  launch.seed = ++machine().counts["kernels that ran"];
  try {
    emulator::run(*function.kernel, launch);
  } catch (const std::exception& error) {
    throw std::runtime_error(function.name + ": " + error.what());
  }
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned flags) {
  return guarded(__func__, CUDA_ERROR_INVALID_VALUE, [&] {
    require(flags == 0, "it takes no flags");
    if (is_told("no_device")) throw Refusal{CUDA_ERROR_NO_DEVICE};
    check_declarations();
    is_started = true;
  });
}

CUresult cuDriverGetVersion(int* version) {
  *version = is_told("old_driver") ? 11080 : CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_INVALID_VALUE";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** meaning) {
  *meaning = error == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected"
                                           : "the double has noted a misuse";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] {
    if (ordinal < 0 || ordinal >= kDeviceCount) throw Refusal{CUDA_ERROR_INVALID_DEVICE};
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  return call(__func__, [&] { std::strncpy(name, "Test double", length); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] { *value = attribute_of(attribute, device == 0); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call(__func__, [&] { *context = reinterpret_cast<CUcontext>(std::intptr_t{device} + 1); });
}

// PyTorch asks this one.
CUresult cuDevicePrimaryCtxGetState(CUdevice /*device*/, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] {
    const std::intptr_t device = reinterpret_cast<std::intptr_t>(context) - 1;
    require(device >= 0 && device < kDeviceCount, "a context is not valid");
    Machine::contexts().push_back(static_cast<int>(device));
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    *context = reinterpret_cast<CUcontext>(std::intptr_t{Machine::device()} + 1);
    Machine::contexts().pop_back();
  });
}

CUresult cuCtxSynchronize() {
  return call(__func__, [] { machine().synchronize_device(); });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  return call_outside_capture(__func__, [&] {
    require(count == 2 && options[0] == CU_JIT_ERROR_LOG_BUFFER &&
                options[1] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            "the options are not those for a log of errors");
    const std::string_view ptx = static_cast<const char*>(image);
    if (is_told("bad_ptx") || (Machine::device() == 1 && ptx.find("sm_90") != std::string::npos)) {
      std::strncpy(static_cast<char*>(values[0]), "ptxas fatal: the double says no",
                   reinterpret_cast<std::size_t>(values[1]));
      throw Refusal{CUDA_ERROR_INVALID_PTX};
    }
    create(module, Module{Machine::device(), std::make_shared<emulator::Module>(ptx)});
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call_outside_capture(__func__, [&] {
    require(find<Module>(module).device == Machine::device(), "it is of another context");
    destroy<Module>(module);
    std::erase_if(objects<Function>(),
                  [&](const auto& entry) { return entry.second->module == module; });
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call(__func__, [&] {
    const emulator::Kernel* const kernel = find<Module>(module).code->find(name);
    require(kernel != nullptr, "a module lacks the kernel");
    create(function, Function{module, kernel, name});
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call(__func__, [&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "it is unknown");
    require(value <= attribute_of(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                                  Machine::device() == 0),
            "the device has less shared memory");
    find<Function>(function).most_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream stream, void** parameters, void** extra) {
  return call(__func__, [&] {
    const Function& function = find<Function>(handle);
    const int device = Machine::device();
    Stream& queue = machine().stream(stream);
    require(find<Module>(function.module).device == device, "the kernel is of another context");
    require(queue.device == device, "the stream is of another context");
    require(blocks >= 1 && blocks < (1U << 31) && blocks_y == 1 && blocks_z == 1, "a bad grid");
    require(threads >= 1 && threads <= 1024 && threads_y == 1 && threads_z == 1, "a bad block");
    require(std::cmp_less_equal(shared_bytes, function.most_shared_bytes),
            "the kernel has not been allowed so much shared memory");
    require(extra == nullptr, "there are extra parameters");
    std::vector<std::byte*> copies;
    for (int i = 0; i < emulator::parameter_count(*function.kernel); ++i) {
      copies.push_back(Machine::on_host(*static_cast<void**>(parameters[i])));
    }
    const emulator::Launch launch{blocks, static_cast<int>(threads),
                                  static_cast<int>(shared_bytes)};
    queue.enqueue([=] { run_kernel(function, launch, copies, device); });
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return call_outside_capture(
      __func__, [&] { *address = reinterpret_cast<CUdeviceptr>(machine().allocate(bytes)); });
}

// The real one need not wait either.
CUresult cuMemFree(CUdeviceptr address) {
  return call_outside_capture(__func__, [&] { machine().free(pointer(address)); });
}

CUresult cuMemHostAlloc(void** address, std::size_t bytes, unsigned flags) {
  return call_outside_capture(__func__, [&] {
    require(flags == CU_MEMHOSTALLOC_DEVICEMAP && Machine::device() >= 0, "it is not mapped");
    *address = machine().allocate_pinned(bytes);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* on_host, unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0 && machine().is_pinned(on_host), "the memory is not pinned");
    *address = reinterpret_cast<CUdeviceptr>(on_host);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, std::size_t bytes,
                           CUstream stream) {
  return call(__func__, [&] {
    machine().access(pointer(target), bytes, Machine::device());
    require(!Machine::is_on_device(source), "the source is not on the host");
    machine().copy(pointer(target), source, bytes, stream);
  });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, std::size_t bytes, CUstream stream) {
  return call(__func__, [&] {
    machine().access(pointer(source), bytes, Machine::device());
    require(!Machine::is_on_device(target), "the target is not on the host");
    machine().copy(target, pointer(source), bytes, stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, std::size_t bytes,
                           CUstream stream) {
  return call(__func__, [&] {
    machine().access(pointer(target), bytes, Machine::device());
    machine().access(pointer(source), bytes, Machine::device());
    machine().copy(pointer(target), pointer(source), bytes, stream);
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    *stream = reinterpret_cast<CUstream>(machine().new_stream(flags == CU_STREAM_NON_BLOCKING));
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, [&] { machine().stream(stream).synchronize(); });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    require(flags == CU_EVENT_DISABLE_TIMING, "an event that takes the time is slower");
    create(event, Event{Machine::device()});
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return call(__func__, [&] { machine().record(find<Event>(event), stream); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    const Event& event = find<Event>(handle);
    require(event.stream != nullptr, "the event has not been recorded");
    event.stream->run_until(event.position);
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return call(__func__, [&] {
    *status = machine().stream(stream).capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                               : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    require(mode == CU_STREAM_CAPTURE_MODE_RELAXED, "the capture would hinder other threads");
    machine().begin_capture(stream);
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return call(__func__, [&] {
    Graph* const captured = machine().end_capture(stream);
    if (is_told("spoilt_capture")) throw Refusal{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    *graph = reinterpret_cast<CUgraph>(captured);
  });
}

CUresult cuGraphInstantiate(CUgraphExec* instance, CUgraph graph, unsigned long long flags) {
  return call(__func__, [&] {
    require(flags == 0, "a flag is unknown");
    create(instance, Instance{find<Graph>(graph)});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] { destroy<Graph>(graph); });
}

CUresult cuGraphLaunch(CUgraphExec instance, CUstream stream) {
  return call(__func__, [&] { machine().launch(find<Instance>(instance).graph, stream); });
}

CUresult cuGraphExecDestroy(CUgraphExec instance) {
  return call_outside_capture(__func__, [&] { destroy<Instance>(instance); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
