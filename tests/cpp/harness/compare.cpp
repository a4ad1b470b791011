#include "harness/compare.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "backends/backend.h"
#include "compiler/compile.h"
#include "harness/gpu.h"
#include "harness/guarded_buffer.h"
#include "harness/random.h"
#include "support/text.h"

namespace firesteel::harness {
namespace {

using Against = GuardedBuffer::Against;

constexpr std::int64_t kVectorAlignment = 64;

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
  Gpu* gpu = nullptr;
};

struct Launched {
  const runtime::Step& step;
  std::vector<void*> buffers;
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

  Evaluation finish() {
    try {
      execute(compiled_.main, call_.parameters);
    } catch (const Error&) {
      check_guards();
      throw;
    }
    check_guards();
    Evaluation results;
    for (const GuardedTensor& output : outputs_) results.outputs.push_back(output.read());
    for (const Update& update : graph_.updates) {
      results.updates.push_back(inputs_[update.input].read());
    }
    return results;
  }

 private:
  void check_guards() const {
    for (const auto& [label, buffer] : named_) {
      if (!buffer.guards_are_intact()) throw Mismatch("a write next to " + label);
    }
    const auto intact = [](const GuardedTensor& tensor) { return tensor.guards_are_intact(); };
    if (!std::ranges::all_of(inputs_, intact) || !std::ranges::all_of(outputs_, intact)) {
      throw Mismatch("a write between the elements of a strided tensor");
    }
  }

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
    std::vector<Launched> chain;
    for (std::size_t i = 0; i < plan.steps.size(); ++i) {
      const runtime::Step& step = plan.steps[i];
      std::vector<void*> buffers;
      for (const runtime::Place& place : step.buffers) {
        switch (place.kind) {
          case runtime::Place::Kind::Argument: buffers.push_back(arguments_.at(place.index)); break;
          case runtime::Place::Kind::Arena:
            buffers.push_back(arena.data() + values[place.index]);
            break;
          case runtime::Place::Kind::Literal:
            buffers.push_back(const_cast<std::byte*>(plan.literals[place.index]->data()));
            break;
          case runtime::Place::Kind::Block: throw std::logic_error("only the runtime has blocks");
        }
        if (place.shift < 0) continue;
        buffers.back() = static_cast<std::byte*>(buffers.back()) + values[place.shift];
      }
      if (manner_.gpu == nullptr) {
        chain.push_back({step, buffers});
        if (i + 1 == plan.steps.size() || plan.steps[i + 1].link != runtime::Step::Link::Chained) {
          execute_chain(std::exchange(chain, {}), parameters, values[step.tasks], scratch);
        }
        continue;
      }
      std::fill_n(scratch.data(), scratch.bytes(), std::byte{0xff});
      manner_.gpu->run(plan, i, values, buffers, parameters, scratch.data(), memory_of(plan));
    }
  }

  std::vector<std::span<const std::byte>> memory_of(const runtime::Plan& plan) const {
    std::vector<std::span<const std::byte>> all;
    for (const auto& [label, buffer] : named_) all.emplace_back(buffer.data(), buffer.bytes());
    for (const auto& literal : plan.literals) all.emplace_back(*literal);
    return all;
  }

  // The last share goes first, and finds nothing in the scratch space that another one left.
  // Each band of a chain is a share.
  void execute_chain(const std::vector<Launched>& chain, const Integers& parameters,
                     std::int64_t tasks, const GuardedBuffer& scratch) {
    const std::int64_t shares = chain.size() > 1 ? tasks : manner_.threads;
    for (std::int64_t share = shares - 1; share >= 0; --share) {
      const std::int64_t begin = tasks * share / shares;
      const std::int64_t end = tasks * (share + 1) / shares;
      if (begin >= end) continue;
      std::fill_n(scratch.data(), scratch.bytes(), std::byte{0xff});
      for (const Launched& own : chain) {
        std::int32_t fault = 0;
        const auto crash = crash_address([&] {
          own.step.function(own.buffers.data(), parameters.data(), begin, end, scratch.data(),
                            &fault);
        });
        if (crash) throw Mismatch(text("{} crashed at {}", own.step.name, describe(*crash)));
        if (fault == 0) continue;
        throw Error(own.step.faults.at(fault - 1).kind, own.step.faults.at(fault - 1).message);
      }
    }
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

void try_on(const std::string& name, const std::shared_ptr<const Backend>& backend,
            const Example& example, const std::vector<Outcome>& outcomes, Tally& tally) {
  std::string doing = "compiling";
  try {
    const CompiledGraph compiled = compile(example.graph, {.backend = backend});
    for (const Manner manner : {Manner{1, false, Against::End}, Manner{2, false, Against::Start},
                                Manner{5, false, Against::End}, Manner{1, true, Against::End},
                                Manner{2, true, Against::End}, Manner{5, true, Against::End}}) {
      for (std::size_t i = 0; i < outcomes.size(); ++i) {
        doing = text("call {}, {} {}", i, manner.threads,
                     manner.through_runtime ? "threads" : "shares");
        const auto run = [&] {
          return Run(example.graph, compiled, example.calls[i], manner).finish();
        };
        judge(example.graph, outcomes[i], run, tally);
      }
    }
  } catch (const std::exception& error) {
    throw Mismatch(text("{}, {}: {}", name, doing, error.what()));
  }
}

void try_on_gpu(const cuda::Device& device, const Walk& walk, GpuRecord* record,
                const Example& example, const std::vector<Outcome>& outcomes, Tally& tally) {
  Gpu gpu(device, walk, record);
  try {
    const CompiledGraph compiled = gpu.compile(example.graph);
    for (std::size_t i = 0; i < outcomes.size(); ++i) {
      // That aligns the tensors.
      const Manner manner{1, false, Against::Start, &gpu};
      const auto run = [&] {
        return Run(example.graph, compiled, example.calls[i], manner).finish();
      };
      judge(example.graph, outcomes[i], run, tally);
    }
  } catch (const std::exception& error) {
    throw Mismatch(text("on a GPU, with\n{}{}", gpu.schedules(), error.what()));
  }
}

}  // namespace

Trial emulated_on(const cuda::Device& device, const Walk& walk, GpuRecord* record) {
  return std::bind_front(try_on_gpu, device, walk, record);
}

Trial compiled_for(const Machine& machine, const Walk& walk) {
  return std::bind_front(try_on, machine.name + (walk.empty() ? "" : " and other schedules"),
                         backend_after(walk, machine.target));
}

Trial compiled_by(const std::shared_ptr<const Backend>& backend) {
  return std::bind_front(try_on, backend->description(), backend);
}

void expect_right(const Example& example) {
  std::vector<Trial> trials;
  for (const Machine& machine : machines()) {
    trials.push_back(compiled_for(machine));
    trials.push_back(compiled_for(with_tiny_caches(machine)));
  }
  for (const std::uint64_t seed : seeds(1)) {
    const std::uint64_t own = seed + example.graph.nodes.size();
    const Machine& machine = machines()[own % machines().size()];
    trials.push_back(
        compiled_for(own % 2 == 0 ? with_tiny_caches(machine) : machine, random_walk(own)));
  }
  Tally tally;
  const std::optional<std::string> failure = find_failure(example, trials, tally);
  ASSERT_FALSE(failure) << *failure;
  EXPECT_LE(tally.open * 100, tally.compared) << "the example decides too little";
}

}  // namespace firesteel::harness
