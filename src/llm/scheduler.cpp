#include "llm/scheduler.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "runtime/plan/team.h"

namespace firesteel::llm {
namespace {

// Beyond so many rows a step is bound by arithmetic, not by memory, and guesses cost their full
// time.
constexpr int kMostRowsWithGuesses = 16;
// Each token of a prompt that is scored has a row of logits, which take far more memory than it.
constexpr int kMostScoredTokens = 64;

void end_in_error(Sequence& sequence, const std::exception& error) {
  sequence.news.finish = Finish::Error;
  sequence.news.error = error.what();
}

// Calls `visit` with each number below `count` and with the number of its thread.
template <typename Visit>
void for_each_in_team(int count, int threads, const Visit& visit) {
  std::atomic<int> next = 0;
  auto body = [&](int member) {
    for (int i = next++; i < count; i = next++) visit(i, member);
  };
  // A team of another size than the model's would end some of its threads.
  runtime::run_team(
      count > 1 ? threads : 1,
      [](void* context, int member, int) { (*static_cast<decltype(body)*>(context))(member); },
      &body);
}

}  // namespace

Scheduler::Scheduler(std::unique_ptr<Network> model, std::unique_ptr<Network> draft,
                     const Limits& limits)
    : limits_(limits),
      model_(std::move(model), limits.pages),
      pool_(limits.pages, limits.idle_pages),
      samplers_(limits.threads) {
  if (draft) draft_.emplace(std::move(draft), limits.pages);
}

Statistics Scheduler::statistics() const {
  Statistics statistics = counters_;
  statistics.running = std::ssize(running_);
  statistics.pages_total = pool_.count();
  statistics.pages_used = pool_.used();
  statistics.pages_cached = pool_.idle();
  return statistics;
}

void Scheduler::cancel_all() {
  for (const auto* list : {&running_, &waiting_}) {
    for (const std::unique_ptr<Sequence>& sequence : *list) sequence->request->cancel();
  }
}

std::vector<Scheduler::Delivery> Scheduler::step() {
  std::vector<Delivery> deliveries;
  collect(deliveries);
  if (!deliveries.empty() || is_idle()) return deliveries;
  try {
    work_.clear();
    plan_decoding();
    plan_prompts();
    draft_ ? guess_by_draft() : guess_by_lookup();
    run_model();
  } catch (const std::exception& error) {
    // Pages were published ahead of their contents.
    pool_.forget_prefixes();
    for (const std::unique_ptr<Sequence>& sequence : running_) end_in_error(*sequence, error);
  }
  collect(deliveries);
  return deliveries;
}

void Scheduler::collect(std::vector<Delivery>& deliveries) {
  const auto has_ended = [&](const std::unique_ptr<Sequence>& sequence) {
    Update& news = sequence->news;
    if (news.finish == Finish::None && sequence->request->is_cancelled()) {
      news.finish = Finish::Cancelled;
    }
    const bool ends = news.finish != Finish::None;
    if (!ends && news.tokens.empty()) return false;
    counters_.generated_tokens += std::ssize(news.tokens);
    deliveries.push_back(
        {sequence->request, std::exchange(news, {.cached_tokens = news.cached_tokens})});
    if (ends) pool_.release(sequence->table);
    return ends;
  };
  std::erase_if(running_, has_ended);
  std::erase_if(waiting_, has_ended);
}

void Scheduler::publish(Sequence& sequence, int tokens) {
  if (limits_.idle_pages > 0) pool_.publish(sequence.table, sequence.span(0, tokens));
}

void Scheduler::preempt_youngest() {
  Sequence& sequence = *waiting_.emplace_front(std::move(running_.back()));
  running_.pop_back();
  pool_.release(sequence.table);
  ++counters_.preemptions;
}

void Scheduler::plan_decoding() {
  for (std::size_t i = 0; i < running_.size(); ++i) {
    Sequence& sequence = *running_[i];
    if (!sequence.is_decoding()) continue;
    while (i < running_.size() && !pool_.grow(sequence.table, sequence.known())) preempt_youngest();
    if (i < running_.size()) work_.push_back({&sequence, sequence.known()});
  }
  for (Work& work : work_) {
    Sequence& sequence = *work.sequence;
    const int share = std::max(kMostRowsWithGuesses, limits_.guesses + 1) / std::ssize(work_);
    const int count =
        std::min({limits_.guesses, sequence.guess_limit, sequence.tokens_left() - 1, share - 1});
    if (count > 0 && pool_.grow(sequence.table, work.limit + count)) work.most_guesses = count;
  }
}

// The pages of a whole prompt are taken at once, and a spare one is left for each other sequence.
bool Scheduler::admit() {
  if (waiting_.empty() || std::ssize(running_) >= limits_.sequences) return false;
  Sequence& sequence = *waiting_.front();
  // The last token is computed in any case, for its logits.
  const int reusable = sequence.is_scoring() ? sequence.scored : sequence.known() - 1;
  const int found = pool_.find_prefix(sequence.table, sequence.span(0, reusable));
  const int missing = pages_for(sequence.known()) - pages_for(found);
  if (missing + std::ssize(running_) > pool_.available()) {
    pool_.release(sequence.table);
    return false;
  }
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  pool_.grow(sequence.table, sequence.known());
  sequence.computed = sequence.drafted = found;
  if (!std::exchange(sequence.has_started, true)) {
    sequence.news.cached_tokens = found;
    counters_.cached_tokens += found;
    counters_.prompt_tokens += sequence.prompt_length;
  }
  return true;
}

void Scheduler::plan_prompts() {
  const std::size_t already_running = running_.size();
  int budget = limits_.step_tokens;
  for (std::size_t i = 0; budget > 0 && (i < running_.size() || admit()); ++i) {
    Sequence& sequence = *running_[i];
    if (i < already_running && sequence.is_decoding()) continue;
    if (sequence.is_scoring()) budget = std::min(budget, kMostScoredTokens);
    const int limit = std::min(sequence.known(), sequence.computed + budget);
    budget -= limit - sequence.computed;
    work_.push_back({.sequence = &sequence, .limit = limit, .is_prompt = true});
    // Every layer stores these tokens before any query reads them, so this step can share them.
    publish(sequence, limit);
  }
}

void Scheduler::guess_by_lookup() {
  for (const Work& work : work_) {
    if (work.most_guesses == 0) continue;
    Sequence& sequence = *work.sequence;
    const std::vector<std::int32_t> found =
        look_up_continuation(sequence.tokens, work.most_guesses);
    sequence.tokens.insert(sequence.tokens.end(), found.begin(), found.end());
    sequence.guesses = static_cast<int>(found.size());
  }
}

// Its first run takes all that the model will, so that the two always have the same pages.
void Scheduler::guess_by_draft() {
  std::vector<Slice> slices;
  for (int round = 0;; ++round) {
    slices.clear();
    for (const auto& [sequence, limit, most_guesses, is_prompt] : work_) {
      if (round > 0 && round >= most_guesses) continue;
      const int first = std::exchange(sequence->drafted, limit + round);
      slices.push_back({sequence->span(first, sequence->drafted), first,
                        sequence->table.pages.data(), round < most_guesses ? 1 : 0, is_prompt});
    }
    if (slices.empty()) return;
    draft_->run(slices);
    const int shared = std::min(model_.vocabulary_size(), draft_->vocabulary_size());
    int row = 0;
    for (const Work& work : work_) {
      if (round >= work.most_guesses) continue;
      work.sequence->tokens.push_back(likeliest(draft_->logits(row++, 1).first(shared)));
      ++work.sequence->guesses;
    }
  }
}

void Scheduler::run_model() {
  std::vector<Slice> slices;
  std::vector<int> first_rows = {0};
  for (Work& work : work_) {
    const Sequence& sequence = *work.sequence;
    const bool reaches_end = work.limit == sequence.known();
    work.limit += sequence.guesses;
    const int wanted = sequence.is_scoring() ? work.limit - sequence.computed
                                             : (reaches_end ? 1 + sequence.guesses : 0);
    slices.push_back({sequence.span(sequence.computed, work.limit), sequence.computed,
                      sequence.table.pages.data(), wanted, work.is_prompt});
    first_rows.push_back(first_rows.back() + wanted);
    counters_.drafted_tokens += sequence.guesses;
  }
  model_.run(slices);
  ++counters_.steps;

  std::atomic<int> accepted = 0;
  for_each_in_team(static_cast<int>(work_.size()), limits_.threads, [&](int i, int thread) {
    Sequence& sequence = *work_[i].sequence;
    try {
      accepted += sequence.advance(work_[i].limit, model_.logits(first_rows[i], slices[i].wanted),
                                   model_.vocabulary_size(), samplers_[thread]);
    } catch (const std::exception& error) {
      end_in_error(sequence, error);
    }
  });
  counters_.accepted_tokens += accepted;
  for (const Work& work : work_) {
    publish(*work.sequence, draft_ ? work.sequence->drafted : work.sequence->computed);
  }
}

}  // namespace firesteel::llm
