// The instructions of PTX that touch memory or other threads. LLVM selects only the arithmetic.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "backends/vector_ir/builder.h"

namespace firesteel::cuda {

using vector_ir::Register;

// A thread's values of a few neighbouring elements, its lanes. One value may stand for all of them.
using Pack = std::vector<Register>;
inline Register lane_of(const Pack& pack, int lane) { return pack[pack.size() == 1 ? 0 : lane]; }

// A guard that is missing always holds.
inline Register both(Register a, Register b) {
  if (!a || !b) return a ? a : b;
  return a & b;
}

struct Address {
  Register base;  // An int64 in global memory, and an int32 in shared memory.
  std::int64_t displacement = 0;
  int alignment = 1;  // Of their sum.

  Address operator+(std::int64_t bytes) const;
};

namespace ptx {

// An instruction with one result and no effects, such as "mul.hi.u64".
Register apply(std::string_view name, DType result, const Pack& operands);
// Such as "%tid.x", or the address of a variable in shared memory.
Register special(vector_ir::Builder& builder, std::string_view name);

// Accesses are as wide as the alignment allows. Unless the guard holds they touch nothing, and a
// load gives zeros.
Pack load(const Address& address, DType dtype, int count, Register guard = {});
void store(const Address& address, const Pack& values, Register guard = {});
// Atomically. `operation` is "add" or "max".
void reduce_into(const Address& address, std::string_view operation, Register value,
                 Register guard);

// From global to shared memory, in the background: 4, 8 or 16 bytes, or zeros unless `guard` holds.
void start_copy(const Address& to, const Address& from, int bytes, Register guard);
void end_group_of_copies(vector_ir::Builder& builder);
// Until at most this many of the thread's latest groups are under way.
void wait_for_copies(vector_ir::Builder& builder, int groups);

// All threads of the block must reach it.
void barrier(vector_ir::Builder& builder);

// All threads of the warp must reach the rest.

// `x` of the thread whose number in the warp differs in these bits, or is this int32.
Register exchange(Register x, int bits);
Register read_from_thread(Register x, Register thread);

// Four matrices of 8 x 8 halves. Thread 8 i + r gives the address of row r of matrix i. Thread
// 4 g + t gets a word of each, with columns 2 t and 2 t + 1 of row g, or else of the transpose.
Pack load_matrices(const Address& row, bool is_transposed);
// c + a b for 16 x 16 halves a, 16 x 8 halves b and 16 x 8 floats c. Thread 4 g + t holds
//   a: words of (g, 2 t), (g + 8, 2 t), (g, 2 t + 8) and (g + 8, 2 t + 8), and their right
//   neighbours b: words of (2 t, g) and (2 t + 8, g), and the elements below them c: (g, 2 t), (g,
//   2 t + 1), (g + 8, 2 t) and (g + 8, 2 t + 1)
Pack multiply_matrices(DType half, const Pack& a, const Pack& b, const Pack& c);

// Two floats, rounded into the halves of a word.
Register round_pair(DType half, Register low, Register high);
// The elements of less than four bytes that a word holds.
Pack split_word(Register word, DType dtype, int count);

}  // namespace ptx
}  // namespace firesteel::cuda
