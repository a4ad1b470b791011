// Kernels as vector code, with each subroutine once.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/shared_kernels.h"
#include "backends/target/target.h"
#include "backends/vector_ir/function.h"

namespace firesteel::cpu {

class CpuModule final : public Module {
 public:
  CpuModule(Target target, std::string prefix)
      : target_(std::move(target)), prefix_(std::move(prefix)) {}

  // Does nothing if there is one of that name.
  void add(vector_ir::Function function);

  Launch emit(const loop::Kernel& kernel, const loop::Program& program, const Schedule& schedule,
              const std::string& name, bool runs_once) override;
  std::string fingerprint() const override;
  std::vector<std::string> compile(int threads) const override;
  std::string print() const override;
  Listing disassemble(const std::string& symbol) const override;
  bool is_vectorised(const std::string& symbol) const override;

 private:
  const vector_ir::Function& find(const std::string& symbol) const {
    return functions_[positions_.at(symbol)];
  }

  Target target_;
  std::string prefix_;
  std::vector<vector_ir::Function> functions_;
  std::unordered_map<std::string, std::size_t> positions_;
  SharedKernels shared_;
};

}  // namespace firesteel::cpu
