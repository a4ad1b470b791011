// Compiled functions, and above all those with `fullgraph`, whose arguments pick the code.
#include <algorithm>
#include <atomic>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "firesteel/compile.h"
#include "frontends/cpp/argument_guards.h"
#include "frontends/cpp/session.h"
#include "ir/reference/array.h"
#include "support/message.h"

namespace firesteel::cpp {
namespace {

// Checking and binding new sizes takes microseconds, so the outcomes are kept.
constexpr std::size_t kMostBindings = 4096;

std::string describe(const Word& word) {
  return word.kind == Word::Kind::Real ? text("{}", std::bit_cast<double>(word.bits))
                                       : text("{}", word.bits);
}

std::string explain_words(const std::vector<Word>& now, const std::vector<Word>& before) {
  const auto [ours, theirs] = std::ranges::mismatch(now, before);
  const auto argument =
      std::ranges::count(now.begin(), ours, Word::Kind::Argument, &Word::kind) - 1;
  if (ours == now.end() || theirs == before.end() || ours->kind == Word::Kind::Text) {
    return text("argument {} has another string", argument);
  }
  return text("argument {} has the {} {}, and had {}", argument,
              ours->kind == Word::Kind::Length ? "length" : "number", describe(*ours),
              describe(*theirs));
}

// The code for one kind of arguments, and the guards that say which.
struct Version {
  const void* types = nullptr;
  std::vector<Word> words;
  ArgumentGuards guards;
  std::vector<Assumption> assumptions;

  Graph graph;
  std::shared_ptr<const Executable> code;
  std::vector<Tensor> captured;  // The inputs after the arguments.
  std::vector<std::string> labels;
  ResultPlan results;
  Shape integer_results;
  std::shared_ptr<const void> pattern;

  std::shared_ptr<const Binding> only_binding;  // If there are no symbols.
  mutable std::mutex mutex;
  mutable std::map<std::vector<std::int64_t>, std::shared_ptr<const Binding>> bindings;
  std::atomic<const Version*> next = nullptr;

  // Whether the guards hold, but for the assumptions. If not, `reason` may be asked for.
  bool matches(const void* given_types, const Leaves& arguments, std::vector<std::int64_t>& values,
               std::string* reason = nullptr) const {
    const auto refuse = [&](const auto& explain) {
      if (reason != nullptr) *reason = explain();
      return false;
    };
    if (given_types != types) return refuse([] { return "the arguments have other C++ types"; });
    if (arguments.words != words)
      return refuse([&] { return explain_words(arguments.words, words); });
    const std::optional<int> misfit = guards.find_misfit(arguments, values);
    return !misfit || refuse([&] { return guards.explain(*misfit, arguments, values, labels); });
  }

  // Why the graph is not right for these values of the symbols, or nothing.
  std::string find_broken_assumption(SymbolValues values) const {
    const auto explain = [&](std::string_view need) {
      return text("the symbols are {}, but the code needs {}", io::concatenate(values), need);
    };
    try {
      for (const Assumption& assumption : assumptions) {
        if (!assumption.holds(values)) return explain(assumption.text);
      }
    } catch (const Error& error) {
      return explain(text("others: {}", error.what()));
    }
    return "";
  }

  // Null if an assumption is broken.
  std::shared_ptr<const Binding> bind(const std::vector<std::int64_t>& values) const {
    if (only_binding) return only_binding;
    const std::scoped_lock lock(mutex);
    if (const auto known = bindings.find(values); known != bindings.end()) return known->second;
    if (bindings.size() >= kMostBindings) bindings.clear();
    if (!find_broken_assumption(values).empty()) return bindings[values] = nullptr;
    return bindings[values] = std::make_shared<const Binding>(results, values);
  }

  Outcome run(const Leaves& arguments, const Binding& binding, SymbolValues values) const {
    std::span<const Tensor* const> inputs(arguments.tensors);
    std::vector<const Tensor*> all;
    if (!captured.empty()) {
      all.reserve(inputs.size() + captured.size());
      all.assign(inputs.begin(), inputs.end());
      for (const Tensor& tensor : captured) all.push_back(&tensor);
      inputs = all;
    }
    if (const auto overlaps = find_overlaps(*code, inputs); !overlaps.empty()) {
      fail(ErrorKind::Invalid,
           "{} is written, so with fullgraph it must not share memory with {}. Pass a clone()",
           labels[overlaps[0].first], labels[overlaps[0].second]);
    }
    std::vector<Tensor> outputs = binding.allocate_outputs();
    Found found = cpp::run(*code, inputs, outputs, values,
                           takes_seed(*code, inputs.size()) ? next_seed() : 0);
    return {pattern.get(), binding.results(inputs, std::move(outputs), found),
            values_of(integer_results, values, found.sizes)};
  }
};

class VersionTracer final : public Tracer {
 public:
  VersionTracer(Version& version, Versions& versions)
      : version_(version), versions_(versions), session_(versions, true) {}

  void begin(const Leaves& arguments) override {
    Trace& trace = session_.trace();
    const std::vector<int> owners = arguments_of_tensors(arguments);
    const Here here({}, "the start of a fullgraph function", 0);
    version_.words = arguments.words;
    for (int i = 0; i < std::ssize(arguments.tensors); ++i) {
      Tensor& tensor = *arguments.tensors[i];
      std::uint64_t key = mix(mix(0, i), tensor.dim());
      auto& [type, strides] =
          traced_.tensors.emplace_back(TracedArguments::Layout{{tensor.dtype()}});
      for (const std::int64_t size : Access::shape(tensor)) {
        type.shape.push_back(symbolic(size, ++key));
      }
      for (const std::int64_t stride : Access::memory(tensor).strides) {
        strides.push_back(symbolic(stride, ++key));
      }
      tensor = trace.handle(
          trace.add_input(tensor, type.shape, strides, false, label_of_tensor(owners, i)), here);
      held_tensors_.push_back(tensor);
    }
    for (SymInt* const integer : arguments.integers) {
      const Size size = symbolic(Access::value(*integer), traced_.integers.size());
      traced_.integers.push_back(size);
      held_integers_.push_back(*integer = trace.symbolic(size));
    }
  }

  std::vector<Word> identity(const Leaves& leaves) const override {
    std::vector<Word> words = leaves.words;
    const auto add = [&](const void* address) {
      words.push_back({Word::Kind::Integer, reinterpret_cast<std::intptr_t>(address)});
    };
    for (const Tensor* const tensor : leaves.tensors) add(Access::indirect(*tensor));
    for (const SymInt* const integer : leaves.integers) {
      add(Access::formula(*integer));
      words.push_back({Word::Kind::Integer, Access::value(*integer)});
    }
    return words;
  }

  void end(const Leaves& results, std::shared_ptr<const void> pattern) override {
    const std::vector<aten::Tensor> wanted = session_.operands(
        {results.tensors.begin(), results.tensors.end()}, Here({}, "the end of the body", 0));
    Trace& trace = session_.trace();
    Ending ending = trace.end(wanted, true);
    const Symbols& symbols = trace.symbols();
    for (SymInt* const integer : results.integers) {
      version_.integer_results.push_back(trace.size_of(std::exchange(*integer, 0)));
    }
    // A tensor that has been moved from is the cheapest to copy.
    for (Tensor* const tensor : results.tensors) const Tensor dropped = std::move(*tensor);
    version_.pattern = std::move(pattern);
    version_.guards = ArgumentGuards(traced_, static_cast<int>(symbols.values().size()));
    version_.assumptions = symbols.assumptions();
    version_.graph = substituted(std::move(ending.graph), symbols.replacements());
    version_.captured.assign(ending.inputs.begin() + std::ssize(traced_.tensors),
                             ending.inputs.end());
    version_.labels = std::move(ending.labels);
    version_.results = std::move(ending.results);
    // The trace itself has shown that the graph is right for the values at hand.
    const auto binding = std::make_shared<const Binding>(version_.results, symbols.values());
    version_.bindings[{symbols.values().begin(), symbols.values().end()}] = binding;
    if (symbols.values().empty()) version_.only_binding = binding;
  }

 private:
  Size symbolic(std::int64_t number, std::uint64_t key) {
    const bool varies = versions_.history().varies(key, number);
    return versions_.options().dynamic.value_or(varies)
               ? session_.trace().symbols().symbol_for(number)
               : Size(number);
  }

  Version& version_;
  Versions& versions_;
  Session session_;
  TracedArguments traced_;
  // So that nothing else comes to have their identities.
  std::vector<Tensor> held_tensors_;
  std::vector<SymInt> held_integers_;
};

}  // namespace

struct Function::State {
  explicit State(const CompileOptions& options) : versions(options) {}

  std::optional<Outcome> run_known(const void* types, const Leaves& arguments) const {
    std::vector<std::int64_t> values;
    for (const Version* version = first; version != nullptr; version = version->next) {
      if (!version->matches(types, arguments, values)) continue;
      if (const auto binding = version->bind(values))
        return version->run(arguments, *binding, values);
    }
    return std::nullopt;
  }

  bool knows(const void* types, const Leaves& arguments) const {
    std::vector<std::int64_t> values;
    return std::ranges::any_of(whole, [&](const auto& version) {
      return version->matches(types, arguments, values) && version->bind(values);
    });
  }

  // Why the newest version for these C++ types does not serve.
  std::string explain_miss(const void* types, const Leaves& arguments) const {
    if (whole.empty()) return "";
    const auto kin = std::find_if(whole.rbegin(), whole.rend(),
                                  [&](const auto& version) { return version->types == types; });
    const Version& version = kin != whole.rend() ? **kin : *whole.back();
    std::vector<std::int64_t> values;
    std::string reason;
    return version.matches(types, arguments, values, &reason)
               ? version.find_broken_assumption(values)
               : reason;
  }

  void add_version(const void* types, const Leaves& arguments,
                   const std::function<void(Tracer&)>& trace) {
    const std::scoped_lock lock(compiling);
    if (knows(types, arguments)) return;  // Another thread was quicker.
    const std::string reason = explain_miss(types, arguments);
    auto version = std::make_unique<Version>();
    version->types = types;
    {
      VersionTracer tracer(*version, versions);
      trace(tracer);
    }
    // Only now, so that a mistake in the arguments is told as what it is.
    if (std::ssize(whole) >= versions.options().recompile_limit) {
      fail(
          ErrorKind::Unsupported,
          "a fullgraph function needs more than {} versions (recompile_limit). This time: {}. Pass "
          "a number that changes as a SymInt or a tensor",
          whole.size(), reason);
    }
    version->code = versions.compile(version->graph);
    versions.note_compile(reason);
    versions.note_end_of_call();
    std::atomic<const Version*>& link = whole.empty() ? first : whole.back()->next;
    link = whole.emplace_back(std::move(version)).get();
  }

  Versions versions;
  std::mutex compiling;
  std::vector<std::unique_ptr<Version>> whole;
  // The same as a list, which calls walk without a lock. It only grows.
  std::atomic<const Version*> first = nullptr;
};

Function::Function(const CompileOptions& options) : state_(std::make_unique<State>(options)) {}

Function::~Function() = default;

bool Function::runs_whole() const {
  return state_->versions.options().fullgraph && Session::current() == nullptr;
}

void Function::run_body(const Leaves& arguments, const Body& body) const {
  Session* const outer = Session::current();
  if (outer == nullptr) {
    Session(state_->versions, false).run(arguments, body);
    return state_->versions.note_end_of_call();
  }
  std::optional<Session::Unbroken> unbroken;
  if (state_->versions.options().fullgraph)
    unbroken.emplace(*outer, Session::Unbroken::Cause::Fullgraph);
  body();
}

Outcome Function::run_whole(const void* types, const Leaves& arguments,
                            const std::function<void(Tracer&)>& trace) const {
  if (std::optional<Outcome> outcome = state_->run_known(types, arguments))
    return std::move(*outcome);
  state_->add_version(types, arguments, trace);
  if (std::optional<Outcome> outcome = state_->run_known(types, arguments))
    return std::move(*outcome);
  fail(ErrorKind::Invalid, "the arguments of a fullgraph function changed while it was traced");
}

CompileStatistics Function::statistics() const { return state_->versions.statistics(); }

}  // namespace firesteel::cpp
