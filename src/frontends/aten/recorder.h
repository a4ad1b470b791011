// The one interface of the front ends: ATen calls go in, in program order, and a Graph comes out.
//
//   Recorder recorder;
//   const Tensor x = recorder.input({DType::Float32, {2, 3}});
//   const Tensor row = recorder.call_one("aten.select.int", {x, Size(0), Size(1)});
//   recorder.call("aten.relu_.default", {row});
//   const Graph graph = recorder.finish({{recorder.call_one("aten.sum.default", {x})}});
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "frontends/aten/argument.h"
#include "ir/graph/graph.h"
#include "ir/size/truth.h"

namespace firesteel::aten {

// Where a tensor's elements lie in its storage, counted in elements.
struct Layout {
  Shape strides;
  Size offset;
};

// What the front end knows of one result. The recorder refuses a result that contradicts it.
struct Expected {
  Type type;
  // Only operators that expose memory, such as as_strided, need it.
  std::optional<Layout> layout;
  // Whether the result shares memory with an argument. It decides whether reshape, contiguous, to
  // and the like give a view or a copy; if it is not given, they decide by their argument's layout.
  std::optional<bool> aliases;
};

struct Call {
  std::string_view name;  // With its overload: "aten.add.Tensor", "aten.relu_.default".
  // In the order of the schema, keyword-only ones too. Those with defaults may be left off the end.
  List arguments;
  std::vector<std::pair<std::string, Argument>> keywords;  // Or give any of them by name.
  // Empty, or one entry for each result; nullopt for a result that is no tensor or is unknown.
  std::vector<std::optional<Expected>> expected;
  std::string_view source;  // Such as "model.py:12".
  bool no_grad = false;     // No gradient passes through its results or through what it writes.
  std::optional<DType> default_dtype;  // If it is not the recorder's.
};

// torch.cond. Only the branch that is taken runs. It may write to tensors from outside.
struct Cond {
  // Makes the calls of a branch, and gives its results: tensors, numbers or None.
  using Body = std::function<List()>;

  Tensor predicate;  // A bool without axes.
  Body if_true;
  Body if_false;
  std::string_view source;
};

// while_loop, scan and map. The body may not write to tensors from outside.
struct Loop {
  // Makes the calls of one round. Gives the next carried values, and then any to be stacked.
  using Body = std::function<List(const Size& round, const List& carried)>;
  // Likewise for whether to go on. Gives a bool tensor or number.
  using Condition = std::function<Argument(const List& carried)>;

  std::variant<Size, Condition> rounds;  // With a condition nothing can be stacked.
  List initial;  // Tensors or numbers. The body gets each number as a RunTimeNumber.
  Body body;
  std::string_view source;
};

// An operator that whoever runs the plan carries out. It writes to none of its operands.
struct CallOut {
  CallOutAttributes callee;
  std::vector<Tensor> operands;
  std::vector<Expected> results;
  bool has_effects = false;
  std::string_view source;
};

// Where the calls come from.
enum class Caller : std::uint8_t {
  // PyTorch has accepted them, and the hints are mere examples.
  PyTorch,
  // Nobody has checked them, and the graph runs first at the hints, so a call that is wrong there
  // is refused. The tensors outlive the graph.
  Program,
};

struct Returned {
  Tensor tensor;
  std::optional<Shape> strides;  // Contiguous if not given. No two elements may share an address.
};

struct FlexAttention;
struct Recording;

class Recorder {
 public:
  // `default_dtype` is torch.get_default_dtype().
  explicit Recorder(DType default_dtype = DType::Float32, Caller caller = Caller::PyTorch);
  Recorder(Recorder&& other) noexcept;
  Recorder& operator=(Recorder&& other) noexcept;
  ~Recorder();

  // The next of the numbers that each run passes.
  Size parameter(Range range, std::int64_t hint);
  // The next input of the graph; inputs may be added between calls. Contiguous if no layout is
  // given. The recorder takes inputs to be distinct memory, so the front end must make sure that
  // none overlaps one that is written. A frozen input that is written is no longer frozen.
  Tensor input(Type type, std::optional<Layout> layout = {}, bool frozen = false);
  // A tensor with these contiguous contents. A write to it lasts for one run.
  Tensor literal(Type type, Bytes data);

  // Lowers one operator. The results come flat, so split gives one entry for each piece; each is a
  // Tensor, or None, a bool, a Size or a RunTimeNumber. Always go on with the returned handle: an
  // operator such as t_ leaves its argument's handle with the old shape.
  //
  // Throws Error(Unsupported) for an operator or a case that the table lacks and for a result that
  // contradicts `expected`, and Error(Invalid) for arguments that PyTorch would refuse. A call that
  // throws has no effect, and the recorder stays usable.
  List call(const Call& call);
  List call(std::string_view name, List arguments);
  // For an operator whose one result is a tensor.
  Tensor call_one(std::string_view name, List arguments);
  // The results of the branch that is taken, as far as both give some. Where their sizes differ,
  // those are found. Like `call`, these four have no effect if they throw.
  List cond(const Cond& cond);
  // The last carried values, and then the stacked ones.
  List loop(const Loop& loop);
  List call_out(const CallOut& call);
  // See flex_attention.h.
  List flex_attention(const FlexAttention& call);
  // An integer number, or a tensor of one, as a size that the run finds.
  Size find_size(const Argument& number, Range range, std::int64_t hint,
                 std::string_view source = {});
  // From now on the plan must be generated kernels in a row, as on a GPU. What needs a routine or a
  // control step is then refused.
  void keep_to_kernels();
  // Adds to `assumptions`, or to what the plan checks. `holds` is not 0 where all is well.
  void require(const Size& holds, std::string text);

  // Ends the recording. Each output is written to memory of its own, even if it is an input or a
  // view: a front end that must keep the aliasing returns the base and makes the view itself.
  // Inputs that were written become Graph::updates.
  //
  // If random operators were recorded, has_seed() is true and the graph has one more input after
  // all the others: an int64 without axes, which should be a fresh random number on each run.
  Graph finish(const std::vector<Returned>& outputs);
  bool has_seed() const;
  // All that the calls so far have assumed of the parameters. Where these hold, the graph stays
  // inside its tensors and gives eager's results. A front end must check them before each run,
  // unless Dynamo's guards do. Those on found sizes or in a branch or loop are left to the plan.
  // Each text is such as "of aten.add.Tensor at model.py:3 (s0 == s1)".
  std::vector<SizeCondition> assumptions() const;

 private:
  std::unique_ptr<Recording> recording_;
};

// In-place forms count too. A call may still be refused for its arguments.
bool has_operator(std::string_view name);

struct OperatorDescription {
  std::string name;
  std::string parameters;  // Such as "self, other, alpha=1".
  std::string family;      // Such as "Reductions".
};
// Sorted by name.
std::vector<OperatorDescription> list_operators();

}  // namespace firesteel::aten
