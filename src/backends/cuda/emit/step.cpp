#include "backends/cuda/emit/step.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/emit/arithmetic.h"
#include "backends/cuda/emit/emitter.h"
#include "support/text.h"

namespace firesteel::cuda {

Step::Step(const Problem& problem, std::string name)
    : name_(std::move(name)),
      parameter_count_(problem.program.parameter_count),
      first_scratch_id_(static_cast<int>(problem.program.buffers.size())) {
  loop::Signature signature = signature_of(problem.kernel);
  arguments_ = std::move(signature.buffers);
  std::erase_if(arguments_, [&](int id) { return problem.is_row(id); });
  faults_ = std::move(signature.faults);
}

int Step::new_buffer(DType dtype, const Size& elements) {
  constexpr int kCacheLine = 128;
  scratch_starts_.push_back(scratch_bytes_);
  scratch_bytes_ =
      scratch_bytes_ + ceil_divide(elements * byte_size(dtype), kCacheLine) * kCacheLine;
  return first_scratch_id_ + static_cast<int>(scratch_starts_.size()) - 1;
}

void Step::add_grid(const Size& blocks, int threads, const std::function<void(Emitter&)>& write) {
  vector_ir::Builder builder;
  builder.inline_calls(write_library_function);
  int position = 0;
  const auto next = [&] { return builder.argument(position++, {}); };
  const auto next_address = [&] {
    return ptx::apply("cvta.to.global.u64", DType::Int64, {next()});
  };
  std::map<int, Register> buffers;
  for (const int id : arguments_) buffers[id] = next_address();
  Pack parameters(parameter_count_);
  std::ranges::generate(parameters, next);
  const Register scratch = next_address();
  const Address flag{next_address(), 0, 4};
  const Register first_fault = next();

  Emitter emitter(builder, std::move(parameters), faults_, blocks, threads);
  for (int i = 0; i < std::ssize(scratch_starts_); ++i) {
    buffers[first_scratch_id_ + i] = scratch + emitter.wide_index(scratch_starts_[i]);
  }
  for (const auto& [id, start] : buffers) emitter.place_buffer(id, start);
  write(emitter);
  // The first step that fails keeps the flag.
  if (const Register fault = emitter.fault()) {
    builder.branch(not_equal(fault, 0), [&] {
      const Register is_clear = equal(ptx::load(flag, DType::Int32, 1)[0], 0);
      ptx::store(flag, {convert(first_fault, DType::Int32) + fault}, is_clear);
    });
  }

  std::string symbol = grids_.empty() ? name_ : text("{}_part{}", name_, grids_.size());
  grids_.push_back({symbol, blocks, threads, emitter.shared_bytes()});
  code_.push_back({std::move(builder).finish(std::move(symbol)), position, threads,
                   emitter.takes_all_registers()});
}

}  // namespace firesteel::cuda
