// As much of the CUDA runtime as PyTorch needs for tensors, streams, events and graphs. Its own
// kernels cannot run: tests/python/gpu/double.py puts the CPU's in their place.
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <cstring>

#include "cuda_double/machine.h"

using namespace firesteel::cuda_double;

namespace {

struct Instance {
  Graph graph;
};

// The runtime makes a context current by itself.
cudaError_t call(const char* name, const Work& body) {
  if (Machine::contexts().empty()) Machine::contexts().push_back(0);
  return guarded(name, cudaErrorInvalidValue, body);
}

template <typename Target, typename Value>
cudaError_t answer(Target* target, Value value) {
  if (target != nullptr) *target = value;
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return answer(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceCount(int* count) { return answer(count, kDeviceCount); }

cudaError_t cudaGetDevice(int* device) {
  return answer(device, Machine::contexts().empty() ? 0 : Machine::device());
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] { Machine::contexts().back() = device; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "Test double", .totalGlobalMem = std::size_t{1} << 32, .warpSize = 32};
  properties->major = device == 0 ? 9 : 8;
  properties->multiProcessorCount = 100;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  return answer(can, 0);
}

cudaError_t cudaDeviceSynchronize() {
  return call(__func__, [] { machine().synchronize_device(); });
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = std::size_t{1} << 32;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, std::size_t bytes) {
  return call(__func__, [&] { *address = bytes == 0 ? nullptr : machine().allocate(bytes); });
}

cudaError_t cudaFree(void* address) {
  return call(__func__, [&] {
    if (address == nullptr) return;
    // PyTorch may free the memory of a device that is not the current one.
    for (int device = 0; device < kDeviceCount; ++device) {
      Machine::contexts().push_back(device);
      const std::shared_ptr<void> restore(nullptr, [](void*) { Machine::contexts().pop_back(); });
      machine().synchronize_device();
    }
    machine().free(address);
  });
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { *address = machine().allocate_pinned(bytes); });
}

cudaError_t cudaFreeHost(void* address) { return cudaFree(address); }

cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t bytes,
                            cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return call(__func__, [&] { machine().copy(target, source, bytes, stream); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return answer(greatest, -1);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return call(__func__, [&] {
    *stream = reinterpret_cast<cudaStream_t>(machine().new_stream(flags == cudaStreamNonBlocking));
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call(__func__, [&] { machine().stream(stream).synchronize(); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return call(__func__, [&] { create(event, Event{Machine::device()}); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call(__func__, [&] { machine().record(find<Event>(event), stream); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  return call(__func__, [&] {
    const Event& event = find<Event>(handle);
    if (event.stream != nullptr) event.stream->run_until(event.position);
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call(__func__, [&] { destroy<Event>(event); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle, unsigned /*flags*/) {
  return call(__func__, [&] {
    const Event event = find<Event>(handle);
    if (event.stream == nullptr) return;
    machine().stream(stream).enqueue([event] { event.stream->run_until(event.position); });
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return call(__func__, [&] {
    *status = machine().stream(stream).capture ? cudaStreamCaptureStatusActive
                                               : cudaStreamCaptureStatusNone;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*nodes*/,
                                     const cudaGraphEdgeData** /*edges*/, std::size_t* count) {
  answer(id, machine().counts["cudaStreamBeginCapture"]);
  answer(graph, nullptr);
  answer(count, 0);
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return call(__func__, [&] { machine().begin_capture(stream); });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return call(__func__,
              [&] { *graph = reinterpret_cast<cudaGraph_t>(machine().end_capture(stream)); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* /*nodes*/, std::size_t* count) {
  return call(__func__, [&] { *count = find<Graph>(graph).works.size(); });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return call(__func__, [&] { create(instance, Instance{find<Graph>(graph)}); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return call(__func__, [&] { machine().launch(find<Instance>(instance).graph, stream); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return call(__func__, [&] { destroy<Graph>(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return call(__func__, [&] { destroy<Instance>(instance); });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
