// The loop IR: a program is a list of kernels over flat buffers. It says which loops there are and
// which may run in parallel; tiles, vectors and threads are left to a target.
//
// Counters are numbered within a kernel, so the kernels of repeated layers come out equal.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/loop/term.h"

namespace firesteel::loop {

struct Buffer {
  enum class Kind : std::uint8_t {
    Input,
    Output,
    Literal,
    Temporary,
    Row,   // Lasts for one iteration of a kernel's loops, so each thread has its own.
    Part,  // An input or output of a subgraph, which lies in another buffer.
    Band,  // Lasts for one band of a chain of kernels, so each thread has its own.
  };
  Kind kind;
  DType dtype;
  Size elements;   // How many may be read, from the first on. 0 if that is not known.
  int index = -1;  // Of the input or output, or of the buffer that a part lies in.
  std::shared_ptr<const Bytes> data;
  std::string_view why_stored;  // If its value could have been computed inside its readers.
  Size start;                   // Where a part starts; for a band's, the byte of scratch memory.

  bool is_in_scratch() const { return kind == Kind::Row || kind == Kind::Band; }
};

struct Loop {
  Size counter;
  Size extent;  // May depend on outer counters, and then stays within the counter's own extent.
};
using Loops = std::vector<Loop>;

struct Store {
  enum class Mode : std::uint8_t {
    Assign,
    Reduce,  // Combines the values of all the pass's iterations, and stores once.
    Scan,    // Stores the running combination.
    Update,  // Combines with what is there, or replaces it. Places may repeat within the pass.
  };
  TermRef place;  // A load. Null if the value is needed only as a result or for its faults.
  TermRef value;
  Mode mode = Mode::Assign;
  std::optional<Primitive> combiner;
  int result = -1;

  // What an assignment stores instead of a value that is not finite. That is rare, so its loops are
  // no part of the kernel's shape or cost.
  struct ExactSum {
    Loops loops;
    TermRef term;
  };
  std::optional<ExactSum> exact;
};

// Runs in order, within one iteration of the kernel's loops.
struct Pass {
  Loops loops;
  std::vector<Store> stores;
};

// Nothing but the passes.
struct Nest {
  // Whether neighbours in memory follow the passes' last loops rather than the kernel's.
  bool along_rows = false;
  // The first pass is a depthwise convolution's. Its one store sums pixel * weight, perhaps guarded
  // with zero, over the taps. The pixel is a direct load, and the weight one or a cast of one.
  bool is_depthwise = false;
};

// Result 0 is the sum of left * right over `depth`; the one pass is the epilogue. The kernel's last
// loop is the column, on which `left` does not depend. `left` is a load, perhaps guarded with zero,
// and is linear in the depth counters.
struct Product {
  Loops depth;
  TermRef left;
  TermRef right;
  ProductFormat format;
  // A narrow product also sums over this: the neighbours that one instruction takes. They are
  // contiguous in `left`.
  std::optional<Loop> dot;
  // With groups, each of which is one pass through the last depth loop. `left_scale` has the guard
  // of `left`, and `group_sum` is there if the format has a zero point. With nibbles, `left` is
  // what the low half of `right` multiplies.
  TermRef left_scale;
  TermRef right_scale;
  TermRef group_sum;

  // If the format is paired. Each is a load that depends on the row or on the column, not on both.
  struct Pairing {
    TermRef left_sum;
    TermRef right_sum;
    TermRef spread;
    TermRef needed_spread;
  };
  std::optional<Pairing> pairing;

  // The convolution that the loops spell out, for a library that takes it whole. It is there if the
  // filters have strides. Axes are in the order of ir/graph/ops.h.
  struct Convolution {
    Shape image;
    Shape image_strides;
    Shape filters;
    Shape filter_strides;
    Shape result;
    Shape steps;
    Shape padding_before;
    Shape dilations;
  };
  std::optional<Convolution> convolution;
};

// As in ir/graph/ops.h. The kernel's last loop is over the queries; `keys` and `values` are direct
// loads with strides. It has no passes.
struct Attention {
  Loop key;
  Loop depth;
  Loop width;
  TermRef queries;
  TermRef keys;
  TermRef values;
  TermRef bias;  // May be null.
  TermRef mask;  // Likewise.
  TermRef place;
  AttentionAttributes attributes;

  bool is_causal() const { return attributes.causality != Causality::None; }

  // With this, `place` takes the gradient of the queries instead of the result, and the last loop's
  // iterations all add to the gradients of keys and values.
  struct Gradient {
    TermRef upstream;
    TermRef key_place;
    TermRef value_place;
  };
  std::optional<Gradient> gradient;

  // As in ir/graph/block_attention.h. Then there is no bias, `attributes` has no blocks, and `mask`
  // hides all of a hidden block and nothing of a full one.
  struct Blocks {
    std::int64_t queries = 1;  // In one block.
    std::int64_t keys = 1;
    TermRef kind;             // Of the block that holds the query and the key.
    TermRef score;            // What replaces result 0, the scaled product. May be null.
    TermRef log_total_place;  // Likewise.
  };
  std::optional<Blocks> blocks;
};

// Each iteration sorts `length` contiguous keys, and has room for as many positions at `place`.
struct Sort {
  TermRef keys;
  TermRef place;
  Size length;
  Size count;
  bool descending;
};

// The terms are the first elements of tensors in row-major order. The kernel has no loops.
struct Routine {
  RoutineAttributes attributes;
  std::vector<TermRef> operands;
  std::vector<TermRef> results;
  int first_fault = 0;  // Those of the attributes follow each other in the program.
};

// No kernel, but a step that the plan takes between them. A branch is If, its first arm's kernels,
// Else, its second arm's and End. A loop is Start, its body's kernels and Next.
struct Control {
  enum class Action : std::uint8_t { Require, FindSizes, CallOut, If, Else, End, Start, Next };
  Action action;
  Attributes attributes;          // Of its node.
  std::vector<TermRef> operands;  // Their first elements.
  std::vector<TermRef> results;
  std::vector<Type> types;                // Of the operands and then the results.
  std::vector<Shape> strides;             // Likewise.
  std::vector<SizeCondition> conditions;  // To check afterwards.
};

// Why a kernel is not part of the one that writes a buffer which it reads.
struct Refusal {
  int buffer;
  std::string_view reason;
};

// How a kernel came about. It has no bearing on the code.
struct Lineage {
  // These three are positions in Program::sources, and the lists are in rising order.
  int source = 0;  // What the kernel was made for, before others joined it.
  std::vector<int> operators;
  std::vector<int> views;
  std::vector<Refusal> refusals;
};

// How much of its buffers a kernel writes.
enum class Coverage : std::uint8_t {
  Whole,      // Each element of a new, dense buffer.
  Piece,      // Elements that nothing else writes.
  Overwrite,  // Elements that had values before.
};

// How a kernel runs with the one before it.
enum class Link : std::uint8_t {
  After,   // Once all threads have finished that.
  Beside,  // At the same time, as neither touches what the other writes.
  Chained  // A thread takes one band through both.
};

// A kernel of a chain does only one band of its work at a time. The bands are independent.
struct Band {
  Loop loop;
  Size scratch_bytes;  // That the chain's buffers take, ahead of the kernel's own.
};

struct Kernel {
  std::variant<Nest, Product, Attention, Sort, Routine, Control> form;
  Loops loops;  // Their iterations are independent.
  std::vector<Pass> passes;
  Lineage lineage;
  int counter_count = 0;
  // By buffer: the element that this kernel's offsets count from, if it is not the first.
  std::map<int, Size> origins;
  Coverage coverage = Coverage::Whole;  // Of its first store, which fusion asks about.
  Link link = Link::After;
  std::optional<Band> band;

  Loop new_loop(const Size& extent) { return {Size::counter(counter_count++, extent), extent}; }
};

struct Fault {
  ErrorKind kind;
  std::string message;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Fault> faults;
  std::vector<Kernel> kernels;
  int parameter_count = 0;           // Given and found.
  std::vector<std::string> sources;  // As in the graph.
};

Size iterations(const Loops& loops);
// The same by the hints, and never beyond int64.
double typical_iterations(const Loops& loops);

// Calls `visit` with each of the kernel's terms that is not null, and with whether it is a place.
void for_each_root(const Kernel& kernel, const std::function<void(const TermRef&, bool)>& visit);
// The loads that the kernel reads, those that address its places among them.
std::vector<TermRef> loads_in(const Kernel& kernel);
void rewrite_terms(Kernel& kernel, TermRewrite rewrite);

// What a kernel refers to, in the order of first mention.
struct Signature {
  std::vector<int> buffers;
  std::vector<int> faults;
};
Signature signature_of(const Kernel& kernel);

}  // namespace firesteel::loop
