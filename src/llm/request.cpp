#include "llm/request.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace firesteel::llm {

bool Request::wait(std::chrono::duration<double> timeout, bool to_end) {
  std::unique_lock lock(mutex_);
  return (to_end ? has_ended_ : has_news_).wait_for(lock, timeout, [&] {
    return unread_.finish != Finish::None || (!to_end && !unread_.tokens.empty());
  });
}

Update Request::take() {
  const std::scoped_lock lock(mutex_);
  return {std::exchange(unread_.tokens, {}), std::exchange(unread_.prompt, {}), unread_.finish,
          unread_.error, unread_.cached_tokens};
}

void Request::deliver(Update news) {
  {
    const std::scoped_lock lock(mutex_);
    std::ranges::move(news.tokens, std::back_inserter(unread_.tokens));
    std::ranges::move(news.prompt, std::back_inserter(unread_.prompt));
    unread_.finish = news.finish;
    unread_.error = std::move(news.error);
    unread_.cached_tokens = news.cached_tokens;
  }
  has_news_.notify_all();
  if (news.finish != Finish::None) has_ended_.notify_all();
}

}  // namespace firesteel::llm
