// Compiles a function over tensors, numbers and containers of them.
//
//   auto swish = firesteel::compile([](const Tensor& x) { return x * sigmoid(x); });
//   const Tensor y = swish(x);
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "firesteel/error.h"
#include "firesteel/tree.h"

namespace firesteel {

struct CompileOptions {
  // One of torch.compile's modes.
  std::string mode = "default";
  // Whether sizes are symbols: from the start, never, or by default once they have changed.
  std::optional<bool> dynamic = std::nullopt;
  // By default the body runs on every call, and its trace picks the code. With `fullgraph` it runs
  // only to compile: the arguments pick the code, and reading a value is an error.
  bool fullgraph = false;
  // A promise that the elements of captured tensors do not change, so they may be packed once.
  bool freeze = false;
  // "int8" multiplies by captured weights in 8 bits, which changes results a little. It implies
  // `freeze`.
  std::string quantize = {};
  // How many versions of a graph are kept. One more replaces the one that was used longest ago, or
  // with `fullgraph` is an error.
  int recompile_limit = 8;
  // "bfloat16" rounds what float32 products multiply, which is faster where the CPU has it.
  std::string precision = "float32";
};

struct CompileStatistics {
  int compiles = 0;  // Graphs that have been compiled.
  int versions = 0;  // Those that are kept.
  int quantized_products = 0;
  std::vector<std::string> recompiles;    // Why a graph was compiled again; the last 100.
  std::vector<std::string> graph_breaks;  // Each place once.
};

namespace cpp {

using Body = std::function<void()>;

// Runs `body` as a part of the trace that is under way, or else as a compiled function would.
FIRESTEEL_EXPORT void run_fused(const Body& body);
// Turns tensors that a trace has computed into plain ones.
FIRESTEEL_EXPORT void settle(const Leaves& leaves);

// The tracing of one version of a `fullgraph` function.
class Tracer {
 public:
  virtual ~Tracer() = default;
  // Replaces the leaves of copies of the arguments with traced ones.
  virtual void begin(const Leaves& arguments) = 0;
  // Equal for a tree before and after, unless something was assigned to it.
  virtual std::vector<Word> identity(const Leaves& leaves) const = 0;
  // `pattern` owns the leaves of `results`. Each call fills in a copy of it.
  virtual void end(const Leaves& results, std::shared_ptr<const void> pattern) = 0;
};

struct Outcome {
  const void* pattern;
  std::vector<Tensor> tensors;
  std::vector<std::int64_t> integers;
};

// All of a compiled function that does not depend on its C++ type.
class FIRESTEEL_EXPORT Function {
 public:
  explicit Function(const CompileOptions& options);
  ~Function();

  // Whether a call goes to `run_whole`. Within another trace, the body becomes a part of that.
  bool runs_whole() const;
  void run_body(const Leaves& arguments, const Body& body) const;
  // `types` tells calls with different C++ types apart.
  Outcome run_whole(const void* types, const Leaves& arguments,
                    const std::function<void(Tracer&)>& trace) const;
  CompileStatistics statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Calls `callable`, and gives an empty tuple for void.
template <typename Callable, typename... Arguments>
auto invoke_for_value(Callable& callable, Arguments&&... arguments) {
  if constexpr (std::is_void_v<std::invoke_result_t<Callable&, Arguments&&...>>) {
    std::invoke(callable, std::forward<Arguments>(arguments)...);
    return std::tuple<>();
  } else {
    return std::invoke(callable, std::forward<Arguments>(arguments)...);
  }
}

template <typename Argument, typename Bare = std::remove_reference_t<Argument>>
constexpr bool kIsAssignable =
    std::is_lvalue_reference_v<Argument> && std::is_same_v<Bare, std::decay_t<Bare>> &&
    std::is_move_assignable_v<Bare>;

// A copy of an argument as the body gets it: an lvalue, which is const if the argument is.
template <typename Argument>
using CopyReference = std::conditional_t<std::is_const_v<std::remove_reference_t<Argument>>,
                                         const std::decay_t<Argument>&, std::decay_t<Argument>&>;

// Its address stands for the types.
template <typename... Types>
inline char type_tag;

}  // namespace cpp

// What `compile` returns. Copies share the callable and the code, and any number of threads may
// call at once if the callable allows that.
template <typename Callable>
class Compiled {
 public:
  Compiled(Callable callable, const CompileOptions& options)
      : callable_(std::make_shared<Callable>(std::move(callable))),
        function_(std::make_shared<const cpp::Function>(options)) {}

  template <typename... Arguments>
  std::decay_t<std::invoke_result_t<Callable&, Arguments&&...>> operator()(
      Arguments&&... arguments) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Callable&, Arguments&&...>>) {
      run(std::forward<Arguments>(arguments)...);
    } else {
      return run(std::forward<Arguments>(arguments)...);
    }
  }

  CompileStatistics statistics() const { return function_->statistics(); }

 private:
  template <typename... Arguments>
  using Result =
      decltype(cpp::invoke_for_value(std::declval<Callable&>(), std::declval<Arguments>()...));

  template <typename... Arguments>
  Result<Arguments...> run(Arguments&&... arguments) const {
    if (function_->runs_whole()) {
      if constexpr (cpp::kAreTrees<Result<Arguments...>, std::decay_t<Arguments>...>) {
        return run_whole(std::index_sequence_for<Arguments...>(),
                         std::forward<Arguments>(arguments)...);
      } else {
        throw Error(ErrorKind::Invalid,
                    "with fullgraph, the arguments and the result must be tensors, numbers, "
                    "strings, standard containers of them or structs with fields()");
      }
    }
    std::optional<Result<Arguments...>> result;
    const auto body = [&] {
      result.emplace(cpp::invoke_for_value(*callable_, std::forward<Arguments>(arguments)...));
    };
    function_->run_body(cpp::Leaves::of(arguments...), std::cref(body));
    cpp::settle(cpp::Leaves::of(*result));
    return std::move(*result);
  }

  template <std::size_t... kIndex, typename... Arguments>
  Result<Arguments...> run_whole(std::index_sequence<kIndex...> /*unused*/,
                                 Arguments&&... arguments) const {
    // The result, and the new values of arguments that the body assigned to.
    using Pattern = std::tuple<Result<Arguments...>, std::optional<std::decay_t<Arguments>>...>;
    const auto trace = [&](cpp::Tracer& tracer) {
      std::tuple<std::decay_t<Arguments>...> copies(arguments...);
      tracer.begin(cpp::Leaves::of(std::get<kIndex>(copies)...));
      const auto identities = [&] {
        return std::vector<std::vector<cpp::Word>>{
            tracer.identity(cpp::Leaves::of(std::get<kIndex>(copies)))...};
      };
      const auto before = identities();
      // Whatever can be is passed as an lvalue, so that one version serves lvalues and rvalues.
      constexpr bool kAsLvalues = std::is_invocable_v<Callable&, cpp::CopyReference<Arguments>...>;
      auto result = cpp::invoke_for_value(
          *callable_,
          static_cast<std::conditional_t<kAsLvalues || std::is_lvalue_reference_v<Arguments>,
                                         cpp::CopyReference<Arguments>, Arguments&&>>(
              std::get<kIndex>(copies))...);
      const auto after = identities();
      const auto pattern = std::make_shared<Pattern>(
          std::move(result),
          (kAsLvalues || std::is_lvalue_reference_v<Arguments>) && before[kIndex] != after[kIndex]
              ? std::make_optional(std::move(std::get<kIndex>(copies)))
              : std::optional<std::decay_t<Arguments>>()...);
      tracer.end(cpp::Leaves::of(*pattern), pattern);
    };
    cpp::Outcome outcome = function_->run_whole(&cpp::type_tag<Pattern>,
                                                cpp::Leaves::of(arguments...), std::cref(trace));

    Pattern filled = *static_cast<const Pattern*>(outcome.pattern);
    const cpp::Leaves leaves = cpp::Leaves::of(filled);
    for (std::size_t i = 0; i < leaves.tensors.size(); ++i) {
      *leaves.tensors[i] = std::move(outcome.tensors[i]);
    }
    for (std::size_t i = 0; i < leaves.integers.size(); ++i) {
      *leaves.integers[i] = outcome.integers[i];
    }
    (assign<Arguments>(arguments, std::get<kIndex + 1>(filled)), ...);
    return std::move(std::get<0>(filled));
  }

  template <typename Argument, typename Target, typename Value>
  static void assign([[maybe_unused]] Target& target,
                     [[maybe_unused]] std::optional<Value>& value) {
    if constexpr (cpp::kIsAssignable<Argument>) {
      if (value) target = std::move(*value);
    }
  }

  std::shared_ptr<Callable> callable_;
  std::shared_ptr<const cpp::Function> function_;
};

template <typename Callable>
Compiled<Callable> compile(Callable callable, const CompileOptions& options = {}) {
  return {std::move(callable), options};
}

}  // namespace firesteel
