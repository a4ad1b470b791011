// The grids that carry out one kernel, one after another. They share their parameters, each of
// which is an int64:
//
//   the address of each buffer of the kernel's signature, but for rows
//   the program's parameters
//   the address of the scratch memory
//   the address of the fault flag, an int32
//   a number to which a fault's position in the signature, plus one, is added for that flag
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/cuda/problem.h"
#include "backends/llvm/ptx.h"

namespace firesteel::cuda {

class Emitter;

class Step {
 public:
  Step(const Problem& problem, std::string name);

  // The id of a new buffer in the scratch memory.
  int new_buffer(DType dtype, const Size& elements);
  void add_grid(const Size& blocks, int threads, const std::function<void(Emitter&)>& write);

  const std::vector<Grid>& grids() const { return grids_; }
  const Size& scratch_bytes() const { return scratch_bytes_; }
  std::vector<codegen::DeviceKernel> take_code() { return std::move(code_); }

 private:
  std::string name_;
  std::vector<int> arguments_;
  std::vector<int> faults_;
  int parameter_count_;
  int first_scratch_id_;
  Shape scratch_starts_;
  Size scratch_bytes_;
  std::vector<Grid> grids_;
  std::vector<codegen::DeviceKernel> code_;
};

}  // namespace firesteel::cuda
