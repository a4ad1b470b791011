// include/firesteel/llm.h
#include <algorithm>
#include <new>

#include "firesteel/llm.h"
#include "llm/engine.h"
#include "support/message.h"

// NOLINTBEGIN(readability-identifier-naming): these are the names of C.
struct firesteel_llm_engine {
  std::shared_ptr<firesteel::llm::Engine> own;
};

struct firesteel_llm_request {
  std::shared_ptr<firesteel::llm::Engine> engine;
  std::shared_ptr<firesteel::llm::Request> own;
  // What the last update points to.
  std::string error;
  std::vector<firesteel_llm_value> alternatives;
  std::vector<firesteel_llm_token> tokens;
  firesteel_llm_update update;
};
// NOLINTEND(readability-identifier-naming)

namespace firesteel::llm {
namespace {

// A longer wait is made of several, so that no clock overflows.
constexpr double kLongestWait = 3600;

thread_local std::string last_error;

template <typename Action>
firesteel_status status_of(Action action) noexcept {
  const auto report = [](firesteel_status status, const std::exception& error) {
    last_error = error.what();
    return status;
  };
  try {
    action();
    return FIRESTEEL_OK;
  } catch (const QueueFull& error) {
    return report(FIRESTEEL_QUEUE_FULL, error);
  } catch (const Error& error) {
    switch (error.kind()) {
      case ErrorKind::Invalid:
      case ErrorKind::Unsupported: return report(FIRESTEEL_INVALID_ARGUMENT, error);
      case ErrorKind::OutOfMemory: return report(FIRESTEEL_OUT_OF_MEMORY, error);
      case ErrorKind::Internal: return report(FIRESTEEL_INTERNAL_ERROR, error);
      default: return report(FIRESTEEL_RUN_FAULT, error);
    }
  } catch (const std::bad_alloc& error) {
    return report(FIRESTEEL_OUT_OF_MEMORY, error);
  } catch (const std::exception& error) {
    return report(FIRESTEEL_INTERNAL_ERROR, error);
  }
}

template <typename Type>
Type* given(Type* pointer, const char* name) {
  if (pointer == nullptr) io::refuse(name, " is NULL");
  return pointer;
}

template <typename Type>
std::span<const Type> list_of(const Type* items, std::size_t count, const char* name) {
  return {count == 0 ? items : given(items, name), count};
}

template <typename Structure>
Structure or_default(const Structure* own, const Structure& usual, const char* macro) {
  if (own != nullptr && own->size != usual.size) {
    io::refuse("the structure's size is ", std::int64_t(own->size), ". Start from ", macro,
               ", of a header that is no newer than the library");
  }
  return own != nullptr ? *own : usual;
}

EngineOptions options_of(const firesteel_llm_options& own) {
  return {.threads = own.threads,
          .context_length = own.context_length,
          .cache_tokens = own.cache_tokens,
          .max_sequences = own.max_sequences,
          .max_waiting = own.max_waiting,
          .step_tokens = own.step_tokens,
          .prefix_cache = own.prefix_cache != 0,
          .speculate = own.speculate,
          .draft = own.draft != nullptr ? own.draft : ""};
}

RequestOptions options_of(const firesteel_llm_settings& own) {
  const auto if_set = [](int number) {
    return number == -1 ? std::nullopt : std::optional(number);
  };
  const auto stops = list_of(own.stop_tokens, own.stop_token_count, "stop_tokens");
  RequestOptions options{.max_new_tokens = if_set(own.max_new_tokens),
                         .sampling = {.repetition_penalty = own.repetition_penalty,
                                      .presence_penalty = own.presence_penalty,
                                      .frequency_penalty = own.frequency_penalty,
                                      .temperature = own.temperature,
                                      .top_k = own.top_k,
                                      .top_p = own.top_p,
                                      .min_p = own.min_p,
                                      .seed = own.has_seed != 0 ? own.seed : random_seed()},
                         .stop_tokens = {stops.begin(), stops.end()},
                         .ignore_eos = own.ignore_eos != 0,
                         .logprobs = if_set(own.logprobs),
                         .prompt_logprobs = own.prompt_logprobs != 0};
  for (const auto& [token, bias] : list_of(own.logit_bias, own.logit_bias_count, "logit_bias")) {
    options.sampling.logit_bias[token] = bias;
  }
  return options;
}

void keep_update(firesteel_llm_request& request, const Update& update) {
  request.error = update.error;
  request.alternatives.clear();
  request.tokens.clear();
  for (const std::vector<Token>* list : {&update.tokens, &update.prompt}) {
    for (const auto& [id, logprob, top] : *list) {
      request.tokens.push_back({id, logprob, nullptr, top.size()});
      for (const auto& [token, value] : top) request.alternatives.push_back({token, value});
    }
  }
  const firesteel_llm_value* next = request.alternatives.data();
  for (firesteel_llm_token& token : request.tokens) {
    token.top_logprobs = next;
    next += token.top_logprob_count;
  }
  static_assert(static_cast<int>(Finish::Error) == FIRESTEEL_LLM_FAILED);
  request.update = {.tokens = request.tokens.data(),
                    .token_count = update.tokens.size(),
                    .prompt = request.tokens.data() + update.tokens.size(),
                    .prompt_count = update.prompt.size(),
                    .finish = static_cast<firesteel_llm_finish>(update.finish),
                    .cached_tokens = update.cached_tokens,
                    .error = request.error.c_str()};
}

}  // namespace
}  // namespace firesteel::llm

using namespace firesteel;       // NOLINT(google-build-using-namespace)
using namespace firesteel::llm;  // NOLINT(google-build-using-namespace)

const char* firesteel_llm_last_error() { return last_error.c_str(); }

firesteel_status firesteel_llm_open(const char* folder, const firesteel_llm_options* options,
                                    firesteel_llm_engine** engine) {
  return status_of([&] {
    *given(engine, "engine") = nullptr;
    const auto own = or_default(options, FIRESTEEL_LLM_OPTIONS, "FIRESTEEL_LLM_OPTIONS");
    *engine = new firesteel_llm_engine{Engine::open(given(folder, "folder"), options_of(own))};
  });
}

void firesteel_llm_close(firesteel_llm_engine* engine) {
  if (engine != nullptr) engine->own->close();
  delete engine;
}

firesteel_status firesteel_llm_number(const firesteel_llm_engine* engine, const char* name,
                                      std::int64_t* number) {
  return status_of([&] {
    const Engine& own = *given(engine, "engine")->own;
    NamedNumbers numbers = own.statistics();
    numbers.insert(numbers.end(), {{"context_length", own.context_length()},
                                   {"vocabulary_size", own.vocabulary_size()},
                                   {"embedding_size", own.embedding_size()},
                                   {"threads", own.threads()}});
    const std::string_view wanted = given(name, "name");
    const auto found = std::ranges::find(numbers, wanted, &NamedNumbers::value_type::first);
    if (found == numbers.end()) io::refuse("the engine has no number '", wanted, "'");
    *given(number, "number") = found->second;
  });
}

firesteel_status firesteel_llm_submit(firesteel_llm_engine* engine, const std::int32_t* prompt,
                                      std::size_t length, const firesteel_llm_settings* settings,
                                      firesteel_llm_request** request) {
  return status_of([&] {
    *given(request, "request") = nullptr;
    const auto own = or_default(settings, FIRESTEEL_LLM_SETTINGS, "FIRESTEEL_LLM_SETTINGS");
    const auto tokens = list_of(prompt, length, "prompt");
    const std::shared_ptr<Engine>& owner = given(engine, "engine")->own;
    *request = new firesteel_llm_request{
        owner, owner->submit({tokens.begin(), tokens.end()}, options_of(own))};
  });
}

firesteel_status firesteel_llm_read(firesteel_llm_request* request, double seconds,
                                    const firesteel_llm_update** update) {
  return status_of([&] {
    *given(update, "update") = nullptr;
    given(request, "request")->engine->require_own();
    for (double left = seconds < 0 ? std::numeric_limits<double>::infinity() : seconds; left > 0;
         left -= kLongestWait) {
      const std::chrono::duration<double> wait(std::min(left, kLongestWait));
      if (request->own->wait(wait, /*to_end=*/false)) break;
    }
    keep_update(*request, request->own->take());
    *update = &request->update;
    if (!request->error.empty()) throw Error(ErrorKind::Runtime, request->error);
  });
}

void firesteel_llm_cancel(firesteel_llm_request* request) {
  if (request != nullptr) request->own->cancel();
}

void firesteel_llm_free(firesteel_llm_request* request) {
  firesteel_llm_cancel(request);
  delete request;
}

firesteel_status firesteel_llm_embed(firesteel_llm_engine* engine, const std::int32_t* tokens,
                                     std::size_t length, float* embedding, std::size_t size) {
  return status_of([&] {
    const std::vector<float> result =
        given(engine, "engine")->own->embed(list_of(tokens, length, "tokens"));
    if (size < result.size())
      io::refuse("an embedding needs room for ", std::ssize(result), " floats");
    std::ranges::copy(result, given(embedding, "embedding"));
  });
}
