// Runs the file that torch.export.save wrote. Needs C++17.
//
//   firesteel::Program program("model.pt2");
//   std::vector<float> image(3 * 224 * 224);
//   const auto outputs = program.run(
//       {firesteel::Tensor::view(image.data(), firesteel::DType::Float32, {1, 3, 224, 224})});
//   const float* scores = outputs[0].data<float>();
//
// Failures are thrown as firesteel::Error.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "firesteel/custom_operator.h"
#include "firesteel/dtype.h"
#include "firesteel/error.h"
#include "firesteel/export.h"
#include "firesteel/interrupted.h"
#include "firesteel/tensor.h"

namespace firesteel {

// The size of one axis. It is fixed if the two bounds, which are inclusive, are equal.
struct Dimension {
  // Such as "224" or "2*s0 + 1". A symbol has one value throughout a call. One such as "u0" depends
  // on the data.
  std::string formula;
  std::int64_t minimum = 0;
  std::int64_t maximum = 0;
};

// An input or an output. Nested ones come flat, and a Python number is a tensor without axes.
struct Port {
  std::string name;
  DType dtype = DType::Float32;
  std::vector<Dimension> shape;
  bool is_written = false;  // An input that the model changes in place.
};

struct ValueAndGrad {
  Tensor value;
  std::map<std::string, Tensor> gradients;  // By the parameters' names.
};

struct LoadOptions {
  int threads = 0;
  // "int8" has `run` multiply by the weights in 8 bits. It is an error if the model has none to.
  std::string quantize;
  // "bfloat16" rounds what a float32 model multiplies, where that is quicker.
  std::string precision = "float32";
};

// A compiled model with its state: the buffers that it changes. For one thread at a time; give
// other threads a clone each.
class FIRESTEEL_EXPORT Program {
 public:
  // Compiles the model and packs its weights. 0 threads stand for OMP_NUM_THREADS if that is set,
  // and else for one on each core.
  explicit Program(const std::string& path, int threads = 0);
  Program(const std::string& path, const LoadOptions& options);
  Program(Program&& other) noexcept;
  Program& operator=(Program&& other) noexcept;
  ~Program();

  // Shares the code, the weights and the custom operators. Its state is as in the file.
  Program clone(int threads = 0) const;

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;

  // Defines a custom operator, such as "mylib::scale". A call needs all that the model has.
  void define_operator(const std::string& name, CustomOperator function);
  // Those of a shared library, as firesteel/c_types.h describes it.
  void load_operators(const std::string& library_path);

  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  // The same into the caller's tensors, which have the shapes that `output_shapes` gives. That
  // has -1 for a size that depends on the data, and then only the first form will do.
  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs);
  std::vector<std::vector<std::int64_t>> output_shapes(const std::vector<Tensor>& inputs) const;

  // The first output that is a single float, and its gradient for each parameter that requires
  // one. The first call compiles again, from the file, which must not have been written since.
  ValueAndGrad value_and_grad(const std::vector<Tensor>& inputs);

  // Has the `run` or `value_and_grad` that is under way throw Interrupted, at its next round of a
  // loop. Any thread or a signal handler may call it. If there is no call, it does nothing.
  void interrupt() noexcept;

  // Sets the state back to what the file has.
  void reset();

  // The model as a function of tensors, which firesteel::compile and firesteel::grad see into. The
  // first use of these reads the weights from the file again, which must not have been written.

  // Those that require gradients, by name. Writing them changes what operator() computes, and not
  // what `run` does, which has packed its own.
  const std::map<std::string, Tensor>& parameters();
  // The state is the one that `run` has.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, tensor_api::Here here = {});
  // With other tensors in the place of some or all of the weights.
  std::vector<Tensor> operator()(const std::map<std::string, Tensor>& parameters,
                                 const std::vector<Tensor>& inputs, tensor_api::Here here = {});
  // The position of the first output that is a single float. Throws if there is none.
  std::size_t loss_output() const;

 private:
  struct Implementation;
  explicit Program(std::unique_ptr<Implementation> implementation);
  std::unique_ptr<Implementation> implementation_;
};

// Such as "0.1.0".
FIRESTEEL_EXPORT const char* version();

}  // namespace firesteel
