// What firesteel.llm is built on. Nothing here may import torch.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <limits>

#include "bindings.h"
#include "llm/engine.h"
#include "llm/model/write_weights.h"
#include "support/message.h"
#include "without_gil.h"

namespace firesteel::python {
namespace {

using Seconds = std::chrono::duration<double>;
using Tokens = std::vector<std::int32_t>;

// Often enough for Ctrl-C, and so seldom that waiting for the GIL costs little.
constexpr Seconds kSignalInterval(0.1);

struct EngineHandle {
  std::shared_ptr<llm::Engine> engine;
};

// It keeps its engine running.
struct RequestHandle {
  std::shared_ptr<llm::Engine> engine;
  std::shared_ptr<llm::Request> request;

  RequestHandle(std::shared_ptr<llm::Engine> engine, std::shared_ptr<llm::Request> request)
      : engine(std::move(engine)), request(std::move(request)) {}
  RequestHandle(const RequestHandle&) = delete;
  RequestHandle& operator=(const RequestHandle&) = delete;
  ~RequestHandle() { request->cancel(); }
};

std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

// Python's integers have no bounds, and one that is too large should be named like any bad value.
std::int32_t int_of(nb::handle number, std::string_view name) {
  const nb::object index = nb::steal(PyNumber_Index(number.ptr()));
  if (!index.is_valid()) throw nb::python_error();
  std::int32_t value = 0;
  if (!nb::try_cast(index, value)) io::refuse(name, " has a number that is far too large");
  return value;
}

std::optional<int> optional_int_of(nb::handle number, std::string_view name) {
  return number.is_none() ? std::nullopt : std::optional(int_of(number, name));
}

Tokens tokens_of(nb::handle numbers, std::string_view name) {
  Tokens tokens;
  for (const nb::handle number : numbers) tokens.push_back(int_of(number, name));
  return tokens;
}

void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void open_engine(EngineHandle* handle, const nb::bytes& folder, nb::handle threads,
                 nb::handle context_length, nb::handle cache_tokens, nb::handle max_sequences,
                 nb::handle max_waiting, nb::handle step_tokens, bool prefix_cache,
                 nb::handle speculate, const nb::bytes& draft) {
  const std::string path = path_of(folder);
  const llm::EngineOptions options{int_of(threads, "threads"),
                                   int_of(context_length, "context_length"),
                                   int_of(cache_tokens, "cache_tokens"),
                                   int_of(max_sequences, "max_sequences"),
                                   int_of(max_waiting, "max_waiting"),
                                   int_of(step_tokens, "step_tokens"),
                                   prefix_cache,
                                   int_of(speculate, "speculate"),
                                   path_of(draft)};
  const WithoutGil unlocked;
  new (handle) EngineHandle{llm::Engine::open(path, options)};
}

RequestHandle* submit(const EngineHandle& handle, nb::handle prompt, nb::handle max_new_tokens,
                      float temperature, nb::handle top_k, float top_p, float min_p,
                      float repetition_penalty, float presence_penalty, float frequency_penalty,
                      nb::handle logit_bias, nb::handle seed, nb::handle stop_tokens,
                      bool ignore_eos, nb::handle logprobs, bool prompt_logprobs) {
  llm::RequestOptions options{.max_new_tokens = optional_int_of(max_new_tokens, "max_new_tokens"),
                              .sampling = {.repetition_penalty = repetition_penalty,
                                           .presence_penalty = presence_penalty,
                                           .frequency_penalty = frequency_penalty,
                                           .temperature = temperature,
                                           .top_k = int_of(top_k, "top_k"),
                                           .top_p = top_p,
                                           .min_p = min_p},
                              .stop_tokens = tokens_of(stop_tokens, "stop_tokens"),
                              .ignore_eos = ignore_eos,
                              .logprobs = optional_int_of(logprobs, "logprobs"),
                              .prompt_logprobs = prompt_logprobs};
  for (const nb::handle token : logit_bias) {
    const double bias = PyFloat_AsDouble(nb::object(logit_bias[token]).ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    options.sampling.logit_bias[int_of(token, "logit_bias")] = static_cast<float>(bias);
  }
  if (!seed.is_none()) {
    options.sampling.seed = PyLong_AsUnsignedLongLongMask(seed.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
  } else {
    options.sampling.seed = llm::random_seed();
  }
  return new RequestHandle(
      handle.engine, handle.engine->submit(tokens_of(prompt, "the prompt"), std::move(options)));
}

llm::Update read(const RequestHandle& handle, std::optional<double> timeout, bool to_end) {
  handle.engine->require_own();
  Seconds left(timeout.value_or(std::numeric_limits<double>::infinity()));
  for (; left > Seconds::zero(); left -= kSignalInterval) {
    check_signals();
    const WithoutGil unlocked;
    if (handle.request->wait(std::min(left, kSignalInterval), to_end)) break;
  }
  return handle.request->take();
}

std::vector<std::vector<float>> embed(const EngineHandle& handle, nb::handle inputs) {
  std::vector<Tokens> lists;
  for (const nb::handle input : inputs) {
    handle.engine->check_tokens(lists.emplace_back(tokens_of(input, "an input")), "an input");
  }
  std::vector<std::vector<float>> embeddings;
  for (const Tokens& tokens : lists) {
    check_signals();
    const WithoutGil unlocked;
    embeddings.push_back(handle.engine->embed(tokens));
  }
  return embeddings;
}

void bind_updates(nb::module_& module) {
  nb::class_<llm::Token>(module, "Token")
      .def_ro("id", &llm::Token::id)
      .def_ro("logprob", &llm::Token::logprob)
      .def_prop_ro("top_logprobs", [](const llm::Token& token) {
        nb::list pairs;
        for (const auto& [id, value] : token.top_logprobs) pairs.append(nb::make_tuple(id, value));
        return pairs;
      });
  nb::class_<llm::Update>(module, "Update")
      .def_ro("tokens", &llm::Update::tokens)
      .def_ro("prompt", &llm::Update::prompt)
      .def_ro("error", &llm::Update::error)
      .def_ro("cached_tokens", &llm::Update::cached_tokens)
      .def_prop_ro("finish_reason", [](const llm::Update& update) -> nb::object {
        constexpr std::array kReasons = {"stop", "length", "cancelled", "error"};
        if (update.finish == llm::Finish::None) return nb::none();
        return nb::str(kReasons.at(static_cast<int>(update.finish) - 1));
      });
  nb::class_<RequestHandle>(module, "Request")
      .def_prop_ro("id", [](const RequestHandle& handle) { return handle.request->id(); })
      .def("cancel", [](const RequestHandle& handle) { handle.request->cancel(); })
      .def("read", raising_value_error(read), nb::arg("timeout") = nb::none(), nb::kw_only(),
           nb::arg("to_end") = false);
}

void bind_engine(nb::module_& module) {
  using nb::arg;
  using Handle = const EngineHandle&;
  const llm::EngineOptions usual;
  nb::class_<EngineHandle>(module, "Engine")
      .def("__init__", raising_value_error(open_engine), arg("folder"), nb::kw_only(),
           arg("threads") = 0, arg("context_length") = 0, arg("cache_tokens") = 0,
           arg("max_sequences") = usual.max_sequences, arg("max_waiting") = usual.max_waiting,
           arg("step_tokens") = usual.step_tokens, arg("prefix_cache") = true, arg("speculate") = 0,
           arg("draft") = nb::bytes(""))
      .def_prop_ro("kind",
                   [](Handle own) { return own.engine->is_causal() ? "causal" : "embedding"; })
      .def_prop_ro("context_length", [](Handle own) { return own.engine->context_length(); })
      .def_prop_ro("vocabulary_size", [](Handle own) { return own.engine->vocabulary_size(); })
      .def_prop_ro("embedding_size", [](Handle own) { return own.engine->embedding_size(); })
      .def_prop_ro("threads", [](Handle own) { return own.engine->threads(); })
      .def("submit", raising_value_error(submit), arg("prompt"), nb::kw_only(),
           arg("max_new_tokens") = nb::none(), arg("temperature") = 1.0, arg("top_k") = 0,
           arg("top_p") = 1.0, arg("min_p") = 0.0, arg("repetition_penalty") = 1.0,
           arg("presence_penalty") = 0.0, arg("frequency_penalty") = 0.0,
           arg("logit_bias") = nb::dict(), arg("seed") = nb::none(),
           arg("stop_tokens") = nb::tuple(), arg("ignore_eos") = false,
           arg("logprobs") = nb::none(), arg("prompt_logprobs") = false)
      .def("embed", raising_value_error(embed))
      .def("fileno", raising_value_error(+[](Handle own) { return own.engine->watch(); }))
      .def("take_ready", raising_value_error(+[](Handle own) { return own.engine->take_ready(); }))
      .def("statistics", raising_value_error(+[](Handle own) {
             nb::dict numbers;
             for (const auto& [name, value] : own.engine->statistics()) numbers[name] = value;
             return numbers;
           }))
      .def("close", [](Handle own) {
        const WithoutGil unlocked;
        own.engine->close();
      });
}

void write_weights(const nb::bytes& archive, const nb::bytes& folder, const std::string& quantize) {
  const std::array paths = {path_of(archive), path_of(folder)};
  const WithoutGil unlocked;
  llm::write_weights(paths[0], paths[1], quantize);
}

}  // namespace

void bind_llm(nb::module_ module) {
  module.attr("FORMAT_VERSION") = llm::kFormatVersion;
  module.attr("MOST_TOP_LOGPROBS") = llm::kMostTopLogprobs;
  const nb::exception<llm::QueueFull> queue_full(module, "QueueFull", PyExc_RuntimeError);
  bind_updates(module);
  bind_engine(module);
  module.def("write_weights", raising_value_error(write_weights));
}

}  // namespace firesteel::python
