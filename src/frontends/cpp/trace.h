// One graph that is being recorded, with the tensors that it reads and those that wait for it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontends/aten/recorder.h"
#include "frontends/cpp/binding.h"
#include "frontends/cpp/calls.h"
#include "frontends/cpp/lines.h"
#include "frontends/cpp/memory.h"
#include "frontends/cpp/symbols.h"
#include "runtime/tensor/indirect.h"

namespace firesteel::cpp {

class Trace;

// Stands behind a Tensor from the call that makes it. When its trace has run, it passes on to the
// result; if that never runs, it has no value.
class Traced final : public io::Indirect {
 public:
  Traced(Trace& trace, aten::Tensor value, Here made)
      : trace_(&trace), value_(std::move(value)), made_(made) {}

  // Null unless `tensor` is behind one that still waits.
  static const Traced* waiting(const Tensor& tensor);
  // A tensor that is in memory, with nothing in between.
  static Tensor settled(const Tensor& tensor);

  io::Memory memory() const override { return Access::memory(result()); }
  const std::shared_ptr<const void>& owner() const override { return Access::owner(result()); }
  void note_shape_read() const override;

  bool belongs_to(const Trace* trace) const { return trace_ == trace; }
  const aten::Tensor& value() const { return *value_; }
  Here made() const { return made_; }
  void settle(std::optional<Tensor> result);

 private:
  const Tensor& result() const;

  Trace* trace_;
  std::optional<aten::Tensor> value_;
  std::optional<Tensor> result_;
  Here made_;
};

// Memory that the graph reads, and may write.
struct Source {
  Tensor tensor;
  aten::Tensor value;
  NodeId first_contents;
  std::string label;  // Such as "argument 0".
  Extent extent;
  bool is_input = true;  // Else its elements are a literal of the graph.
  bool is_written = false;
};

struct Ending {
  Graph graph;
  std::vector<Tensor> inputs;  // A seed comes after them.
  std::vector<std::string> labels;
  ResultPlan results;
};

class Trace {
 public:
  // If `guards`, its code will serve other values of the symbols without another trace.
  explicit Trace(bool guards);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  Graph& graph() { return *graph_; }
  Symbols& symbols() { return symbols_; }
  // One for all runs of this trace, so that they draw the same numbers.
  std::int64_t seed();

  // `shape` and `strides` (none for row-major order) are the tensor's, perhaps as symbols.
  aten::Tensor add_input(const Tensor& tensor, Shape shape, Shape strides, bool frozen,
                         std::string label);
  aten::Tensor add_literal(const Tensor& tensor, std::string label);
  // From now on `find` gives the source that was added last for this tensor.
  void remember_last_source();
  std::optional<aten::Tensor> find(const Tensor& tensor) const;
  // The source that `tensor` is, or is a view of.
  const Source* source_of(const aten::Tensor& tensor) const;
  // A source other than `except` that overlaps `extent`.
  const Source* find_overlap(Extent extent, bool written_only,
                             const Source* except = nullptr) const;
  // The graph keeps what the sources in `extent` hold now, and `find` no longer gives them.
  void detach_sources(Extent extent);

  aten::List record(const std::string& name, const aten::List& arguments, const aten::List& general,
                    Here here);
  // To be told of each tensor whose storage may have changed.
  void note_use(const aten::Tensor& tensor);

  // The shape of a handle has hints for found sizes, so only `fullgraph` may let the body have one.
  Tensor handle(const aten::Tensor& value, Here made);
  // From now on the graph needs a found size to be `known`.
  void pin_found(const Size& found, const Size& known);
  // `tensor` with each found size that has been pinned spelled as that. If it is no view, it gets
  // other memory.
  aten::Tensor with_pinned_sizes(const aten::Tensor& tensor) const;
  std::vector<std::shared_ptr<Traced>> live_handles() const;
  SymInt symbolic(const Size& size) const;
  // An integer of another trace is a constant.
  Size size_of(const SymInt& integer) const;

  // A graph that computes `wanted`. Recording may go on. If `final`, the graph writes its inputs,
  // and results that share memory, with one another or an input, do so after it too.
  Ending end(std::span<const aten::Tensor> wanted, bool final);

 private:
  aten::Tensor add_source(Source source);

  std::uint64_t id_;
  bool guards_;
  aten::Recorder recorder_;
  Graph* graph_;
  Symbols symbols_;
  CallRecorder calls_;
  std::optional<std::int64_t> seed_;
  std::vector<Source> sources_;
  std::vector<int> written_;
  std::vector<std::pair<Size, Size>> pinned_;
  std::unordered_multimap<const void*, int> by_address_;
  std::unordered_map<const void*, int> by_storage_;
  std::vector<std::weak_ptr<Traced>> handles_;
};

}  // namespace firesteel::cpp
