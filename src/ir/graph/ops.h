// Builds nodes, and defines what each primitive means.
//
// Nothing here promotes dtypes, accepts a negative axis or computes on 16-bit floats: those are
// PyTorch's rules and live in frontends/aten. Elementwise operands do broadcast as in NumPy (a size
// stretches only if it is the constant 1), and a plain number takes the other operand's dtype.
#pragma once

#include <array>
#include <concepts>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph/graph.h"

namespace firesteel {

// A node of a graph that is being built. Accessors return copies, as adding nodes moves them.
struct Value {
  Graph* graph = nullptr;
  NodeId id = -1;

  const Node& node() const { return graph->nodes[id]; }
  DType dtype() const { return node().type.dtype; }
  Shape shape() const { return node().type.shape; }
  Size size(int axis) const { return node().type.shape[axis]; }
  int rank() const { return node().type.rank(); }
  bool operator==(const Value&) const = default;
};

// A value or a plain number.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value value) : value_(value) {}
  Operand(Number number) : number_(number) {}
  Operand(double number) : number_(number) {}
  template <std::integral Integer>
  Operand(Integer number) : number_(static_cast<std::int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  bool is_value() const { return value_.graph != nullptr; }
  Value value() const { return value_; }
  Number number() const { return number_; }

 private:
  Value value_;
  Number number_;
};

Value add_node(Graph& graph, Primitive primitive, std::span<const Value> operands, Type type,
               Attributes attributes = {});
// Adds a node with several results, and a Result node for each.
std::vector<Value> add_node_with_results(Graph& graph, Primitive primitive,
                                         std::span<const Value> operands, std::vector<Type> results,
                                         Attributes attributes);

// Sources.

// Contiguous if no strides are given.
Value input(Graph& graph, Type type, std::optional<Shape> strides = {}, bool frozen = false);
// Every element is `number`, converted to the dtype.
Value constant(Graph& graph, Type type, Number number);
// `data` is contiguous.
Value literal(Graph& graph, Type type, Bytes data);
// The int64 values 0, 1, ..., length - 1.
Value iota(Graph& graph, const Size& length);
// An int64 tensor of `shape` that holds each element's own index along `axis`.
Value coordinates(Graph& graph, const Shape& shape, int axis);
// `size` as an int64 without axes.
Value size_value(Graph& graph, const Size& size);
// Makes `value` the next output. Contiguous if no strides are given.
void output(Value value, std::optional<Shape> strides = {});

// Elementwise primitives. Integers wrap. Each operation rounds once: only multiply_add may fuse.

// At least one operand must be a value.
Value elementwise(Primitive primitive, std::vector<Operand> operands);
// As `convert` in support/number.h.
Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
// `x` itself, but kept in memory in row-major order: how a rewrite chooses a layout.
Value materialize(Value x);
inline bool is_materialized(const Node& node) { return node.primitive == Primitive::Materialize; }

inline Value operator-(Value x) { return elementwise(Primitive::Negate, {x}); }
inline Value operator~(Value x) { return elementwise(Primitive::Not, {x}); }
inline Value abs(Value x) { return elementwise(Primitive::Abs, {x}); }
inline Value floor(Value x) { return elementwise(Primitive::Floor, {x}); }
inline Value ceil(Value x) { return elementwise(Primitive::Ceil, {x}); }
// Ties go to the even neighbour.
inline Value round(Value x) { return elementwise(Primitive::Round, {x}); }
inline Value trunc(Value x) { return elementwise(Primitive::Trunc, {x}); }
inline Value sqrt(Value x) { return elementwise(Primitive::Sqrt, {x}); }
inline Value exp(Value x) { return elementwise(Primitive::Exp, {x}); }
inline Value expm1(Value x) { return elementwise(Primitive::Expm1, {x}); }
inline Value log(Value x) { return elementwise(Primitive::Log, {x}); }
inline Value log1p(Value x) { return elementwise(Primitive::Log1p, {x}); }
inline Value sin(Value x) { return elementwise(Primitive::Sin, {x}); }
inline Value cos(Value x) { return elementwise(Primitive::Cos, {x}); }
inline Value atan(Value x) { return elementwise(Primitive::Atan, {x}); }
inline Value tanh(Value x) { return elementwise(Primitive::Tanh, {x}); }
inline Value erf(Value x) { return elementwise(Primitive::Erf, {x}); }
inline Value erfc(Value x) { return elementwise(Primitive::Erfc, {x}); }

// No complex value reaches a pass: the front end's graph is first written out in their parts.
Value make_complex(Value real, Value imaginary);
Value real_part(Value x);
Value imaginary_part(Value x);

inline Value operator+(Operand a, Operand b) { return elementwise(Primitive::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return elementwise(Primitive::Subtract, {a, b}); }
inline Value operator*(Operand a, Operand b) { return elementwise(Primitive::Multiply, {a, b}); }
// Both as in C: integers divide towards zero, and a remainder takes the dividend's sign. An integer
// division by zero is a Runtime fault; the lowest value over -1 wraps, with remainder 0.
inline Value operator/(Operand a, Operand b) { return elementwise(Primitive::Divide, {a, b}); }
inline Value fmod(Operand a, Operand b) { return elementwise(Primitive::Remainder, {a, b}); }
inline Value pow(Operand a, Operand b) { return elementwise(Primitive::Power, {a, b}); }
// A NaN in either operand reaches the result.
inline Value maximum(Operand a, Operand b) { return elementwise(Primitive::Maximum, {a, b}); }
inline Value minimum(Operand a, Operand b) { return elementwise(Primitive::Minimum, {a, b}); }
inline Value operator&(Operand a, Operand b) { return elementwise(Primitive::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return elementwise(Primitive::Or, {a, b}); }
inline Value operator^(Operand a, Operand b) { return elementwise(Primitive::Xor, {a, b}); }
// A count that is negative or too large shifts every bit out. Signed values keep their sign.
inline Value operator<<(Value a, Operand b) { return elementwise(Primitive::ShiftLeft, {a, b}); }
inline Value operator>>(Value a, Operand b) { return elementwise(Primitive::ShiftRight, {a, b}); }
inline Value equal(Operand a, Operand b) { return elementwise(Primitive::Equal, {a, b}); }
inline Value not_equal(Operand a, Operand b) { return elementwise(Primitive::NotEqual, {a, b}); }
inline Value operator<(Operand a, Operand b) { return elementwise(Primitive::Less, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return elementwise(Primitive::LessEqual, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
// a * b + c, rounded once where the machine can.
inline Value multiply_add(Operand a, Operand b, Operand c) {
  return elementwise(Primitive::MultiplyAdd, {a, b, c});
}
// Both sides are computed, so a fault in the side that is not chosen is still raised.
inline Value where(Value condition, Operand a, Operand b) {
  return elementwise(Primitive::Select, {condition, a, b});
}
// `x`, but raises `fault` with `message` where `holds` is false. Faults are
// raised for the elements that a result needs; add the node to Graph::checks to cover them all.
Value check(Value x, Value holds, ErrorKind fault, std::string message);

// Marks for differentiation. Each has the value of `x`, and simplification removes it.

// No gradient passes.
Value detach(Value x);
// The derivative of a value by `operand`, element by element.
struct Slope {
  Value operand;
  Operand slope;
};
// The gradient goes to these operands, times their slopes, instead of to `x`. Higher derivatives
// are those of the slopes. Operands: `x`, then each operand and its slope, broadcast to `x`.
Value with_slopes(Value x, const std::vector<Slope>& slopes);
// The gradient goes to `twin` instead, whose value plays no part.
inline Value with_gradient_of(Value x, Value twin) { return with_slopes(x, {{twin, 1}}); }

// Views.

// The same elements in row-major order.
Value reshape(Value x, Shape shape);
// Axis i of the result is axis axes[i] of `x`.
Value permute(Value x, Axes axes);
Value transpose(Value x, int first, int second);
// Stretches axes of size 1, after adding leading ones as needed.
Value broadcast(Value x, Shape shape);
// result[i] = x[starts + steps * i] on every axis. Steps may be negative.
Value slice(Value x, Shape starts, Shape steps, Shape shape);
Value narrow(Value x, int axis, const Size& start, const Size& length, const Size& step = 1);
// result[..., i, ..., j] = x[..., i * step + j * dilation, ...] with i < count on `axis`, and
// j < length on a new last axis.
Value window(Value x, int axis, const Size& count, const Size& length, const Size& step,
             const Size& dilation);

// Rearrangements.

// `base` with slice(base, starts, steps, part.shape()) replaced by `part`. Steps are positive.
Value insert(Value base, Value part, Shape starts, Shape steps);
// Adds `before` and `after` elements of `filler` to each axis. Neither may be negative.
Value pad(Value x, const Shape& before, const Shape& after, Number filler);
Value concatenate(std::span<const Value> pieces, int axis);
// result[i] = x[indices[0][i], indices[1][i], ...]: one int64 index for each axis of `x`, broadcast
// together. An index outside [0, size) is an Index fault. For an axis that is merely carried over
// pass a reshaped iota, which costs nothing and keeps the access contiguous.
Value gather(Value x, std::vector<Value> indices);
// `base` with updates[i] written to [indices[0][i], ...], in row-major order of i. The combiner
// (Add, Multiply, Maximum or Minimum) merges each with what is there; without one the last wins.
// Indices and updates broadcast together; faults and iotas are as for gather.
Value scatter(Value base, Value updates, std::vector<Value> indices,
              std::optional<Primitive> combiner = {});

// Reductions. The combiner is Add, Multiply, Maximum or Minimum.

// The reduced axes stay, with size 1. Reducing nothing gives the combiner's identity.
Value reduce(Value x, Primitive combiner, Axes axes);
inline Value sum(Value x, Axes axes) { return reduce(x, Primitive::Add, std::move(axes)); }
Value mean(Value x, const Axes& axes);
// The sum of `terms` over the axes that they have after those of `estimate`. Where the estimate is
// finite it stands for the sum, which is then not computed. The result is kept in memory in
// row-major order. It has no gradient: it is for rewrites that cannot vouch for every element.
Value estimated_sum(Value estimate, Value terms);
// The inclusive running result along `axis`.
Value scan(Value x, Primitive combiner, int axis);
// The first `count` int64 positions of a stable sort along `axis`. NaN is the largest value.
Value argsort(Value x, int axis, bool descending, const Size& count);

// Products.

// [..., m, k] x [..., k, n]. The leading axes broadcast.
Value matmul(Value a, Value b);

struct ConvolutionSteps {
  Shape strides;
  Shape padding_before;  // What lies outside the image is zero.
  Shape padding_after;   // Shows only in the result's shape.
  Shape dilations;
  std::int64_t groups = 1;
};
// Cross-correlation of [batch, channels, spatial...] with [filters, channels / groups, taps...].
Value convolution(Value image, Value weights, const ConvolutionSteps& steps);

// softmax(scale * query x key^T + bias) x value over [..., queries, depth], [..., keys, depth] and
// [..., keys, width]. The leading axes and the bias broadcast; grouped queries are a broadcast view
// of key and value. If `causal`, query i sees keys 0 to i. A query whose scores are all -infinity
// gives zeros.
Value attention(Value query, Value key, Value value, std::optional<Value> bias, double scale,
                bool causal);

// Where `hidden` is true, `filler` replaces the biased score.
struct ScoreMask {
  Value hidden;
  double filler;
};
// The same as two products around a plain softmax: a query whose scores are all -infinity gives
// NaN. It has no gradient.
Value written_attention(Value query, Value key, Value value, std::optional<Value> bias,
                        std::optional<ScoreMask> mask, double scale);

// The gradients of query, key and value for the attention node `output`, whose own gradient is
// `upstream`. With p the softmax's weights, and ds = p * (upstream x value^T - the sum of each row
// of output * upstream), they are scale * ds x key, scale * ds^T x query and p^T x upstream.
// They are the three results of one node, whose operands are those of the attention, then `output`
// and `upstream`.
std::vector<Value> attention_gradients(Value output, Value upstream);

// These stay whole until after differentiation: their stable gradients are lost in the pieces.

Value softmax(Value x, int axis);
Value log_softmax(Value x, int axis);
// (x - mean) / sqrt(variance + epsilon) over `axes`, with the biased variance. `epsilon` has x's
// dtype and no axes.
Value normalize(Value x, Axes axes, Operand epsilon);

// What `normalize` is expanded with, so that other users of the same statistics share the work.
struct Moments {
  Value mean;
  Value variance;  // Biased.
};
Moments moments(Value x, const Axes& axes);

}  // namespace firesteel
