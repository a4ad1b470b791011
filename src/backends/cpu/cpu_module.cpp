#include "backends/cpu/cpu_module.h"

#include <algorithm>
#include <sstream>

#include "backends/cpu/generate.h"
#include "backends/llvm/codegen.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel::cpu {
namespace {

// The labels and instructions of the one function in an assembler's file.
std::string instructions_of(const std::string& file) {
  std::istringstream lines(file);
  std::string kept;
  bool is_inside = false;
  for (std::string line; std::getline(lines, line) && !line.starts_with(".Lfunc_end");) {
    if (is_inside && !line.starts_with("\t.")) kept += line + "\n";
    is_inside = is_inside || line.ends_with("@function");
  }
  return kept;
}

}  // namespace

void CpuModule::add(vector_ir::Function function) {
  if (positions_.try_emplace(function.name, functions_.size()).second) {
    functions_.push_back(std::move(function));
  }
}

Launch CpuModule::emit(const loop::Kernel& kernel, const loop::Program& program,
                       const Schedule& schedule, const std::string& name, bool runs_once) {
  if (std::holds_alternative<loop::Control>(kernel.form)) return {};
  const auto emit_anew = [&] {
    const Problem problem{kernel, program, target_};
    GeneratedKernel made =
        is_profiled()
            ? cpu::emit(problem, schedule, text("{}{}_", prefix_, name), "main", runs_once)
            : cpu::emit(problem, schedule, prefix_, name, runs_once);
    // A map mostly waits for memory, so optimising one for a single run does not pay. Nor does
    // optimising the call of a routine.
    made.function.is_cold = std::holds_alternative<loop::Routine>(kernel.form) ||
                            (runs_once && std::holds_alternative<loop::Nest>(kernel.form) &&
                             kernel.passes[0].loops.empty());
    for (vector_ir::Function& subroutine : made.subroutines) add(std::move(subroutine));
    Launch launch{made.function.name, made.workload.tasks, made.workload.work, made.scratch_bytes};
    return SharedKernels::Emitted{std::move(made.function), std::move(launch)};
  };
  // Under a profiler a kernel shares no code, not even subroutines, so its time is in its name.
  auto [function, launch] =
      is_profiled() || runs_once || std::holds_alternative<loop::Routine>(kernel.form)
          ? emit_anew()
          : shared_.find_or_emit(kernel, program, schedule, prefix_ + name, emit_anew);
  add(std::move(function));
  return launch;
}

std::string CpuModule::fingerprint() const {
  std::string all;
  for (const vector_ir::Function& function : functions_) {
    all += text("{} {} {}\n", codegen::hash_bytes(vector_ir::fingerprint(function)), function.name,
                function.is_cold);
  }
  return all;
}

std::vector<std::string> CpuModule::compile(int threads) const {
  return codegen::compile_objects(functions_, target_, threads);
}

std::string CpuModule::print() const {
  return join(functions_, [](const vector_ir::Function& own) { return to_string(own); }, "");
}

Listing CpuModule::disassemble(const std::string& symbol) const {
  if (symbol.empty()) return {};
  const vector_ir::Function& function = find(symbol);
  Listing listing{instructions_of(codegen::compile_assembly({&function, 1}, target_).at(0))};
  for (const std::string& callee : function.callees) {
    if (positions_.contains(callee) && std::ranges::count(listing.callees, callee) == 0) {
      listing.callees.push_back(callee);
    }
  }
  return listing;
}

bool CpuModule::is_vectorised(const std::string& symbol) const {
  if (symbol.empty()) return false;
  const vector_ir::Function& function = find(symbol);
  const auto is_wide_access = [&](const vector_ir::Instruction& instruction) {
    if (instruction.opcode == vector_ir::Opcode::Store) {
      return function.instructions[instruction.operands[1]].type.lanes > 1;
    }
    return instruction.opcode == vector_ir::Opcode::Load && instruction.type.lanes > 1;
  };
  return std::ranges::any_of(function.instructions, is_wide_access) ||
         std::ranges::any_of(function.callees, [&](const std::string& callee) {
           return positions_.contains(callee) && is_vectorised(callee);
         });
}

}  // namespace firesteel::cpu
