// The value of one element, as an expression in loop counters. Views have become index arithmetic.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/graph/primitive.h"
#include "ir/size/size.h"
#include "support/number.h"

namespace firesteel::loop {

struct Term;
using TermRef = std::shared_ptr<const Term>;

struct Term {
  enum class Kind : std::uint8_t {
    Constant,  // `number`
    Index,     // sizes[0], as an int64
    // Element sizes[0] of buffer `id`. If it has operands, the first is added to that offset, and
    // memory is touched only where the second is true.
    Load,
    Apply,  // An elementwise primitive. A check raises fault `id`.
    // operands[0] where no size is negative, else operands[1]. The first is not evaluated there.
    Guarded,
    Result,  // The value of the earlier store of this kernel that has the result `id`.
  };

  Kind kind;
  DType dtype;
  std::vector<TermRef> operands;
  Shape sizes;
  Number number;
  Primitive primitive = Primitive::Constant;
  int id = -1;
  std::uint64_t counters = 0;  // As Atom::counters.

  const Size& offset() const { return sizes[0]; }
  bool is_direct_load() const { return kind == Kind::Load && operands.empty(); }
  bool is(Primitive wanted) const { return kind == Kind::Apply && primitive == wanted; }
};

// These fold integer arithmetic on counters, and decide what the counters' ranges decide.
TermRef constant_term(DType dtype, Number number);
TermRef index_term(const Size& value);
TermRef load_term(DType dtype, int buffer, const Size& offset, std::vector<TermRef> indirect = {});
TermRef apply_term(Primitive primitive, DType dtype, std::vector<TermRef> operands, int fault = -1);
TermRef guarded_term(Shape conditions, TermRef inside, TermRef outside);
// A result of the pass that reads it changes with every counter; an earlier one is fixed by then.
TermRef result_term(DType dtype, int id, bool of_this_pass);

std::uint64_t counters_of(const Size& size);
// The term's value, if it is index arithmetic.
std::optional<Size> as_size(const Term& term);

// Visits each distinct term once, operands first, over any number of calls.
class TermWalk {
 public:
  explicit TermWalk(std::function<void(const TermRef&)> visit) : visit_(std::move(visit)) {}
  void operator()(const TermRef& term);

 private:
  std::function<void(const TermRef&)> visit_;
  std::unordered_set<const Term*> seen_;
};

std::vector<TermRef> loads_in(const TermRef& term);
// Roughly how many vector instructions the term takes.
int cost_of(const TermRef& term);

// Copies terms with their symbols replaced, and with each term that results passed through
// `finish`. What the terms of several calls share stays shared.
class TermRewrite {
 public:
  using Finish = std::function<TermRef(const TermRef&)>;
  explicit TermRewrite(Replacement replace, Finish finish = nullptr)
      : replace_(std::move(replace)), finish_(std::move(finish)) {}

  TermRef operator()(const TermRef& term);
  Size operator()(const Size& size) const;

 private:
  Replacement replace_;
  Finish finish_;
  std::unordered_map<TermRef, TermRef> done_;
};

// Replaces all the counters of these (counter, value) pairs at once.
Replacement replacing(std::vector<std::pair<Size, Size>> pairs);

}  // namespace firesteel::loop
