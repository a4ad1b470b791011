// What the files of this folder share: appending instructions, and avoiding it where the result is
// known.
#pragma once

#include "backends/vector_ir/builder.h"

namespace firesteel::vector_ir {

// Appends the instruction as it is. The first operand must be there; later ones may be missing.
Register emit(Opcode opcode, Type type, std::initializer_list<Register> operands,
              std::int64_t immediate = 0);

// `operand` as a register of `type`: a number becomes a constant and one lane is splatted. Anything
// else that does not fit is a bug in the caller, reported under the name of `user`.
Register conform(Builder& builder, const Operand& operand, Type type, Opcode user);

std::optional<std::int64_t> known_integer(Register x);
// a - b, if both are the same register plus a constant.
std::optional<std::int64_t> known_difference(Register a, Register b);

// An integer as `rest + constant`. `rest` is missing if the whole is constant.
struct SplitSum {
  Register rest;
  std::int64_t constant;
};
SplitSum split_constant(Register x);

// A simpler form of a binary instruction on integers or bools of one type, or no register.
Register fold_integers(Opcode opcode, Register a, Register b);

}  // namespace firesteel::vector_ir
