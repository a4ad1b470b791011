#include "without_gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace firesteel::python {
namespace {

// It rises only under the GIL.
std::atomic<int> threads_at_work = 0;

bool holds_gil() {
#ifdef Py_LIMITED_API
  // From Python 3.12 on, a thread finds a state only while its own is attached.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

// A thread that forks without the GIL cannot go on with Python in the child.
void wait_for_work() {
  constexpr int kMicroseconds = 200;
  while (threads_at_work > 0 && holds_gil()) usleep(kMicroseconds);
}

[[maybe_unused]] const int fork_watch =
    pthread_atfork(wait_for_work, nullptr, [] { threads_at_work = 0; });

}  // namespace

WithoutGil::WithoutGil() {
  ++threads_at_work;
  thread_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  --threads_at_work;
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // A Python that is shutting down ends a daemon thread by unwinding it, which would abort the
    // process here. So the thread sleeps until the process ends, as it does from Python 3.14 on.
    while (true) pause();
  }
}

}  // namespace firesteel::python
