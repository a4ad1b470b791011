#include "ir/graph/control.h"
#include "passes/autodiff/recurrences.h"
#include "passes/autodiff/routine_rules.h"

namespace firesteel::autodiff {
namespace {

constexpr const char* kRunningLogSum = "running_log_sum";
constexpr const char* kLinearRecurrence = "linear_recurrence";

Value along_rows(const char* name, std::int64_t cost, const std::vector<Value>& operands) {
  const Value x = operands[0];
  const int last = x.rank() - 1;
  return routine(*x.graph,
                 {.name = name,
                  .arguments = {x.size(last)},
                  .tasks = product(sub_shape(x.shape(), 0, last)),
                  .work = cost * product(x.shape())},
                 operands, {x.node().type})[0];
}

// y[i] = x[i + 1] or x[i - 1], and 0 beyond the end.
Value neighbours(Value x, bool next) {
  const int last = x.rank() - 1;
  const Shape none(x.rank(), 0);
  const Shape one = joined(Shape(last, 0), {1});
  return narrow(pad(x, next ? none : one, next ? one : none, 0.0), last, next ? 1 : 0,
                x.size(last));
}

// y[i] = terms[i] + factors[i] y[i + 1]. The routine itself runs the other way.
Value from_the_end(Value factors, Value terms) {
  const int last = terms.rank() - 1;
  return reverse(along_rows(kLinearRecurrence, 4, {reverse(factors, last), reverse(terms, last)}),
                 last);
}

}  // namespace

Value running_log_sum(Value x) { return along_rows(kRunningLogSum, 100, {x}); }

bool special_rule(const Step& step, Upstreams upstreams) {
  const std::string& name = step.get<RoutineAttributes>().name;
  if (name != kRunningLogSum && name != kLinearRecurrence) return false;
  const Value upstream = upstreams[0].value();
  const Value y = result_of(step, 0);
  if (name == kRunningLogSum) {
    // The sum of upstream[j] exp(x[i] - y[j]) over j >= i, in steps that are all at most 1.
    const int last = y.rank() - 1;
    const Value has_next = positions(y, last) < size_value(*y.graph, y.size(last) - 1);
    const Value steps = exp(where(has_next, y - neighbours(y, true), 0));
    step.add(0, exp(step.operands[0] - y) * from_the_end(steps, upstream));
    return true;
  }
  const Value of_terms = from_the_end(neighbours(step.operands[0], true), upstream);
  step.add(0, of_terms * neighbours(y, false));
  step.add(1, of_terms);
  return true;
}

}  // namespace firesteel::autodiff
