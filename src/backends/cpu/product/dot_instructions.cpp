#include "backends/cpu/product/dot_instructions.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <string>

#include "support/text.h"

namespace firesteel::cpu {
namespace {

using vector_ir::Register;
using enum DotInstruction::Form;
using enum DType;

// clang-format off
constexpr DotInstruction kInstructions[] = {
  // name          feature       bytes left    right     form          cost
  {"multiply_add", "",           0,  Float32,  Float32,  MultiplyAdd,  1},
  {"plain_int16",  "",           0,  Int16,    Int16,    Multiplies,   5},
  {"plain_int8",   "",           0,  Int8,     Int8,     Multiplies,   12},

  {"pmaddwd",      "sse2",       16, Int16,    Int16,    Multiplies,   1.5, "llvm.x86.sse2.pmadd.wd"},
  {"pmullw",       "sse2",       16, UInt8,    Int8,     ThroughInt16, 4, "", "llvm.x86.sse2.pmadd.wd"},
  {"vpmaddwd",     "avx2",       32, Int16,    Int16,    Multiplies,   1.5, "llvm.x86.avx2.pmadd.wd"},
  {"vpmaddubsw",   "avx2",       32, UInt8,    Int8,     ThroughInt16, 1.75, "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"},
  {"vpmaddwd",     "avx512bw",   64, Int16,    Int16,    Multiplies,   1.5, "llvm.x86.avx512.pmaddw.d.512"},
  {"vpmaddubsw",   "avx512bw",   64, UInt8,    Int8,     ThroughInt16, 1.75, "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"},
  {"vpdpwssd",     "avxvnni",    32, Int16,    Int16,    Accumulates,  1, "llvm.x86.avx512.vpdpwssd.256"},
  {"vpdpbusd",     "avxvnni",    32, UInt8,    Int8,     Accumulates,  1, "llvm.x86.avx512.vpdpbusd.256"},
  {"vpdpwssd",     "avx512vnni", 64, Int16,    Int16,    Accumulates,  1, "llvm.x86.avx512.vpdpwssd.512"},
  {"vpdpbusd",     "avx512vnni", 64, UInt8,    Int8,     Accumulates,  1, "llvm.x86.avx512.vpdpbusd.512"},
  // Twice float32's rate on Zen 5, and half of it on Sapphire Rapids.
  {"vdpbf16ps",    "avx512bf16", 64, BFloat16, BFloat16, Accumulates,  1, "llvm.x86.avx512bf16.dpbf16ps.512", "", 4},
  // Measured with both operands in the second-level cache, at two thirds of the peak.
  {"tdpbf16ps",    "amx-bf16",   64, BFloat16, BFloat16, MatrixUnit,   0.2, "", "", {}, "vdpbf16ps"},
  {"tdpbusd",      "amx-int8",   64, UInt8,    Int8,     MatrixUnit,   0.2, "", "", {}, "vpdpbusd"},

  {"sadalp",       "neon",       16, Int8,     Int8,     ThroughInt16, 4, "", "llvm.aarch64.neon.saddlp"},
  {"sdot",         "dotprod",    16, Int8,     Int8,     Accumulates,  1, "llvm.aarch64.neon.sdot"},
  {"bfdot",        "bf16",       16, BFloat16, BFloat16, Accumulates,  1, "llvm.aarch64.neon.bfdot"},
  // Each does the work of two dot products, but its operands must be shuffled.
  {"smmla",        "i8mm",       16, Int8,     Int8,     TwoByTwo,     0.75, "llvm.aarch64.neon.smmla", "", {}, "sdot"},
  {"bfmmla",       "bf16",       16, BFloat16, BFloat16, TwoByTwo,     0.75, "llvm.aarch64.neon.bfmmla", "", {}, "bfdot"},
};
// clang-format on

// With no more than this, four bytes of up to 255 times their weights fit an int16.
constexpr int kLimitOfInt16 = 128;

const DotInstruction* find_available(std::string_view name, const Target& target);

bool is_available(const DotInstruction& dot, const Target& target) {
  return (dot.vector_bytes == 0 || dot.vector_bytes == target.vector_bytes) &&
         (dot.feature.empty() || target.has_feature(dot.feature) || target.emulates(dot.feature)) &&
         (dot.for_few_rows.empty() || find_available(dot.for_few_rows, target) != nullptr);
}

const DotInstruction* find_available(std::string_view name, const Target& target) {
  const auto* const found = std::ranges::find_if(kInstructions, [&](const DotInstruction& dot) {
    return dot.name == name && is_available(dot, target);
  });
  return found != std::end(kInstructions) ? found : nullptr;
}

bool holds(const DotInstruction& dot, Factors factors) {
  switch (factors) {
    case Factors::BFloat16: return dot.right == BFloat16;
    case Factors::Int16: return dot.right == Int16;
    case Factors::AnyBytes: return is_integer(dot.right) && dot.form != ThroughInt16;
    case Factors::ChosenBytes: return dot.right == Int8;
    case Factors::Nibbles: return dot.right == Int8 && dot.for_few_rows.empty();
  }
  return false;
}

double cost_of_a_number(const DotInstruction& dot, const Target& target) {
  return (target.is_intel ? dot.cost_on_intel.value_or(dot.cost) : dot.cost) / dot.length();
}

// Number `position` of those of `dtype` that fill each lane.
Register number_in(Register words, int position, DType dtype) {
  const int lane_bits = 8 * byte_size(words.dtype());
  const int bits = 8 * byte_size(dtype);
  if (dtype == BFloat16) return bitcast(position == 0 ? words << 16 : words & -(1 << 16), Float32);
  if (dtype == UInt8) return (words >> (position * bits)) & 0xff;
  return (words << (lane_bits - ((position + 1) * bits))) >> (lane_bits - bits);
}

// The meaning of every instruction: the products that lie in each lane, added to `sums` if given.
Register in_plain_arithmetic(const DotInstruction& dot, Register left, Register right,
                             Register sums = {}) {
  for (int i = 0; i < byte_size(right.dtype()) / byte_size(dot.right); ++i) {
    const Register a = number_in(left, i, dot.left);
    const Register b = number_in(right, i, dot.right);
    sums = sums ? multiply_add(a, b, sums) : a * b;
  }
  return sums;
}

class DotWriter {
 public:
  DotWriter(const DotInstruction& dot, const Target& target, bool takes_nibbles)
      : dot_(dot),
        is_real_(target.has_feature(dot.feature)),
        swaps_(takes_nibbles && dot.left == UInt8) {}

  Register add(Register sums, Register left, Register right) const {
    if (dot_.form == MultiplyAdd) return multiply_add(left, right, sums);
    left = splat(left, right.lanes());
    if (swaps_) std::swap(left, right);
    if (!can_call(dot_.intrinsic)) return in_plain_arithmetic(dot_, left, right, sums);
    const Register a = relane(left, dot_.left);
    const Register b = relane(right, dot_.right);
    return dot_.form == Accumulates ? call(dot_.intrinsic, sums.type(), {sums, a, b})
                                    : sums + call(dot_.intrinsic, sums.type(), {a, b});
  }

  Register sums_of_pairs(Register left, Register right) const {
    left = splat(left, right.lanes());
    if (swaps_) std::swap(left, right);
    if (!can_call(dot_.intrinsic)) {
      return in_plain_arithmetic(dot_, relane(left, Int16), relane(right, Int16));
    }
    return call(dot_.intrinsic, {Int16, 2 * right.lanes()},
                {relane(left, dot_.left), relane(right, dot_.right)});
  }

  Register widen(Register pairs) const {
    const Register words = relane(pairs, Int32);
    if (!can_call(dot_.widening)) return number_in(words, 0, Int16) + number_in(words, 1, Int16);
    // x86 has no such addition, so it multiplies by ones.
    if (!dot_.widening.starts_with("llvm.x86")) return call(dot_.widening, words.type(), {pairs});
    const Register ones = pairs.builder->constant(pairs.type(), std::int64_t{1});
    return call(dot_.widening, words.type(), {pairs, ones});
  }

 private:
  bool can_call(std::string_view intrinsic) const { return is_real_ && !intrinsic.empty(); }

  static Register call(std::string_view intrinsic, vector_ir::Type result,
                       std::initializer_list<Register> operands) {
    return operands.begin()->builder->intrinsic(intrinsic, result, operands);
  }

  const DotInstruction& dot_;
  bool is_real_;
  bool swaps_;  // So that the unsigned numbers are where the instruction takes them.
};

}  // namespace

std::span<const DotInstruction> dot_instructions() { return kInstructions; }

const DotInstruction& multiply_add_instruction() { return kInstructions[0]; }

std::optional<Dot> choose_dot(Factors factors, const Target& target) {
  const DotInstruction* best = nullptr;
  for (const DotInstruction& dot : kInstructions) {
    if (is_available(dot, target) && holds(dot, factors) &&
        (best == nullptr || cost_of_a_number(dot, target) < cost_of_a_number(*best, target))) {
      best = &dot;
    }
  }
  // Widened floats are as exact, and widened integers are not.
  if (best == nullptr || (is_float(best->right) && cost_of_a_number(*best, target) >= 1)) {
    return std::nullopt;
  }
  return Dot{.name = best->name,
             .left = best->left,
             .right = best->right,
             .length = best->length(),
             .cost = cost_of_a_number(*best, target),
             .limit = best->form == ThroughInt16 ? kLimitOfInt16 : 0};
}

const DotInstruction& find_dot(std::string_view name, const Target& target) {
  if (name.empty()) return multiply_add_instruction();
  const DotInstruction* const found = find_available(name, target);
  if (found == nullptr) fail(ErrorKind::Internal, "this target has no {}", name);
  return *found;
}

const DotInstruction& row_by_row(const DotInstruction& dot, const Target& target) {
  return dot.for_few_rows.empty() ? dot : find_dot(dot.for_few_rows, target);
}

// The feature is left unsaid, and not denied: other code may need it, and the CPU's name implies
// it.
std::optional<Target> without_dot(std::string_view name, Target target) {
  const std::string_view feature = find_dot(name, target).feature;
  if (feature.empty()) return std::nullopt;
  for (std::string* const list : {&target.features, &target.emulated_features}) {
    std::istringstream items(*list);
    list->clear();
    for (std::string item; std::getline(items, item, ',');) {
      if (item != text("+{}", feature)) *list += (list->empty() ? "" : ",") + item;
    }
  }
  return target;
}

int registers_for_operands(const DotInstruction& dot, int vectors, const Target& target) {
  const bool is_fused =
      dot.form == MultiplyAdd ? target.has_fma : dot.form == Accumulates || dot.form == TwoByTwo;
  // A row of the right operand for each step, one broadcast, and a product if it is added apart.
  const int operands = (dot.steps() * vectors) + (is_fused ? 1 : 2);
  return dot.form == ThroughInt16 ? operands + vectors : operands;
}

void add_dots(const DotInstruction& dot, const Target& target, const LeftWord& left,
              RightWords right, std::span<const vector_ir::Variable> sums, bool takes_nibbles) {
  const DotWriter writer(dot, target, takes_nibbles);
  const std::size_t count = right[0].size();
  const Register first = left(0);
  if (dot.form != ThroughInt16) {
    for (std::size_t i = 0; i < count; ++i) {
      sums[i].set(writer.add(sums[i].get(), first, right[0][i]));
    }
    return;
  }
  std::vector<Register> pairs(count);
  for (std::size_t i = 0; i < count; ++i) pairs[i] = writer.sums_of_pairs(first, right[0][i]);
  const Register second = left(1);
  for (std::size_t i = 0; i < count; ++i) {
    pairs[i] = pairs[i] + writer.sums_of_pairs(second, right[1][i]);
  }
  for (std::size_t i = 0; i < count; ++i) sums[i].set(sums[i].get() + writer.widen(pairs[i]));
}

Register add_two_by_two(const DotInstruction& dot, const Target& target, Register sums,
                        Register left, Register right) {
  vector_ir::Builder& builder = *sums.builder;
  if (target.has_feature(dot.feature)) {
    return builder.intrinsic(dot.intrinsic, sums.type(),
                             std::array{sums, relane(left, dot.left), relane(right, dot.right)});
  }
  for (const int step : {0, 1}) {
    sums =
        in_plain_arithmetic(dot, builder.shuffle(left, left, {step, step, 2 + step, 2 + step}),
                            builder.shuffle(right, right, {step, 2 + step, step, 2 + step}), sums);
  }
  return sums;
}

}  // namespace firesteel::cpu
