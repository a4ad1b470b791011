// One run of a body on one thread. Operators are recorded, and a trace runs when a value is needed.
//
// Outside compiled functions each operator has a session of its own, so there is one way to
// compute.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "firesteel/operators.h"
#include "frontends/cpp/trace.h"
#include "frontends/cpp/versions.h"

namespace firesteel::cpp {

class Session final : public io::Watcher {
 public:
  // It is this thread's session while it lives. If `whole`, its one trace is never run by it.
  Session(Versions& versions, bool whole);
  ~Session() override;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  static Session* current() { return static_cast<Session*>(io::watcher()); }

  // Calls `body`, and computes the tensors that outlive it.
  void run(const Leaves& arguments, const Body& body);

  Trace& trace();
  std::vector<Tensor> call(std::string_view name, const std::vector<OperatorArgument>& arguments,
                           Here here);
  // Breaks the graph if it has written these tensors through others that share their memory.
  void finish_writes(const std::vector<const Tensor*>& tensors, Here here);
  // As values of one trace, after `finish_writes`.
  std::vector<aten::Tensor> operands(const std::vector<const Tensor*>& tensors, Here here);
  // To be called once the operands have been used.
  void release_operands(const std::vector<aten::Tensor>& operands, Here here);
  // To be called after that. Unless the trace is whole, it runs as far as the sizes of `results`
  // need, so the body meets no size that is still to be found.
  void find_sizes(std::vector<Tensor>& results, std::string_view maker, Here here);
  // The sizes, as symbols where they are.
  Sizes sizes_of(const Tensor& tensor);

  // A tensor in memory with the elements that `tensor` has now. `action` is such as "item()".
  Tensor read(const Tensor& tensor, std::string_view action, Here here);
  // Runs what has been recorded, or throws if that is not possible here.
  void break_graph(const std::string& description, std::uint64_t site);

  // While one lives, the trace must stay in one piece.
  class Unbroken {
   public:
    // A gradient needs all that led to its result; `fullgraph` also forbids reading.
    enum class Cause : std::uint8_t { Gradient, Fullgraph };
    Unbroken(Session& session, Cause cause)
        : depth_(cause == Cause::Gradient ? session.gradients_ : session.fullgraphs_) {
      ++depth_;
    }
    ~Unbroken() { --depth_; }
    Unbroken(const Unbroken&) = delete;
    Unbroken& operator=(const Unbroken&) = delete;

   private:
    int& depth_;
  };

  void note_made(const Tensor& tensor, bool is_borrowed) override;
  void note_access(const Tensor& tensor) override;

 private:
  bool can_break() const { return gradients_ == 0 && fullgraphs_ == 0; }
  const Traced* own_handle(const Tensor& tensor) const;
  bool is_borrowed(const Tensor& tensor) const;
  const Source* find_hazard(const Tensor& tensor) const;
  std::uint64_t next_key(Here here, std::string_view purpose);
  aten::Tensor lift(const Tensor& tensor, Here here);
  aten::List generalised(std::string_view name, const aten::List& arguments, Here here);
  std::vector<Tensor> execute(Trace& trace, std::span<const aten::Tensor> wanted, bool final,
                              std::uint64_t site);
  void run_trace(std::uint64_t site);

  Versions& versions_;
  bool whole_;
  int gradients_ = 0;
  int fullgraphs_;
  std::unique_ptr<Trace> trace_;
  std::uint64_t start_ = 0;                         // The site of the last graph break.
  std::unordered_map<std::uint64_t, int> visits_;   // By line, since then.
  std::unordered_map<const void*, int> arguments_;  // The tensors' positions, by address.
  std::vector<int> argument_of_tensor_;
  std::unordered_set<const void*> made_;  // The addresses of tensors that the body made.
  std::vector<Extent> borrowed_;          // Memory that it wrapped, and may free or change.
  bool holds_borrowed_ = false;           // Whether the trace reads some of that.
  std::vector<aten::Tensor> copies_;      // What stands for it where the graph cannot break.
};

// While one lives, this thread has no session.
class Unwatched {
 public:
  Unwatched() : watcher_(std::exchange(io::watcher(), nullptr)) {}
  ~Unwatched() { io::watcher() = watcher_; }
  Unwatched(const Unwatched&) = delete;
  Unwatched& operator=(const Unwatched&) = delete;

 private:
  io::Watcher* watcher_;
};

// A contiguous tensor in memory with the elements that `tensor` has now, within a session or not.
Tensor read_elements(const Tensor& tensor, std::string_view action, Here here);

// For each tensor of `leaves`, the argument that it is in.
std::vector<int> arguments_of_tensors(const Leaves& leaves);
// Such as "argument 1", or "tensor 3 of argument 1" if that has several.
std::string label_of_tensor(const std::vector<int>& arguments, int position);

}  // namespace firesteel::cpp
