#include <llvm-c/Target.h>
#include <llvm/Analysis/BasicAliasAnalysis.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/PassInfo.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Scalar.h>
#include <llvm/Transforms/Utils.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <system_error>

#include "backends/llvm/codegen.h"
#include "backends/llvm/step_addresses.h"
#include "backends/llvm/translate.h"
#include "support/log.h"
#include "support/text.h"

namespace firesteel::codegen {
namespace {

using Batch = std::vector<const vector_ir::Function*>;

void register_targets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, bool is_cold) {
  static std::once_flag registered;
  std::call_once(registered, register_targets);
  std::string problem;
  const llvm::Target* const family = llvm::TargetRegistry::lookupTarget(target.triple, problem);
  if (family == nullptr) {
    fail(ErrorKind::Unsupported, "cannot generate code for {}: {}", target.triple, problem);
  }
  llvm::TargetOptions options;
  // Only an explicit multiply_add may round once.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(family->createTargetMachine(
      target.triple, target.cpu, target.features, options, llvm::Reloc::PIC_,
      llvm::CodeModel::Small,
      is_cold ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Default));
}

// For one thread.
class Machines {
 public:
  explicit Machines(const Target& target) : target_(target) {}

  llvm::TargetMachine& get(bool is_cold) {
    std::unique_ptr<llvm::TargetMachine>& machine = made_[is_cold];
    if (!machine) machine = make_machine(target_, is_cold);
    return *machine;
  }

 private:
  const Target& target_;
  std::map<bool, std::unique_ptr<llvm::TargetMachine>> made_;
};

// The builder has already chosen the schedule and shared what it could, so little is left to do.
void add_optimisations(llvm::legacy::PassManager& passes, bool is_cold) {
  passes.add(llvm::createPromoteMemoryToRegisterPass());
  if (is_cold) return;
  passes.add(llvm::createEarlyCSEPass());
  passes.add(llvm::createLICMPass());
  passes.add(create_step_addresses_pass());
  passes.add(llvm::createEarlyCSEPass());
}

// The first two are strength reduction, for which we have a quicker pass. The others look for what
// kernels never hold, such as exceptions, garbage collection, hardening and debug information.
constexpr std::array kNeedlessPasses = {"loop-reduce",
                                        "canon-freeze",
                                        "expand-large-div-rem",
                                        "expand-large-fp-convert",
                                        "mergeicmps",
                                        "expand-memcmp",
                                        "gc-lowering",
                                        "shadow-stack-gc-lowering",
                                        "lower-constant-intrinsics",
                                        "replace-with-veclib",
                                        "partially-inline-libcalls",
                                        "expandvp",
                                        "post-inline-ee-instrument",
                                        "tlshoist",
                                        "indirectbr-expand",
                                        "dwarf-eh-prepare",
                                        "callbrprepare",
                                        "safe-stack",
                                        "x86-slh",
                                        "x86-lvi-load",
                                        "x86-lvi-ret",
                                        "x86-seses",
                                        "x86-return-thunks",
                                        "kcfi",
                                        "gc-analysis",
                                        "fentry-insert",
                                        "xray-instrumentation",
                                        "patchable-function",
                                        "funclet-layout",
                                        "stackmap-liveness",
                                        "livedebugvalues",
                                        "removeredundantdebugvalues",
                                        "fixup-statepoint-caller-saved",
                                        "machine-sanmd",
                                        "stack-frame-layout",
                                        "pseudo-probe-inserter",
                                        "regallocscoringpass"};

class LeanPassManager : public llvm::legacy::PassManager {
 public:
  void add(llvm::Pass* pass) override {
    const llvm::PassInfo* const info = llvm::Pass::lookupPassInfo(pass->getPassID());
    const llvm::StringRef name = info == nullptr ? "" : info->getPassArgument();
    if (std::ranges::count(kNeedlessPasses, std::string_view(name)) != 0) {
      delete pass;
    } else {
      PassManager::add(pass);
    }
  }
};

std::string generate(const Batch& batch, const Target& target, llvm::TargetMachine& machine,
                     llvm::CodeGenFileType kind) {
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  llvm::Module module("firesteel", context);
  module.setTargetTriple(target.triple);
  module.setDataLayout(machine.createDataLayout());
  for (const vector_ir::Function* function : batch) {
    // LLVM would abort the process on code that uses a register outside its scope.
    std::string problem;
    llvm::raw_string_ostream report(problem);
    if (llvm::verifyFunction(translate(*function, target, module), &report)) {
      fail(ErrorKind::Internal, "kernel {} is malformed: {}", function->name, problem);
    }
  }
  if (kind == llvm::CodeGenFileType::ObjectFile && logging("llvm")) {
    std::string listing;
    llvm::raw_string_ostream(listing) << module;
    write_log(listing);
  }

  llvm::SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  LeanPassManager passes;
  passes.add(new llvm::TargetLibraryInfoWrapperPass(machine.getTargetTriple()));
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  add_optimisations(passes, batch[0]->is_cold);
  if (machine.addPassesToEmitFile(passes, stream, nullptr, kind)) {
    fail(ErrorKind::Unsupported, "cannot write object files for {}", target.triple);
  }
  passes.run(module);
  return {bytes.begin(), bytes.end()};
}

// Batches shrink towards the end, so that few passes are set up and the threads finish together.
std::vector<Batch> make_batches(std::span<const vector_ir::Function> functions, int threads) {
  // Setting up the passes takes about as long as compiling a few dozen instructions.
  constexpr std::size_t kSmallestBatch = 400;
  Batch largest_first;
  std::size_t remaining = 0;
  for (const vector_ir::Function& function : functions) {
    largest_first.push_back(&function);
    remaining += function.instructions.size();
  }
  // Subroutines come first and apart, so that each object needs only those before it.
  const auto group = [](const vector_ir::Function* f) {
    return std::pair(f->is_subroutine, !f->is_cold);
  };
  std::ranges::sort(largest_first, std::greater{}, [&](const vector_ir::Function* f) {
    return std::pair(group(f), f->instructions.size());
  });
  std::vector<Batch> batches;
  std::size_t filled = 0;
  std::size_t wanted = 0;
  for (const vector_ir::Function* function : largest_first) {
    if (filled >= wanted || group(function) != group(batches.back()[0])) {
      batches.emplace_back();
      filled = 0;
      wanted = std::max(kSmallestBatch, remaining / ((2 * threads) - 1));
    }
    batches.back().push_back(function);
    filled += function->instructions.size();
    remaining -= function->instructions.size();
  }
  return batches;
}

}  // namespace

std::vector<std::string> compile_objects(std::span<const vector_ir::Function> functions,
                                         const Target& target, int threads) {
  const std::vector<Batch> batches = make_batches(functions, std::max(threads, 1));
  std::vector<std::string> objects(batches.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    Machines machines(target);
    for (std::size_t i = next++; i < batches.size(); i = next++) {
      llvm::TargetMachine& machine = machines.get(batches[i][0]->is_cold);
      objects[i] = generate(batches[i], target, machine, llvm::CodeGenFileType::ObjectFile);
      if (logging("assembly")) {
        write_log(generate(batches[i], target, machine, llvm::CodeGenFileType::AssemblyFile));
      }
    }
  };
  std::vector<std::future<void>> helpers;
  for (int i = 1; i < threads && i < std::ssize(batches); ++i) {
    try {
      helpers.push_back(std::async(std::launch::async, work));
    } catch (const std::system_error&) {
      break;  // No more threads are to be had; those that there are do the work.
    }
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return objects;
}

std::vector<std::string> compile_assembly(std::span<const vector_ir::Function> functions,
                                          const Target& target) {
  Machines machines(target);
  std::vector<std::string> listings;
  for (const vector_ir::Function& function : functions) {
    listings.push_back(generate({&function}, target, machines.get(function.is_cold),
                                llvm::CodeGenFileType::AssemblyFile));
  }
  return listings;
}

}  // namespace firesteel::codegen
