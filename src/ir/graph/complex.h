// Complex values. Each is only a handle on real ones: the builders of ops.h write arithmetic out in
// parts at once, so no pass, back end or gradient rule meets a complex node that is needed.
//
//   real_part(make_complex(a, b) * make_complex(c, d))   is the node   a * c - b * d
//
// A handle is a Complex node or a Bitcast of pairs, perhaps behind views, Detach and Not, which
// conjugates. In memory, as an input, an output or an operand of a routine or a call out, a complex
// tensor is its pairs: a real tensor with one more axis, of size 2. The gradient of those is what
// PyTorch calls the gradient of the complex tensor.
#pragma once

#include <span>

#include "ir/graph/ops.h"

namespace firesteel {

// A real type stays as it is.
Type pairs_type(Type type);
Shape pairs_strides(Shape strides);
// Likewise a real value.
Value as_pairs(Value x);
Value from_pairs(Value pairs);

// Likewise.
Value conjugate(Value x);

// Whether `add_node` must hand this node to `write_out`.
bool computes_with_complex(Primitive primitive, std::span<const Value> operands, const Type& type);
// Throws Error(Unsupported) for a primitive that has no formula in parts.
Value write_out(Graph& graph, Primitive primitive, std::span<const Value> operands,
                const Type& type, const Attributes& attributes);

}  // namespace firesteel
