#include "backends/cpu/nest/routine.h"

#include <array>

#include "support/routine_call.h"

namespace firesteel::cpu {

Workload emit(Emitter& emitter, const Problem& problem, const RoutineSchedule& /*schedule*/) {
  using vector_ir::Register;
  const auto& routine = std::get<loop::Routine>(problem.kernel.form);
  const RoutineAttributes& own = routine.attributes;
  const Register call = emitter.scratch(DType::Int64, sizeof(RoutineCall) / sizeof(std::int64_t));
  const Register tensors =
      emitter.scratch(DType::Int64, std::ssize(routine.operands) + std::ssize(routine.results));
  const Register arguments = emitter.scratch(DType::Int64, std::ssize(own.arguments));
  const Register scratch = emitter.scratch(DType::UInt8, own.scratch_bytes);

  int position = 0;
  for_each_root(problem.kernel, [&](const loop::TermRef& first, bool) {
    store_address(offset(tensors, position++), emitter.address(*first));
  });
  for (std::size_t i = 0; i < own.arguments.size(); ++i)
    store(offset(arguments, i), emitter.index(own.arguments[i]));
  const auto field = [&](std::size_t bytes) { return offset(call, bytes / sizeof(std::int64_t)); };
  store_address(field(offsetof(RoutineCall, tensors)), tensors);
  store_address(field(offsetof(RoutineCall, arguments)), arguments);
  store(field(offsetof(RoutineCall, first_task)),
        emitter.has_band() ? emitter.builder().index(0) : emitter.first_task());
  store(field(offsetof(RoutineCall, task_limit)),
        emitter.has_band() ? emitter.index(own.tasks) : emitter.task_limit());
  store_address(field(offsetof(RoutineCall, scratch)), scratch);
  emitter.set_fault(
      emitter.builder().call(kRoutinePrefix + own.name, {DType::Int32}, std::array{call}));
  return {own.tasks, own.work};
}

}  // namespace firesteel::cpu
