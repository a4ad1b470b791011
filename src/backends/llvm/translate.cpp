#include "backends/llvm/translate.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <vector>

#include "backends/llvm/inline_assembly.h"
#include "backends/vector_ir/builder.h"
#include "backends/vector_ir/tiles.h"
#include "support/text.h"

namespace firesteel::codegen {
namespace {

using llvm::Value;
using vector_ir::Instruction;
using vector_ir::Opcode;
namespace intrinsic = llvm::Intrinsic;

// How many leading lanes are set, if `mask` is a constant that sets no others.
std::optional<int> constant_prefix(Value* mask, int lanes) {
  auto* known = llvm::dyn_cast<llvm::Constant>(mask);
  if (known == nullptr) return std::nullopt;
  int count = 0;
  for (int lane = 0; lane < lanes; ++lane) {
    const llvm::Constant* bit = known->getAggregateElement(lane);
    if (bit == nullptr || (bit->isOneValue() && count++ != lane)) return std::nullopt;
  }
  return count;
}

class Translator {
 public:
  Translator(const vector_ir::Function& source, const Target& target, llvm::Module& module)
      : source_(source), target_(target), module_(module), ir_(module.getContext()) {}

  llvm::Function& run(llvm::Function* declared = nullptr) {
    function_ = declared;
    if (function_ == nullptr) declare();
    llvm::BasicBlock* const entry = new_block();
    ir_.SetInsertPoint(entry);
    values_.resize(source_.instructions.size());
    for (std::size_t id = 0; id < values_.size(); ++id) {
      const Instruction& instruction = source_.instructions[id];
      if (instruction.opcode == Opcode::Variable) {
        values_[id] = ir_.CreateAlloca(register_type(instruction.type));
      }
    }
    for (std::size_t id = 0; id < values_.size(); ++id) {
      const Instruction& instruction = source_.instructions[id];
      if (instruction.opcode != Opcode::Variable) values_[id] = translate(instruction);
    }
    ir_.CreateRetVoid();
    return *function_;
  }

 private:
  // A loop or branch whose End has not come yet.
  struct Region {
    llvm::BasicBlock* after;
    llvm::BranchInst* branch = nullptr;
    llvm::PHINode* counter = nullptr;
    Value* end = nullptr;
    Value* step = nullptr;
  };

  void declare() {
    llvm::Type* const address = ir_.getPtrTy();
    llvm::Type* const index = ir_.getInt64Ty();
    std::vector<llvm::Type*> parameters = {address, address, index, index, address, address};
    if (source_.is_subroutine) parameters.assign(4, address);
    function_ = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), parameters, false),
                                       llvm::Function::ExternalLinkage, source_.name, module_);
    function_->setDSOLocal(true);
    function_->setDoesNotThrow();
    // A kernel's two tables, scratch memory and fault flag are apart from every tensor.
    for (const int position : {0, 1, 4, 5}) {
      if (!source_.is_subroutine) function_->addParamAttr(position, llvm::Attribute::NoAlias);
    }
    // Without these, LLVM splits 512-bit vectors in two on most processors.
    const std::string bits = std::to_string(8 * target_.vector_bytes);
    function_->addFnAttr("prefer-vector-width", bits);
    function_->addFnAttr("min-legal-vector-width", bits);
  }

  llvm::BasicBlock* new_block() {
    return llvm::BasicBlock::Create(ir_.getContext(), "", function_);
  }

  // 16-bit floats are held as integers, so that moving them around never calls a conversion.
  llvm::Type* element_type(DType dtype) {
    if (dtype == DType::Float32) return ir_.getFloatTy();
    if (dtype == DType::Float64) return ir_.getDoubleTy();
    return ir_.getIntNTy(dtype == DType::Bool ? 1 : 8 * byte_size(dtype));
  }

  static llvm::Type* with_lanes(llvm::Type* element, int lanes) {
    return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
  }

  llvm::Type* register_type(vector_ir::Type type) {
    return type.is_address ? ir_.getPtrTy() : with_lanes(element_type(type.dtype), type.lanes);
  }

  llvm::Type* memory_type(vector_ir::Type type) {
    return register_type({type.dtype == DType::Bool ? DType::UInt8 : type.dtype, type.lanes});
  }

  llvm::Constant* constant(vector_ir::Type type, Number number) {
    if (is_half(type.dtype)) {
      number = std::int64_t{narrow_to_half(static_cast<float>(as_double(number)), type.dtype)};
    } else if (is_float(type.dtype)) {
      return llvm::ConstantFP::get(register_type(type), as_double(number));
    }
    const std::int64_t whole = std::get<std::int64_t>(number);
    return llvm::ConstantInt::get(register_type(type), whole, whole < 0);
  }

  Value* lane_numbers(vector_ir::Type type) {
    std::vector<llvm::Constant*> lanes;
    for (std::int64_t lane = 0; lane < type.lanes; ++lane) {
      lanes.push_back(constant({type.dtype}, lane));
    }
    return llvm::ConstantVector::get(lanes);
  }

  // Once in a module.
  Value* constant_data(const char* name, llvm::Constant* contents) {
    if (llvm::GlobalVariable* made = module_.getNamedGlobal(name)) return made;
    auto* global = new llvm::GlobalVariable(module_, contents->getType(), true,
                                            llvm::GlobalValue::PrivateLinkage, contents, name);
    global->setAlignment(llvm::Align(target_.cache_line_bytes));
    return global;
  }

  Value* zeros() {
    llvm::Type* const type = llvm::ArrayType::get(ir_.getInt8Ty(), vector_ir::Builder::kZeroBytes);
    return constant_data("firesteel.zeros", llvm::Constant::getNullValue(type));
  }

  Value* operand(const Instruction& instruction, int position) const {
    const int id = instruction.operands[position];
    return id < 0 ? nullptr : values_[id];
  }

  Value* translate(const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    const vector_ir::Type type = instruction.type;
    Value* const a = operand(instruction, 0);
    Value* const b = operand(instruction, 1);
    Value* const c = operand(instruction, 2);
    const DType given = a == nullptr ? type.dtype : dtype_of(instruction.operands[0]);
    const auto immediate = [&] { return std::get<std::int64_t>(instruction.immediate); };
    switch (opcode) {
      case Opcode::Argument: return function_->getArg(immediate());
      case Opcode::Constant: return constant(type, instruction.immediate);
      case Opcode::LaneNumbers: return lane_numbers(type);
      case Opcode::Splat: return ir_.CreateVectorSplat(type.lanes, a);
      case Opcode::Shuffle: return shuffle(a, b, source_.shuffles[immediate()]);
      case Opcode::Extract: return ir_.CreateExtractElement(a, b);
      case Opcode::InsertLane: return ir_.CreateInsertElement(a, c, b);
      case Opcode::Convert: return convert(a, given, type);
      case Opcode::Bitcast: return ir_.CreateBitCast(a, register_type(type));
      case Opcode::Select: return ir_.CreateSelect(a, b, c);
      case Opcode::Intrinsic: return call_intrinsic(instruction, source_.callees[immediate()]);
      case Opcode::Any: return ir_.CreateOrReduce(a);
      case Opcode::Offset: return ir_.CreateGEP(memory_type({type.dtype}), a, b);
      case Opcode::Retype: return a;
      case Opcode::Zeros: return zeros();
      case Opcode::LoadAddress: return load_address(a, immediate());
      case Opcode::Load: return from_memory(load(type, a, b), type);
      case Opcode::Store:
        return type.is_address ? ir_.CreateStore(b, a) : store(type, a, to_memory(b, type), c);
      case Opcode::Gather:
        return from_memory(
            ir_.CreateMaskedGather(memory_type(type), addresses(type, a, b), alignment(type), c,
                                   llvm::Constant::getNullValue(memory_type(type))),
            type);
      case Opcode::Scatter:
        return ir_.CreateMaskedScatter(to_memory(c, type), addresses(type, a, b), alignment(type),
                                       operand(instruction, 3));
      case Opcode::Prefetch: return prefetch(a, immediate());
      case Opcode::Read: return ir_.CreateLoad(register_type(type), a);
      case Opcode::Write: return ir_.CreateStore(b, a);
      case Opcode::Call: return call(instruction, source_.callees[immediate()]);
      case Opcode::For: return begin_loop(a, b, c);
      case Opcode::If: begin_branch(a); return nullptr;
      case Opcode::Else: begin_else(); return nullptr;
      case Opcode::End: end_region(); return nullptr;
      default:
        return is_float(given) ? compute_float(opcode, a, b, c)
                               : compute_integer(opcode, a, b, !is_unsigned(given));
    }
  }

  DType dtype_of(int id) const { return source_.instructions[id].type.dtype; }

  Value* compute_float(Opcode opcode, Value* a, Value* b, Value* c) {
    switch (opcode) {
      case Opcode::Negate: return ir_.CreateFNeg(a);
      case Opcode::Abs: return ir_.CreateUnaryIntrinsic(intrinsic::fabs, a);
      case Opcode::Sqrt: return ir_.CreateUnaryIntrinsic(intrinsic::sqrt, a);
      case Opcode::Floor: return ir_.CreateUnaryIntrinsic(intrinsic::floor, a);
      case Opcode::Ceil: return ir_.CreateUnaryIntrinsic(intrinsic::ceil, a);
      case Opcode::Round: return ir_.CreateUnaryIntrinsic(intrinsic::roundeven, a);
      case Opcode::Trunc: return ir_.CreateUnaryIntrinsic(intrinsic::trunc, a);
      case Opcode::Add: return ir_.CreateFAdd(a, b);
      case Opcode::Subtract: return ir_.CreateFSub(a, b);
      case Opcode::Multiply: return ir_.CreateFMul(a, b);
      case Opcode::Divide: return ir_.CreateFDiv(a, b);
      case Opcode::Remainder: return ir_.CreateFRem(a, b);
      case Opcode::Min: return ir_.CreateSelect(ir_.CreateFCmpOLT(a, b), a, b);
      case Opcode::Max: return ir_.CreateSelect(ir_.CreateFCmpOGT(a, b), a, b);
      case Opcode::Equal: return ir_.CreateFCmpOEQ(a, b);
      case Opcode::NotEqual: return ir_.CreateFCmpUNE(a, b);
      case Opcode::Less: return ir_.CreateFCmpOLT(a, b);
      case Opcode::LessEqual: return ir_.CreateFCmpOLE(a, b);
      case Opcode::MultiplyAdd:
        if (!target_.has_fma) return ir_.CreateFAdd(ir_.CreateFMul(a, b), c);
        return ir_.CreateIntrinsic(intrinsic::fma, {a->getType()}, {a, b, c});
      default: fail(ErrorKind::Internal, "{} is not defined for floats", name_of(opcode));
    }
  }

  Value* compute_integer(Opcode opcode, Value* a, Value* b, bool is_signed) {
    switch (opcode) {
      case Opcode::Add: return ir_.CreateAdd(a, b);
      case Opcode::Subtract: return ir_.CreateSub(a, b);
      case Opcode::Multiply: return ir_.CreateMul(a, b);
      case Opcode::Divide: return is_signed ? ir_.CreateSDiv(a, b) : ir_.CreateUDiv(a, b);
      case Opcode::Remainder: return is_signed ? ir_.CreateSRem(a, b) : ir_.CreateURem(a, b);
      case Opcode::Min:
        return ir_.CreateBinaryIntrinsic(is_signed ? intrinsic::smin : intrinsic::umin, a, b);
      case Opcode::Max:
        return ir_.CreateBinaryIntrinsic(is_signed ? intrinsic::smax : intrinsic::umax, a, b);
      case Opcode::And: return ir_.CreateAnd(a, b);
      case Opcode::Or: return ir_.CreateOr(a, b);
      case Opcode::Xor: return ir_.CreateXor(a, b);
      case Opcode::ShiftLeft: return ir_.CreateShl(a, b);
      case Opcode::ShiftRight: return is_signed ? ir_.CreateAShr(a, b) : ir_.CreateLShr(a, b);
      case Opcode::Equal: return ir_.CreateICmpEQ(a, b);
      case Opcode::NotEqual: return ir_.CreateICmpNE(a, b);
      case Opcode::Less: return is_signed ? ir_.CreateICmpSLT(a, b) : ir_.CreateICmpULT(a, b);
      case Opcode::LessEqual: return is_signed ? ir_.CreateICmpSLE(a, b) : ir_.CreateICmpULE(a, b);
      default: fail(ErrorKind::Internal, "{} is not defined for integers", name_of(opcode));
    }
  }

  Value* convert(Value* x, DType from, vector_ir::Type to) {
    llvm::Type* const result = register_type(to);
    llvm::Type* const half = with_lanes(ir_.getHalfTy(), to.lanes);
    if (from == DType::Float16) return ir_.CreateFPExt(ir_.CreateBitCast(x, half), result);
    if (to.dtype == DType::Float16) return ir_.CreateBitCast(ir_.CreateFPTrunc(x, half), result);
    if (!is_float(from)) {
      if (!is_float(to.dtype)) return ir_.CreateIntCast(x, result, !is_unsigned(from));
      return is_unsigned(from) ? ir_.CreateUIToFP(x, result) : ir_.CreateSIToFP(x, result);
    }
    if (is_float(to.dtype)) return ir_.CreateFPCast(x, result);
    // Out of range, LLVM's result is poison, which would spread; freezing makes it a value.
    llvm::Type* const wide = register_type({std::max(to.dtype, DType::Int32), to.lanes});
    return ir_.CreateTrunc(ir_.CreateFreeze(ir_.CreateFPToSI(x, wide)), result);
  }

  Value* as_vector(Value* x) {
    return x->getType()->isVectorTy() ? x : ir_.CreateVectorSplat(1, x);
  }

  // LLVM would search through a whole network of shuffles, such as a transposition's, for a shorter
  // one. That takes longer than all else in a kernel, and finds none. A fence emits no instruction.
  Value* shuffle(Value* a, Value* b, const std::vector<int>& picks) {
    Value* const result = ir_.CreateShuffleVector(as_vector(a), as_vector(b), picks);
    const bool is_in_network = a != b && result->getType() == a->getType() &&
                               a->getType()->isFPOrFPVectorTy() &&
                               llvm::isa<llvm::Instruction>(result);
    return is_in_network ? ir_.CreateArithmeticFence(result, result->getType()) : result;
  }

  static llvm::Align alignment(vector_ir::Type type) { return llvm::Align(byte_size(type.dtype)); }

  Value* from_memory(Value* x, vector_ir::Type type) {
    return type.dtype == DType::Bool ? ir_.CreateIsNotNull(x) : x;
  }

  Value* to_memory(Value* x, vector_ir::Type type) {
    return type.dtype == DType::Bool ? ir_.CreateZExt(x, memory_type(type)) : x;
  }

  Value* addresses(vector_ir::Type type, Value* base, Value* offsets) {
    return ir_.CreateGEP(memory_type({type.dtype}), base, offsets);
  }

  Value* load_address(Value* table, std::int64_t position) {
    llvm::LoadInst* const address =
        ir_.CreateLoad(ir_.getPtrTy(), ir_.CreateConstGEP1_64(ir_.getPtrTy(), table, position));
    address->setMetadata(llvm::LLVMContext::MD_invariant_load,
                         llvm::MDNode::get(ir_.getContext(), {}));
    return address;
  }

  Value* load(vector_ir::Type type, Value* address, Value* mask) {
    llvm::Type* const whole = memory_type(type);
    const auto count = mask == nullptr ? type.lanes : constant_prefix(mask, type.lanes);
    if (count == type.lanes) return ir_.CreateAlignedLoad(whole, address, alignment(type));
    llvm::Constant* const zero = llvm::Constant::getNullValue(whole);
    if (count == 0) return zero;
    const bool has_masked_loads =
        target_.vector_bytes > 32 || (target_.vector_bytes == 32 && byte_size(type.dtype) >= 4);
    if (!count || has_masked_loads) {
      return ir_.CreateMaskedLoad(whole, address, alignment(type), mask, zero);
    }
    Value* const part = as_vector(load({type.dtype, *count}, address, nullptr));
    std::vector<int> picks(type.lanes, *count);
    std::iota(picks.begin(), picks.begin() + *count, 0);
    return ir_.CreateShuffleVector(part, llvm::Constant::getNullValue(part->getType()), picks);
  }

  // Before AVX-512 a masked store is slow or missing, so a known tail is stored in plain pieces.
  Value* store(vector_ir::Type type, Value* address, Value* value, Value* mask) {
    const auto count = mask == nullptr ? type.lanes : constant_prefix(mask, type.lanes);
    if (count == type.lanes) return ir_.CreateAlignedStore(value, address, alignment(type));
    if (count == 0) return nullptr;
    if (!count || target_.vector_bytes > 32) {
      return ir_.CreateMaskedStore(value, address, alignment(type), mask);
    }
    std::vector<int> picks(*count);
    std::iota(picks.begin(), picks.end(), 0);
    return ir_.CreateAlignedStore(ir_.CreateShuffleVector(value, picks), address, alignment(type));
  }

  Value* prefetch(Value* address, std::int64_t level) {
    Value* const for_writing = ir_.getInt32(level == 0 ? 1 : 0);
    Value* const locality = ir_.getInt32(4 - std::max<std::int64_t>(level, 1));
    Value* const as_data = ir_.getInt32(1);
    return ir_.CreateIntrinsic(intrinsic::prefetch, {ir_.getPtrTy()},
                               {address, for_writing, locality, as_data});
  }

  Value* call(const Instruction& instruction, const std::string& callee) {
    std::vector<Value*> arguments;
    for (const int id : instruction.operands) {
      if (id >= 0) arguments.push_back(values_[id]);
    }
    if (callee.starts_with(vector_ir::Builder::kAssemblyPrefix)) {
      const vector_ir::Type result = instruction.type;
      return write_assembly(ir_, callee.substr(vector_ir::Builder::kAssemblyPrefix.size()),
                            element_type(result.dtype), result.lanes, arguments,
                            has_effects(instruction.opcode));
    }
    if (callee.starts_with(vector_ir::kTilePrefix)) {
      const std::string name = callee.substr(vector_ir::kTilePrefix.size());
      if (name == "ldtilecfg") arguments.push_back(tile_configuration());
      if (!target_.emulates("amx-bf16") && !target_.emulates("amx-int8")) {
        return operate_on_tiles("llvm.x86." + name, arguments);
      }
    }
    // A kernel that hands on its table of buffers calls another kernel, for the same tasks.
    if (!source_.is_subroutine && arguments.size() == 4 && arguments[0]->getType()->isPointerTy() &&
        arguments[0] == function_->getArg(0)) {
      arguments.insert(arguments.begin() + 2, {function_->getArg(2), function_->getArg(3)});
    }
    std::vector<llvm::Type*> types(arguments.size());
    std::ranges::transform(arguments, types.begin(), &Value::getType);
    llvm::FunctionType* const type =
        llvm::FunctionType::get(register_type(instruction.type), types, false);
    return ir_.CreateCall(module_.getOrInsertFunction(callee, type), arguments);
  }

  static intrinsic::ID find_intrinsic(const std::string& name) {
    const intrinsic::ID id = llvm::Function::lookupIntrinsicID(name);
    if (id == intrinsic::not_intrinsic) fail(ErrorKind::Internal, "LLVM has no {}", name);
    return id;
  }

  Value* tile_configuration() {
    using Bytes = std::array<std::uint8_t, sizeof vector_ir::kFullTiles>;
    const auto bytes = std::bit_cast<Bytes>(vector_ir::kFullTiles);
    return constant_data("firesteel.tiles", llvm::ConstantDataArray::get(ir_.getContext(), bytes));
  }

  // These intrinsics name their registers, so LLVM neither allocates nor configures any.
  Value* operate_on_tiles(const std::string& name, std::vector<Value*> arguments) {
    llvm::Function* const declared = intrinsic::getDeclaration(&module_, find_intrinsic(name));
    for (unsigned i = 0; i < arguments.size(); ++i) {
      arguments[i] = ir_.CreateTrunc(arguments[i], declared->getArg(i)->getType());
    }
    return ir_.CreateCall(declared, arguments);
  }

  Value* call_intrinsic(const Instruction& instruction, const std::string& name) {
    if (name.starts_with(vector_ir::Builder::kAssemblyPrefix)) return call(instruction, name);
    const intrinsic::ID id = find_intrinsic(name);
    // An intrinsic may declare other lanes than its instruction works on, such as words for bytes.
    const llvm::FunctionType* const declared =
        intrinsic::isOverloaded(id) ? nullptr : intrinsic::getType(ir_.getContext(), id);
    std::vector<Value*> arguments;
    for (unsigned i = 0; Value* const given = operand(instruction, static_cast<int>(i)); ++i) {
      const vector_ir::Type type = source_.instructions[instruction.operands.at(i)].type;
      llvm::Type* const own = type.dtype == DType::BFloat16
                                  ? with_lanes(ir_.getBFloatTy(), type.lanes)
                                  : given->getType();
      arguments.push_back(
          ir_.CreateBitCast(given, declared != nullptr ? declared->getParamType(i) : own));
    }
    return ir_.CreateIntrinsic(register_type(instruction.type), id, arguments);
  }

  // Loops are written with their test at the bottom, behind a guard, as the later passes want.
  Value* begin_loop(Value* begin, Value* end, Value* step) {
    llvm::BasicBlock* const after = llvm::BasicBlock::Create(ir_.getContext());
    Value* const runs = ir_.CreateICmpSLT(begin, end);
    if (runs != ir_.getTrue()) {
      llvm::BasicBlock* const guarded = new_block();
      ir_.CreateCondBr(runs, guarded, after);
      ir_.SetInsertPoint(guarded);
    }
    llvm::BasicBlock* const before = ir_.GetInsertBlock();
    llvm::BasicBlock* const body = new_block();
    ir_.CreateBr(body);
    ir_.SetInsertPoint(body);
    llvm::PHINode* const counter = ir_.CreatePHI(begin->getType(), 2);
    counter->addIncoming(begin, before);
    regions_.push_back({.after = after, .counter = counter, .end = end, .step = step});
    return counter;
  }

  void begin_branch(Value* condition) {
    llvm::BasicBlock* const after = llvm::BasicBlock::Create(ir_.getContext());
    llvm::BasicBlock* const then = new_block();
    regions_.push_back({.after = after, .branch = ir_.CreateCondBr(condition, then, after)});
    ir_.SetInsertPoint(then);
  }

  void begin_else() {
    ir_.CreateBr(regions_.back().after);
    ir_.SetInsertPoint(new_block());
    regions_.back().branch->setSuccessor(1, ir_.GetInsertBlock());
  }

  void end_region() {
    const Region region = regions_.back();
    regions_.pop_back();
    if (region.counter != nullptr) {
      Value* const next = ir_.CreateNSWAdd(region.counter, region.step);
      region.counter->addIncoming(next, ir_.GetInsertBlock());
      ir_.CreateCondBr(ir_.CreateICmpSLT(next, region.end), region.counter->getParent(),
                       region.after);
    } else {
      ir_.CreateBr(region.after);
    }
    region.after->insertInto(function_);
    ir_.SetInsertPoint(region.after);
  }

  const vector_ir::Function& source_;
  const Target& target_;
  llvm::Module& module_;
  llvm::IRBuilder<> ir_;
  llvm::Function* function_ = nullptr;
  std::vector<Value*> values_;
  std::vector<Region> regions_;
};

}  // namespace

llvm::Function& translate(const vector_ir::Function& function, const Target& target,
                          llvm::Module& module) {
  return Translator(function, target, module).run();
}

void translate_into(const vector_ir::Function& function, const Target& target,
                    llvm::Function& declared) {
  Translator(function, target, *declared.getParent()).run(&declared);
}

}  // namespace firesteel::codegen
