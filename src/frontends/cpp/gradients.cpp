#include <utility>

#include "firesteel/grad.h"
#include "frontends/cpp/session.h"
#include "passes/autodiff/pull_back.h"

namespace firesteel::cpp {

void differentiate(const Leaves& variables, const std::function<Leaves()>& forward, Here here) {
  const auto refuse = [&](const std::string& reason) {
    fail(ErrorKind::Invalid, "grad at {}: {}", to_string(here), reason);
  };
  if (variables.tensors.empty()) refuse("the argument holds no tensor");
  for (const Tensor* const tensor : variables.tensors) {
    if (is_float(tensor->dtype())) continue;
    refuse(text("only floats have gradients, but the argument holds {}", describe(*tensor)));
  }

  Session& session = *Session::current();
  session.finish_writes({variables.tensors.begin(), variables.tensors.end()}, here);
  const Session::Unbroken unbroken(session, Session::Unbroken::Cause::Gradient);
  const std::vector<aten::Tensor> given =
      session.operands({variables.tensors.begin(), variables.tensors.end()}, here);
  Trace& trace = session.trace();
  const std::string source = "grad at " + to_string(here);
  trace.graph().set_source(source);
  std::vector<Value> values;
  std::vector<aten::Tensor> tracked;
  for (const aten::Tensor& tensor : given) {
    tracked.push_back(with_own_memory(values.emplace_back(autodiff::as_variable(tensor.value()))));
    *variables.tensors[tracked.size() - 1] = trace.handle(tracked.back(), here);
  }

  const Leaves results = forward();
  if (results.tensors.empty()) refuse("the function gives no tensor");
  const Tensor& loss = *results.tensors[0];
  const aten::Tensor result = session.operands({&loss}, here)[0];
  if (!is_float(loss.dtype()) || product(result.shape()).hint() != 1 || has_found(result.shape())) {
    refuse(text("the function must give a float tensor of one element, not {}", describe(loss)));
  }
  trace.symbols().fix(product(result.shape()), "a loss has one element");
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (tracked[i].value() == values[i]) continue;
    refuse(text("the function writes in place to a {} tensor that it is differentiated by",
                to_string(values[i].node().type)));
  }

  Graph& graph = trace.graph();
  graph.set_source(source);
  const autodiff::Seed seed{result.value(), constant(graph, {result.dtype(), result.shape()}, 1.0)};
  const auto gradients = autodiff::pull_back({&seed, 1}, values);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const Value gradient =
        gradients[i] ? *gradients[i] : constant(graph, values[i].node().type, 0.0);
    *variables.tensors[i] = trace.handle(with_own_memory(gradient), here);
  }
}

}  // namespace firesteel::cpp
