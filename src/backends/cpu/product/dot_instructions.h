// The instructions that products are made of. One multiplies a few neighbours along the summed axis
// in each lane, and adds them to that lane's sum:
//
//   sums[lane] += left[0] * right[lane][0] + ... + left[length - 1] * right[lane][length - 1]
//
// The neighbours of an operand fill one word of 32 bits, the first in its lowest bits.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "backends/target/target.h"
#include "backends/vector_ir/builder.h"
#include "ir/graph/dot.h"

namespace firesteel::cpu {

struct DotInstruction {
  enum class Form : std::uint8_t {
    MultiplyAdd,  // Of any one dtype, with a length of 1.
    Accumulates,  // sums = intrinsic(sums, left, right)
    Multiplies,   // sums += intrinsic(left, right)
    // intrinsic(left, right) gives sums of pairs in 16 bits. Those of two steps are added up, and
    // only then widened, which is why the weights are limited.
    ThroughInt16,
    // sums = intrinsic(sums, left, right), each a matrix of 2 x 2 words: of rows by columns, rows
    // by steps, and columns by steps.
    TwoByTwo,
    MatrixUnit,  // See matrix_tile.h.
  };

  std::string_view name;
  std::string_view feature;  // Empty if every target has it.
  int vector_bytes;          // 0 for any.
  DType left;
  DType right;
  Form form;
  // The time of one step for one register of sums, in multiply-adds of float32.
  double cost;
  std::string_view intrinsic;  // LLVM's name for it. Without one, it is plain arithmetic.
  std::string_view widening;   // For ThroughInt16: adds neighbouring int16 into an int32.
  std::optional<double> cost_on_intel;
  // For the last two forms: the instruction that takes the same operands a row at a time.
  std::string_view for_few_rows;

  int length() const { return form == Form::MultiplyAdd ? 1 : 4 / byte_size(right); }
  // How many steps it takes together.
  int steps() const { return form == Form::ThroughInt16 ? 2 : 1; }
};

std::span<const DotInstruction> dot_instructions();
const DotInstruction& multiply_add_instruction();

// The target's quickest instruction for these numbers, if any is quicker than float32's.
std::optional<Dot> choose_dot(Factors factors, const Target& target);
// The one that `choose_dot` gave this name.
const DotInstruction& find_dot(std::string_view name, const Target& target);
// Its `for_few_rows`, or else itself. That is the one for `add_dots`.
const DotInstruction& row_by_row(const DotInstruction& dot, const Target& target);
// The same machine, for which this instruction is never chosen. None if it is plain arithmetic.
std::optional<Target> without_dot(std::string_view name, Target target);

// How many registers a tile needs beside its sums, if it is `vectors` wide.
int registers_for_operands(const DotInstruction& dot, int vectors, const Target& target);

// The words of one row of the left operand, or of some registers of the right, for each of the
// instruction's steps.
using LeftWord = std::function<vector_ir::Register(int step)>;
using RightWords = std::span<const std::vector<vector_ir::Register>>;

// Adds the products with the right operand's register i to sums[i]. On a target that only emulates
// the instruction, this writes its meaning in plain arithmetic. If it `takes_nibbles`, the left
// bytes are signed and the right ones below 16.
void add_dots(const DotInstruction& dot, const Target& target, const LeftWord& left,
              RightWords right, std::span<const vector_ir::Variable> sums,
              bool takes_nibbles = false);

// One instruction of the form TwoByTwo, or its meaning.
vector_ir::Register add_two_by_two(const DotInstruction& dot, const Target& target,
                                   vector_ir::Register sums, vector_ir::Register left,
                                   vector_ir::Register right);

}  // namespace firesteel::cpu
