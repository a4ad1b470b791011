#include "llm/engine.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <functional>
#include <limits>

#include "llm/scheduler.h"
#include "runtime/executable/context.h"
#include "support/message.h"

namespace firesteel::llm {
namespace {

constexpr int kMostInt = std::numeric_limits<int>::max();
constexpr int kMostSequences = 1024;
constexpr int kMostStepTokens = 1 << 16;
constexpr int kMostGuesses = 15;
constexpr int kGuessesOfADraft = 4;
// Models of one family pad their vocabularies to different multiples.
constexpr int kMostPadding = 512;
// By default the cache may grow to this share of the machine's memory.
constexpr std::int64_t kMemoryForOneOfCache = 4;
// What is kept only in case a prefix comes again, unless the caller has sized the cache.
constexpr std::int64_t kMostIdleBytes = std::int64_t{1} << 30;

void require_range(const char* name, std::int64_t value, std::int64_t least, std::int64_t most) {
  if (value >= least && value <= most) return;
  io::refuse(name, " is ", value, ", but must be ",
             most == kMostInt ? io::concatenate("at least ", least)
                              : io::concatenate("from ", least, " to ", most));
}

// A container sees its own control group as the root.
std::int64_t usable_memory() {
  const std::int64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::int64_t limit = 0;
  std::ifstream("/sys/fs/cgroup/memory.max") >> limit;
  return limit > 0 ? std::min(limit, installed) : installed;
}

EngineOptions checked(EngineOptions options, const Manifest& manifest) {
  options.threads = runtime::thread_count(options.threads);
  if (options.context_length != 0) {
    require_range("context_length", options.context_length, 2, manifest.context_length);
  }
  if (options.cache_tokens != 0) {
    require_range("cache_tokens", options.cache_tokens,
                  std::max(options.context_length, paged::kPageTokens), kMostInt);
  }
  require_range("max_sequences", options.max_sequences, 1, kMostSequences);
  require_range("max_waiting", options.max_waiting, 0, kMostInt);
  require_range("step_tokens", options.step_tokens, 1, kMostStepTokens);
  require_range("speculate", options.speculate, 0, kMostGuesses);
  if (options.draft.empty()) return options;
  if (options.speculate == 0) options.speculate = kGuessesOfADraft;
  const Manifest draft = read_manifest(options.draft);
  if (!draft.is_causal || !manifest.is_causal) {
    io::refuse("a model for embeddings can neither be a draft nor have one");
  }
  if (std::abs(draft.vocabulary_size - manifest.vocabulary_size) > kMostPadding) {
    io::refuse("the draft has a vocabulary of ", draft.vocabulary_size, " tokens, and the model ",
               manifest.vocabulary_size, ". They need the same tokenizer");
  }
  require_range("context_length", options.context_length, 0, draft.context_length);
  return options;
}

}  // namespace

std::shared_ptr<Engine> Engine::open(const std::string& folder, EngineOptions options) {
  return {new Engine(folder, std::move(options)), [](const Engine* engine) {
            if (!engine->is_inherited()) delete engine;
          }};
}

Engine::Engine(const std::string& folder, EngineOptions options)
    : manifest_(read_manifest(folder)), process_(getpid()) {
  options_ = checked(std::move(options), manifest_);
  auto model = std::make_unique<Network>(folder, options_.threads);
  weight_bytes_ = model->weight_bytes();
  if (is_causal()) {
    start_scheduler(std::move(model));
    return;
  }
  if (options_.context_length == 0) options_.context_length = manifest_.context_length;
  embedding_size_ = static_cast<int>(model->output_size());
  embedder_ = std::move(model);
}

void Engine::start_scheduler(std::unique_ptr<Network> model) {
  std::unique_ptr<Network> draft;
  std::int64_t page_bytes = bytes_of_a_page(*model);
  int context = options_.context_length > 0 ? options_.context_length : manifest_.context_length;
  if (!options_.draft.empty()) {
    draft = std::make_unique<Network>(options_.draft, options_.threads);
    page_bytes += bytes_of_a_page(*draft);
    weight_bytes_ += draft->weight_bytes();
    context = std::min(context, draft->manifest().context_length);
  }
  std::int64_t pages = pages_for(options_.cache_tokens);
  std::int64_t idle_pages = pages;
  if (pages == 0) {
    pages = std::min(usable_memory() / kMemoryForOneOfCache / page_bytes,
                     std::int64_t{pages_for(context)} * options_.max_sequences);
    pages = std::max<std::int64_t>({pages, pages_for(options_.context_length), 1});
    idle_pages = std::clamp<std::int64_t>(kMostIdleBytes / page_bytes, 1, pages_for(context));
  }
  options_.context_length =
      static_cast<int>(std::min<std::int64_t>(context, pages * paged::kPageTokens));
  scheduler_ = std::make_unique<Scheduler>(
      std::move(model), std::move(draft),
      Limits{.threads = options_.threads,
             .pages = static_cast<int>(pages),
             .idle_pages = options_.prefix_cache ? static_cast<int>(idle_pages) : 0,
             .sequences = options_.max_sequences,
             .step_tokens = options_.step_tokens,
             .guesses = options_.speculate});
  statistics_ = scheduler_->statistics();
  thread_ = std::thread([this] { serve(); });
}

Engine::~Engine() {
  close();
  if (descriptor_ >= 0) ::close(descriptor_);
}

bool Engine::is_inherited() const { return getpid() != process_; }

void Engine::require_own() const {
  if (is_inherited()) io::refuse("the engine was made before this process forked. Make a new one");
}

void Engine::close() {
  if (is_inherited()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }
  has_work_.notify_one();
  std::call_once(joined_, [&] {
    if (thread_.joinable()) thread_.join();
    scheduler_.reset();
    const std::scoped_lock lock(embedding_mutex_);
    embedder_.reset();
  });
}

void Engine::check_tokens(std::span<const std::int32_t> tokens, std::string_view name) const {
  if (tokens.empty()) io::refuse(name, " has no tokens");
  if (std::ssize(tokens) > context_length()) {
    io::refuse(name, " has ", std::ssize(tokens), " tokens, but the context holds ",
               context_length());
  }
  for (const std::int32_t token : tokens) {
    if (token >= 0 && token < vocabulary_size()) continue;
    io::refuse(name, " has the token ", token, ", but the model's are from 0 to ",
               vocabulary_size() - 1);
  }
}

std::shared_ptr<Request> Engine::submit(std::vector<std::int32_t> prompt, RequestOptions options) {
  require_own();
  if (!is_causal()) io::refuse("this model gives embeddings, and cannot generate");
  check_tokens(prompt, "the prompt");
  check_sampling(options.sampling, vocabulary_size());
  require_range("logprobs", options.logprobs.value_or(0), 0, kMostTopLogprobs);
  const int wanted = options.max_new_tokens.value_or(kMostInt);
  require_range("max_new_tokens", wanted, 0, kMostInt);
  options.max_new_tokens = std::min(wanted, context_length() - static_cast<int>(prompt.size()));
  if (wanted > 0 && options.max_new_tokens == 0) {
    io::refuse("the prompt has ", context_length(), " tokens, which fill the whole context");
  }
  std::vector<std::int32_t>& stops = options.stop_tokens;
  for (const std::int32_t token : stops)
    require_range("one of stop_tokens", token, 0, vocabulary_size() - 1);
  if (!options.ignore_eos) {
    stops.insert(stops.end(), manifest_.stop_tokens.begin(), manifest_.stop_tokens.end());
  }
  std::ranges::sort(stops);
  auto sequence = std::make_unique<Sequence>(std::move(options), std::move(prompt));

  const std::scoped_lock lock(mutex_);
  if (is_closed_) io::refuse("the engine is closed");
  const auto is_too_many = [&](std::int64_t count) {
    return count - options_.max_sequences >= options_.max_waiting;
  };
  if (is_too_many(std::ssize(unfinished_)) &&
      is_too_many(std::ranges::count_if(unfinished_, std::not_fn(&Request::is_cancelled)))) {
    throw QueueFull(io::concatenate("the queue is full: ", options_.max_sequences,
                                    " requests may run, and ", options_.max_waiting, " may wait"));
  }
  const auto request = sequence->request = std::make_shared<Request>(requests_ + 1);
  arrivals_.push_back(std::move(sequence));
  ++requests_;
  unfinished_.insert(request.get());
  has_work_.notify_one();
  return request;
}

std::vector<float> Engine::embed(std::span<const std::int32_t> tokens) {
  require_own();
  if (is_causal()) io::refuse("this model generates text, and gives no embeddings");
  check_tokens(tokens, "an input");
  std::vector<std::int64_t> input(tokens.begin(), tokens.end());
  std::vector<float> embedding(embedding_size_);
  const std::scoped_lock turn(embedding_mutex_);
  if (!embedder_) io::refuse("the engine is closed");
  embedder_->run(std::array{std::span(input)}, embedding.data(), 1);
  const std::scoped_lock lock(mutex_);
  ++requests_;
  ++statistics_.steps;
  statistics_.prompt_tokens += std::ssize(tokens);
  return embedding;
}

void Engine::serve() {
  pthread_setname_np(pthread_self(), "firesteel-llm");
  for (std::unique_lock lock(mutex_);;) {
    has_work_.wait(lock, [&] { return is_closed_ || !unfinished_.empty(); });
    if (unfinished_.empty()) return;
    for (std::unique_ptr<Sequence>& sequence : arrivals_) scheduler_->add(std::move(sequence));
    arrivals_.clear();
    if (is_closed_) scheduler_->cancel_all();
    lock.unlock();
    std::vector<Scheduler::Delivery> deliveries = scheduler_->step();
    lock.lock();

    // Whoever sees a request end finds it gone from the queue and the statistics.
    statistics_ = scheduler_->statistics();
    const bool was_quiet = ready_.empty();
    for (auto& [request, news] : deliveries) {
      if (news.finish != Finish::None) unfinished_.erase(request.get());
      if (descriptor_ >= 0) ready_.insert(request->id());
      request->deliver(std::move(news));
    }
    if (was_quiet && !ready_.empty()) eventfd_write(descriptor_, 1);
  }
}

int Engine::watch() {
  require_own();
  const std::scoped_lock lock(mutex_);
  if (descriptor_ < 0) descriptor_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (descriptor_ < 0) {
    throw Error(ErrorKind::Runtime,
                io::concatenate("cannot make an eventfd: ", std::strerror(errno)));
  }
  return descriptor_;
}

std::vector<std::int64_t> Engine::take_ready() {
  const int descriptor = watch();
  const std::scoped_lock lock(mutex_);
  eventfd_t count = 0;
  eventfd_read(descriptor, &count);
  const std::set<std::int64_t> ready = std::exchange(ready_, {});
  return {ready.begin(), ready.end()};
}

NamedNumbers Engine::statistics() const {
  require_own();
  const std::scoped_lock lock(mutex_);
  const Statistics& now = statistics_;
  return {{"running", now.running},
          {"waiting", std::ssize(unfinished_) - now.running},
          {"pages_total", now.pages_total},
          {"pages_used", now.pages_used},
          {"pages_cached", now.pages_cached},
          {"page_tokens", paged::kPageTokens},
          {"weight_bytes", weight_bytes_},
          {"requests", requests_},
          {"steps", now.steps},
          {"prompt_tokens", now.prompt_tokens},
          {"cached_tokens", now.cached_tokens},
          {"generated_tokens", now.generated_tokens},
          {"drafted_tokens", now.drafted_tokens},
          {"accepted_tokens", now.accepted_tokens},
          {"preemptions", now.preemptions}};
}

}  // namespace firesteel::llm
