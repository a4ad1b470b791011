#include "harness/compare.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "driver/compile.h"
#include "harness/error_bounds.h"
#include "harness/guarded_buffer.h"
#include "harness/shrink.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

using Against = GuardedBuffer::Against;

constexpr std::int64_t kVectorAlignment = 64;

struct Mismatch : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What the evaluator makes of one call.
struct Outcome {
  std::optional<ErrorKind> fault;
  std::vector<Expected> nodes;
};

std::vector<Outcome> outcomes_of(const Example& example) {
  std::vector<Outcome> outcomes;
  for (const Call& call : example.calls) {
    try {
      outcomes.push_back({.nodes = expect_nodes(example.graph, call)});
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Runtime) throw;
      outcomes.push_back({error.kind()});
    }
  }
  return outcomes;
}

std::string show(Number number) {
  return std::visit([](auto value) { return text("{}", value); }, number);
}

void compare(const std::string& name, const Array& got, const Expected& expected, Tally& tally) {
  std::int64_t wrong = 0;
  std::string first;
  for_each_index(got.shape, [&](const Integers& index, std::int64_t i) {
    const double error = as_double(expected.error.get(i));
    ++(std::isinf(error) ? tally.open : tally.compared);
    const Number a = got.get(i);
    const Number b = expected.value.get(i);
    const bool malformed = got.dtype == DType::Bool && got.bytes[i] > std::byte{1};
    const bool both_nan = std::isnan(as_double(a)) && std::isnan(as_double(b));
    const bool close = error > 0 && std::abs(as_double(a) - as_double(b)) <= error;
    if (!malformed && (a == b || both_nan || close || std::isinf(error))) return;
    if (wrong++ > 0) return;
    first = text("{} is {}, not {} (within {:.2g})", to_string(Shape(index.begin(), index.end())),
                 malformed ? "neither 0 nor 1" : show(a), show(b), error);
  });
  if (wrong > 0) throw Mismatch(text("{}{}; {} of {} are wrong", name, first, wrong, got.count()));
}

// Whether a step is worth its threads is a matter of speed, so here every step is.
runtime::Program always_threaded(runtime::Plan plan) {
  plan.formulas.list.push_back({runtime::Formula::Kind::Constant, std::int64_t{1} << 32});
  for (runtime::Step& step : plan.steps)
    step.work = static_cast<int>(plan.formulas.list.size()) - 1;
  return runtime::Program(std::move(plan));
}

struct Manner {
  int threads;
  bool through_runtime;
  Against against;
};

// One call of a compiled graph, and the memory that it is given.
class Run {
 public:
  Run(const Graph& graph, const CompiledGraph& compiled, const Call& call, Manner manner)
      : graph_(graph), compiled_(compiled), call_(call), manner_(manner) {
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
      const GuardedTensor& tensor = add(inputs_, graph.inputs[i].node, graph.inputs[i].strides);
      tensor.write(call.inputs[i]);
      const auto updates_it = [&](const Update& update) { return std::cmp_equal(update.input, i); };
      if (std::ranges::none_of(graph.updates, updates_it)) tensor.buffer().make_read_only();
      name(text("input {}", i), tensor.buffer());
    }
    for (const PreparedValue& value : compiled.prepared) {
      prepared_.emplace_back(value.bytes, kVectorAlignment, manner.against);
      arguments_.push_back(prepared_.back().data());
      name(text("prepared value {}", prepared_.size() - 1), prepared_.back());
    }
    if (compiled.prepare) execute(*compiled.prepare, {});
    for (const GuardedBuffer& buffer : prepared_) buffer.make_read_only();
    for (const Output& output : graph.outputs) {
      const GuardedTensor& tensor = add(outputs_, output.node, output.strides);
      name(text("output {}", outputs_.size() - 1), tensor.buffer());
    }
  }

  void hold_against(const Outcome& outcome, Tally& tally) {
    std::optional<Error> raised;
    try {
      execute(compiled_.main, call_.parameters);
    } catch (const Error& error) {
      raised = error;
    }
    ++tally.runs;
    for (const auto& [label, buffer] : named_) {
      if (!buffer.guards_are_intact()) throw Mismatch("a write next to " + label);
    }
    const auto intact = [](const GuardedTensor& tensor) { return tensor.guards_are_intact(); };
    if (!std::ranges::all_of(inputs_, intact) || !std::ranges::all_of(outputs_, intact)) {
      throw Mismatch("a write between the elements of a strided tensor");
    }
    if (raised && raised->kind() != outcome.fault) {
      throw Mismatch(text("the wrong fault: {}", raised->what()));
    }
    if (outcome.fault) {
      if (!raised) throw Mismatch("a fault was not raised");
      ++tally.faults;
      return;
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      compare(text("output {}", i), outputs_[i].read(), outcome.nodes[graph_.outputs[i].node],
              tally);
    }
    for (const Update& update : graph_.updates) {
      compare(text("updated input {}", update.input), inputs_[update.input].read(),
              outcome.nodes[update.node], tally);
    }
  }

 private:
  const GuardedTensor& add(std::vector<GuardedTensor>& tensors, NodeId node, const Shape& strides) {
    const Type& type = graph_.nodes[node].type;
    tensors.emplace_back(type.dtype, evaluate(type.shape, call_.parameters),
                         evaluate(strides, call_.parameters), manner_.against);
    arguments_.push_back(tensors.back().address());
    return tensors.back();
  }

  GuardedBuffer name(std::string label, GuardedBuffer buffer) {
    named_.emplace_back(std::move(label), buffer);
    return buffer;
  }

  void execute(const runtime::Program& program, const Integers& parameters) {
    const runtime::Plan& plan = program.plan();
    if (manner_.through_runtime) {
      always_threaded(plan).run(arguments_, parameters, manner_.threads);
      return;
    }
    const Integers values = plan.formulas.evaluate(parameters);
    const auto workspace = [&](const char* label, int formula) {
      return name(label, GuardedBuffer(values[formula], kVectorAlignment, manner_.against));
    };
    const GuardedBuffer arena = workspace("the arena", plan.arena_bytes);
    const GuardedBuffer scratch = workspace("the scratch space", plan.scratch_bytes);
    for (const runtime::Step& step : plan.steps) {
      std::vector<void*> buffers;
      for (const runtime::Place& place : step.buffers) {
        switch (place.kind) {
          case runtime::Place::Kind::Argument: buffers.push_back(arguments_.at(place.index)); break;
          case runtime::Place::Kind::Arena:
            buffers.push_back(arena.data() + values[place.index]);
            break;
          case runtime::Place::Kind::Literal:
            buffers.push_back(const_cast<std::byte*>(plan.literals[place.index]->data()));
        }
      }
      execute_step(step, buffers, parameters, values[step.tasks], scratch);
    }
  }

  // The last share goes first, and finds nothing in the scratch space that another one left.
  void execute_step(const runtime::Step& step, const std::vector<void*>& buffers,
                    const Integers& parameters, std::int64_t tasks, const GuardedBuffer& scratch) {
    std::int32_t fault = 0;
    for (int share = manner_.threads - 1; share >= 0; --share) {
      const std::int64_t begin = tasks * share / manner_.threads;
      const std::int64_t end = tasks * (share + 1) / manner_.threads;
      if (begin >= end) continue;
      std::fill_n(scratch.data(), scratch.bytes(), std::byte{0xff});
      const auto crash = crash_address([&] {
        step.function(buffers.data(), parameters.data(), begin, end, scratch.data(), &fault);
      });
      if (crash) throw Mismatch(text("{} crashed at {}", step.name, describe(*crash)));
    }
    if (fault != 0) throw Error(step.faults.at(fault - 1).kind, step.faults.at(fault - 1).message);
  }

  std::string describe(const void* address) const {
    for (const auto& [label, buffer] : named_) {
      if (const auto offset = buffer.locate(address)) {
        return text("byte {} of {}, which has {}", *offset, label, buffer.bytes());
      }
    }
    return text("{}", address);
  }

  const Graph& graph_;
  const CompiledGraph& compiled_;
  const Call& call_;
  Manner manner_;
  std::vector<GuardedTensor> inputs_;
  std::vector<GuardedBuffer> prepared_;
  std::vector<GuardedTensor> outputs_;
  std::vector<void*> arguments_;
  std::vector<std::pair<std::string, GuardedBuffer>> named_;
};

std::optional<std::string> failure_on(const Machine& machine, const Example& example,
                                      const std::vector<Outcome>& outcomes, Tally& tally) {
  std::string doing = "compiling";
  try {
    const CompiledGraph compiled = compile(example.graph, {.target = machine.target});
    for (const Manner manner : {Manner{1, false, Against::End}, Manner{2, false, Against::Start},
                                Manner{5, false, Against::End}, Manner{1, true, Against::End},
                                Manner{2, true, Against::End}, Manner{5, true, Against::End}}) {
      for (std::size_t i = 0; i < outcomes.size(); ++i) {
        doing = text("call {}, {} {}", i, manner.threads,
                     manner.through_runtime ? "threads" : "shares");
        Run(example.graph, compiled, example.calls[i], manner).hold_against(outcomes[i], tally);
      }
    }
  } catch (const std::exception& error) {
    return text("{}, {}: {}", machine.name, doing, error.what());
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_failure(const Example& example, const std::vector<Machine>& on,
                                        Tally& tally) {
  const std::vector<Outcome> outcomes = outcomes_of(example);
  for (const Machine& machine : on) {
    std::optional<std::string> failure = failure_on(machine, example, outcomes, tally);
    if (!failure) continue;
    // Compiled code need not raise a fault in an element that a smaller graph no longer uses.
    if (std::ranges::any_of(outcomes, [](const Outcome& x) { return x.fault.has_value(); })) {
      return *failure + "\n" + to_string(example);
    }
    const Example smallest = shrink(example, [&](const Example& smaller) {
      Tally unused;
      const auto again = failure_on(machine, smaller, outcomes_of(smaller), unused);
      if (again) failure = again;
      return again.has_value();
    });
    return *failure + "\n" + to_string(smallest);
  }
  return std::nullopt;
}

void expect_right(const Example& example) {
  std::vector<Machine> all = machines();
  for (const Machine& machine : machines()) all.push_back(with_tiny_caches(machine));
  Tally tally;
  const std::optional<std::string> failure = find_failure(example, all, tally);
  ASSERT_FALSE(failure) << *failure;
  EXPECT_LE(tally.open * 100, tally.compared) << "the example decides too little";
}

}  // namespace firesteel::harness
