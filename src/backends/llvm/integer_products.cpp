#include "backends/llvm/integer_products.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>
#include <vector>

namespace firesteel::codegen {
namespace {

using llvm::Value;
namespace intrinsic = llvm::Intrinsic;

struct X86Instruction {
  bool adds;
  unsigned factor_bits;  // Of bytes, the first is unsigned.
  unsigned vector_bits;
  const char* feature;
  intrinsic::ID id;
};

constexpr std::array<X86Instruction, 10> kX86Instructions = {{
    {false, 16, 128, nullptr, intrinsic::x86_sse2_pmadd_wd},
    {false, 8, 128, "ssse3", intrinsic::x86_ssse3_pmadd_ub_sw_128},
    {false, 16, 256, "avx2", intrinsic::x86_avx2_pmadd_wd},
    {false, 8, 256, "avx2", intrinsic::x86_avx2_pmadd_ub_sw},
    {false, 16, 512, "avx512bw", intrinsic::x86_avx512_pmaddw_d_512},
    {false, 8, 512, "avx512bw", intrinsic::x86_avx512_pmaddubs_w_512},
    {true, 16, 256, "avxvnni", intrinsic::x86_avx512_vpdpwssd_256},
    {true, 8, 256, "avxvnni", intrinsic::x86_avx512_vpdpbusd_256},
    {true, 16, 512, "avx512vnni", intrinsic::x86_avx512_vpdpwssd_512},
    {true, 8, 512, "avx512vnni", intrinsic::x86_avx512_vpdpbusd_512},
}};

unsigned bits_of(const Value* vector) { return vector->getType()->getPrimitiveSizeInBits(); }
unsigned lane_bits_of(const Value* vector) { return vector->getType()->getScalarSizeInBits(); }

// Null if there is no such instruction.
Value* x86_instruction(llvm::IRBuilderBase& ir, const Target& target, Value* sums,
                       const Factors& factors) {
  const unsigned factor_bits = lane_bits_of(factors.b);
  if (!target.triple.starts_with("x86") || factors.a_is_signed != (factor_bits == 16)) {
    return nullptr;
  }
  for (const X86Instruction& known : kX86Instructions) {
    if (known.adds != (sums != nullptr) || known.factor_bits != factor_bits ||
        known.vector_bits != bits_of(factors.b) ||
        (known.feature != nullptr && !target.has_feature(known.feature))) {
      continue;
    }
    std::vector<Value*> arguments = {factors.a, factors.b};
    if (known.adds) arguments.insert(arguments.begin(), sums);
    // Releases of LLVM differ in the lanes that they declare.
    const llvm::FunctionType* const type = intrinsic::getType(ir.getContext(), known.id);
    for (unsigned i = 0; i < arguments.size(); ++i) {
      arguments[i] = ir.CreateBitCast(arguments[i], type->getParamType(i));
    }
    return ir.CreateIntrinsic(known.id, {}, arguments);
  }
  return nullptr;
}

// Adds the products that lie under each lane of `wide_bits` to `total`, if there is one.
Value* multiply_parts(llvm::IRBuilderBase& ir, const Factors& factors, unsigned wide_bits,
                      Value* total) {
  const unsigned bits = lane_bits_of(factors.b);
  llvm::Type* const wide =
      llvm::FixedVectorType::get(ir.getIntNTy(wide_bits), bits_of(factors.b) / wide_bits);
  for (unsigned shift = 0; shift < wide_bits; shift += bits) {
    const auto part = [&](Value* narrow, bool is_signed) {
      Value* const on_top = ir.CreateShl(ir.CreateBitCast(narrow, wide), shift);
      return is_signed ? ir.CreateAShr(on_top, wide_bits - bits)
                       : ir.CreateLShr(on_top, wide_bits - bits);
    };
    Value* const a = part(factors.a, factors.a_is_signed);
    Value* const product = ir.CreateMul(a, part(factors.b, true));
    total = total == nullptr ? product : ir.CreateAdd(total, product);
  }
  return total;
}

bool is_all_ones(Value* vector) {
  const auto* known = llvm::dyn_cast<llvm::Constant>(vector);
  return known != nullptr && known->isOneValue();
}

}  // namespace

Value* multiply_pairs(llvm::IRBuilderBase& ir, const Target& target, const Factors& factors) {
  Value* const native = x86_instruction(ir, target, nullptr, factors);
  if (native != nullptr) return native;
  return multiply_parts(ir, factors, 2 * lane_bits_of(factors.b), nullptr);
}

Value* add_dots(llvm::IRBuilderBase& ir, const Target& target, Value* sums,
                const Factors& factors) {
  if (Value* const native = x86_instruction(ir, target, sums, factors)) return native;
  if (Value* const pairs =
          lane_bits_of(factors.b) == 16 ? x86_instruction(ir, target, nullptr, factors) : nullptr) {
    return ir.CreateAdd(sums, pairs);
  }
  if (target.triple.starts_with("aarch64") && bits_of(sums) == 128 && factors.a_is_signed) {
    const std::array types = {sums->getType(), factors.a->getType()};
    if (lane_bits_of(factors.b) == 8 && target.has_feature("dotprod")) {
      return ir.CreateIntrinsic(intrinsic::aarch64_neon_sdot, types, {sums, factors.a, factors.b});
    }
    if (lane_bits_of(factors.b) == 16 && is_all_ones(factors.b)) {
      return ir.CreateAdd(sums,
                          ir.CreateIntrinsic(intrinsic::aarch64_neon_saddlp, types, {factors.a}));
    }
  }
  return multiply_parts(ir, factors, 32, sums);
}

}  // namespace firesteel::codegen
