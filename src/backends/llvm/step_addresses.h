// Strength reduction for innermost loops. LLVM's own pass searches so widely that it takes as long
// as all the others together; the addresses in a kernel need only this:
//
//   for i: p[16 * i + n + 8]   ->   q = p + n;  for i, j += 16: q[j + 8]
#pragma once

namespace llvm {
class Pass;
}

namespace firesteel::codegen {

// It expects loops as `translate` writes them, with what is invariant already moved out.
llvm::Pass* create_step_addresses_pass();

}  // namespace firesteel::codegen
