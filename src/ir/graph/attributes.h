// What a primitive needs beside its operands. The table in primitive.h says which of these each
// primitive takes, and ops.h what they mean.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph/primitive.h"
#include "ir/graph/product_format.h"
#include "ir/size/size.h"
#include "support/error.h"
#include "support/number.h"

namespace firesteel {

using Axes = std::vector<int>;
using Bytes = std::vector<std::byte>;

struct NoAttributes {
  bool operator==(const NoAttributes&) const = default;
};

struct InputAttributes {
  std::int64_t position = 0;  // Among the graph's inputs.
  bool operator==(const InputAttributes&) const = default;
};

struct ConstantAttributes {
  Number number;
  // By the bits, which tells the two zeros apart and makes a NaN equal to itself.
  bool operator==(const ConstantAttributes& other) const;
};

struct LiteralAttributes {
  std::shared_ptr<const Bytes> data;  // Contiguous.
  // By the contents.
  bool operator==(const LiteralAttributes& other) const;
};

struct SizeValueAttributes {
  Size size;
  bool operator==(const SizeValueAttributes&) const = default;
};

struct CheckAttributes {
  ErrorKind fault;
  std::string message;
  bool operator==(const CheckAttributes&) const = default;
};

struct ResultAttributes {
  int position;  // Among the operand's results.
  bool operator==(const ResultAttributes&) const = default;
};

struct PermuteAttributes {
  Axes order;
  bool operator==(const PermuteAttributes&) const = default;
};

// The elements starts + steps * i, on every axis.
struct RegionAttributes {
  Shape starts;
  Shape steps;
  bool operator==(const RegionAttributes&) const = default;
};

struct WindowAttributes {
  int axis;
  Size step;
  Size dilation;
  bool operator==(const WindowAttributes&) const = default;
};

struct AxisAttributes {
  int axis;
  bool operator==(const AxisAttributes&) const = default;
};

struct ScatterAttributes {
  std::optional<Primitive> combiner;
  bool operator==(const ScatterAttributes&) const = default;
};

struct ReduceAttributes {
  Axes axes;
  Primitive combiner;
  bool operator==(const ReduceAttributes&) const = default;
};

struct ScanAttributes {
  int axis;
  Primitive combiner;
  bool operator==(const ScanAttributes&) const = default;
};

struct SortAttributes {
  int axis;
  bool descending;
  bool operator==(const SortAttributes&) const = default;
};

struct MatMulAttributes {
  ProductFormat format;
  bool operator==(const MatMulAttributes&) const = default;
};

// One entry for each spatial axis. The padding after the image shows in the result's shape.
struct ConvolutionAttributes {
  Shape strides;
  Shape padding_before;
  Shape dilations;
  std::int64_t groups = 1;
  ProductFormat format;
  bool operator==(const ConvolutionAttributes&) const = default;
};

// How query i is kept from the keys after i. The ways differ only in whether a key or a value there
// that is not finite reaches the result.
enum class Causality : std::uint8_t {
  None,
  AsBias,    // -infinity is added to their scores.
  AsMask,    // -infinity replaces their scores.
  InBlocks,  // Likewise, and those past the query's block of kCausalBlock are left out altogether.
};
// That of PyTorch's own kernel for `is_causal`.
inline constexpr std::int64_t kCausalBlock = 512;

struct Graph;

// A graph inside a node. It shares the parameters of the graph around it.
struct Subgraph {
  std::shared_ptr<const Graph> graph;

  const Graph& operator*() const { return *graph; }
  const Graph* operator->() const { return graph.get(); }
  // By the contents.
  bool operator==(const Subgraph& other) const;
};

// See block_attention.h.
struct AttentionBlocks {
  std::int64_t queries = 1;  // In one block.
  std::int64_t keys = 1;
  Subgraph formulas;
  bool gives_log_total = false;
  bool operator==(const AttentionBlocks&) const = default;
};

struct AttentionAttributes {
  double scale;
  Causality causality = Causality::None;
  bool has_bias = false;  // As operand 3.
  bool has_mask = false;  // As the last operand.
  double filler = 0;      // The score where the mask is true.
  bool is_safe = true;    // Whether scores that are all -infinity give zeros rather than NaN.
  // If it is given, the back end may round what it multiplies to bfloat16, for this instruction.
  std::string_view instruction;
  std::optional<AttentionBlocks> blocks;
  // The numbers by their bits.
  bool operator==(const AttentionAttributes& other) const;
};

struct NormalizeAttributes {
  Axes axes;
  bool operator==(const NormalizeAttributes&) const = default;
};

struct RoutineAttributes {
  std::string name;
  Shape arguments;
  Size tasks = 1;      // They are independent.
  Size work;           // Roughly how many instructions they take together.
  Size scratch_bytes;  // For each thread.
  std::vector<CheckAttributes> faults;
  bool operator==(const RoutineAttributes&) const = default;
};

struct FindSizesAttributes {
  Shape sizes;  // Each is one found parameter.
  bool operator==(const FindSizesAttributes&) const = default;
};

// Operands: the predicate, the inputs of `if_true`, the inputs of `if_false`.
struct BranchAttributes {
  Subgraph if_true;
  Subgraph if_false;
  bool operator==(const BranchAttributes&) const = default;
};

// The operands are the body's inputs. The first of those are carried: the body has an update for
// each, in their order. Results: their last values, then each output of all rounds, stacked.
struct LoopAttributes {
  Subgraph body;
  Size round;  // A found parameter.
  Size count;
  bool is_conditional = false;  // It also ends once the first carried value is false.
  bool operator==(const LoopAttributes&) const = default;
};

struct CallOutAttributes {
  std::string name;
  std::string settings;  // For whoever answers the call.
  Shape arguments;
  int effect = 0;  // If it is not 0, no other call has the same, so none takes this one's place.
  bool operator==(const CallOutAttributes&) const = default;
};

using Attributes =
    std::variant<NoAttributes, InputAttributes, ConstantAttributes, LiteralAttributes,
                 SizeValueAttributes, CheckAttributes, ResultAttributes, PermuteAttributes,
                 RegionAttributes, WindowAttributes, AxisAttributes, ScatterAttributes,
                 ReduceAttributes, ScanAttributes, SortAttributes, MatMulAttributes,
                 ConvolutionAttributes, AttentionAttributes, NormalizeAttributes, RoutineAttributes,
                 FindSizesAttributes, BranchAttributes, LoopAttributes, CallOutAttributes>;

// Whether these are of the kind that the primitive takes.
bool suits(const Attributes& attributes, Primitive primitive);

// The axes of the first operand that the attributes name.
Axes axes_in(const Attributes& attributes);
// That of a scatter, a reduction or a scan.
std::optional<Primitive> combiner_in(const Attributes& attributes);
// That of a matmul or a convolution, and otherwise the default.
ProductFormat format_in(const Attributes& attributes);
void set_format(Attributes& product, const ProductFormat& format);

// Those of a branch or a loop.
std::vector<Subgraph> subgraphs_in(const Attributes& attributes);
// This also changes the formulas of an attention.
void change_subgraphs(Attributes& attributes, const std::function<Graph(const Graph&)>& change);

// These reach into subgraphs.
void for_each_size(const Attributes& attributes, const std::function<void(const Size&)>& visit);
void change_sizes(Attributes& attributes, const std::function<Size(const Size&)>& change);

std::uint64_t hash_of(const Attributes& attributes);
// Each field after a space, as in " axes=[1] combiner=add". Unequal attributes differ in it.
std::string to_string(const Attributes& attributes);

}  // namespace firesteel
