#pragma once

#include <nanobind/nanobind.h>

namespace firesteel::python {

// Releases the GIL for native work, which must not take it again. A fork waits for all such work:
// its child would inherit locks that nobody releases, and state that is half written.
class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* thread_;
};

}  // namespace firesteel::python
