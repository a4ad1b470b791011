#include "backends/llvm/step_addresses.h"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/Pass.h>

#include <map>
#include <optional>

namespace firesteel::codegen {
namespace {

using llvm::Value;

// scale * counter + rest + displacement. The first two are computed before the loop.
struct Linear {
  Value* scale;
  Value* rest;
  std::uint64_t displacement;
};

class AddressStepper {
 public:
  AddressStepper(llvm::Loop& loop, llvm::BinaryOperator& increment)
      : loop_(loop),
        increment_(increment),
        counter_(llvm::cast<llvm::PHINode>(increment.getOperand(0))),
        before_(loop.getLoopPreheader()->getTerminator()) {}

  void run() {
    for (llvm::BasicBlock* const block : loop_.blocks()) {
      for (llvm::Instruction& instruction : *block) {
        if (auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction)) step(*address);
      }
    }
  }

 private:
  void step(llvm::GetElementPtrInst& address) {
    Value* const buffer = address.getPointerOperand();
    if (!loop_.isLoopInvariant(buffer) || !address.getOperand(1)->getType()->isIntegerTy(64))
      return;
    const std::optional<Linear> index = as_linear(address.getOperand(1));
    if (!index) return;
    llvm::Type* const element = address.getSourceElementType();
    llvm::IRBuilder<> here(&address);
    Value* const base = before_.CreateGEP(element, buffer, index->rest);
    address.setOperand(0, here.CreateGEP(element, base, scaled_counter(index->scale)));
    address.setOperand(1, here.getInt64(index->displacement));
  }

  std::optional<Linear> as_linear(Value* value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    return known_[value] = decompose(value);
  }

  std::optional<Linear> decompose(Value* value) {
    Value* const zero = before_.getInt64(0);
    if (value == counter_) return Linear{before_.getInt64(1), zero, 0};
    if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(value)) {
      return Linear{zero, zero, known->getZExtValue()};
    }
    if (loop_.isLoopInvariant(value)) return Linear{zero, value, 0};
    auto* const operation = llvm::dyn_cast<llvm::BinaryOperator>(value);
    if (operation == nullptr) return std::nullopt;
    const llvm::Instruction::BinaryOps opcode = operation->getOpcode();
    Value* left = operation->getOperand(0);
    Value* right = operation->getOperand(1);
    if (opcode == llvm::Instruction::Mul) {
      if (loop_.isLoopInvariant(left)) std::swap(left, right);
      const std::optional<Linear> x = loop_.isLoopInvariant(right) ? as_linear(left) : std::nullopt;
      return x ? std::optional(times(*x, right)) : std::nullopt;
    }
    if (opcode != llvm::Instruction::Add && opcode != llvm::Instruction::Sub) return std::nullopt;
    const std::optional<Linear> a = as_linear(left);
    std::optional<Linear> b = as_linear(right);
    if (!a || !b) return std::nullopt;
    if (opcode == llvm::Instruction::Sub) b = times(*b, before_.getInt64(-1));
    return Linear{add(a->scale, b->scale), add(a->rest, b->rest),
                  a->displacement + b->displacement};
  }

  Linear times(const Linear& x, Value* factor) {
    if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(factor)) {
      return {multiply(x.scale, factor), multiply(x.rest, factor),
              x.displacement * known->getZExtValue()};
    }
    return {multiply(x.scale, factor),
            multiply(add(x.rest, before_.getInt64(x.displacement)), factor), 0};
  }

  Value* add(Value* a, Value* b) {
    if (a == before_.getInt64(0)) return b;
    return b == before_.getInt64(0) ? a : before_.CreateAdd(a, b);
  }

  Value* multiply(Value* a, Value* b) {
    if (a == before_.getInt64(0)) return a;
    return a == before_.getInt64(1) ? b : before_.CreateMul(a, b);
  }

  // One new counter for each scale, which all addresses with that scale share.
  Value* scaled_counter(Value* scale) {
    if (scale == before_.getInt64(1)) return counter_;
    llvm::PHINode*& scaled = scaled_counters_[scale];
    if (scaled != nullptr) return scaled;
    llvm::BasicBlock* const entry = loop_.getLoopPreheader();
    scaled = llvm::IRBuilder<>(counter_).CreatePHI(counter_->getType(), 2);
    scaled->addIncoming(multiply(counter_->getIncomingValueForBlock(entry), scale), entry);
    Value* const stride = multiply(increment_.getOperand(1), scale);
    scaled->addIncoming(llvm::IRBuilder<>(&increment_).CreateAdd(scaled, stride),
                        increment_.getParent());
    return scaled;
  }

  llvm::Loop& loop_;
  llvm::BinaryOperator& increment_;
  llvm::PHINode* counter_;
  llvm::IRBuilder<> before_;
  std::map<Value*, std::optional<Linear>> known_;
  std::map<Value*, llvm::PHINode*> scaled_counters_;
};

// The addition that gives the counter its next value, which the loop's test compares.
llvm::BinaryOperator* find_increment(const llvm::Loop& loop) {
  const llvm::ICmpInst* const test = loop.getLatchCmpInst();
  if (test == nullptr || loop.getLoopPreheader() == nullptr) return nullptr;
  auto* const sum = llvm::dyn_cast<llvm::BinaryOperator>(test->getOperand(0));
  if (sum == nullptr || sum->getOpcode() != llvm::Instruction::Add) return nullptr;
  const auto* const counter = llvm::dyn_cast<llvm::PHINode>(sum->getOperand(0));
  const bool steps_evenly = counter != nullptr && counter->getParent() == loop.getHeader() &&
                            sum->getParent() == loop.getLoopLatch() &&
                            counter->getIncomingValueForBlock(sum->getParent()) == sum &&
                            loop.isLoopInvariant(sum->getOperand(1));
  return steps_evenly ? sum : nullptr;
}

// LLVM tells passes apart by the address of a variable.
char pass_identity = 0;

class StepAddresses : public llvm::FunctionPass {
 public:
  StepAddresses() : FunctionPass(pass_identity) {}

  llvm::StringRef getPassName() const override { return "Step addresses"; }

  void getAnalysisUsage(llvm::AnalysisUsage& usage) const override {
    usage.addRequired<llvm::LoopInfoWrapperPass>();
    usage.setPreservesCFG();
  }

  bool runOnFunction(llvm::Function& /*function*/) override {
    const llvm::LoopInfo& loops = getAnalysis<llvm::LoopInfoWrapperPass>().getLoopInfo();
    for (llvm::Loop* const loop : loops.getLoopsInPreorder()) {
      llvm::BinaryOperator* const increment = loop->isInnermost() ? find_increment(*loop) : nullptr;
      if (increment != nullptr) AddressStepper(*loop, *increment).run();
    }
    return true;
  }
};

}  // namespace

llvm::Pass* create_step_addresses_pass() { return new StepAddresses; }

}  // namespace firesteel::codegen
