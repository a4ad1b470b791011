// The gradient rules. Each hands the gradient of one node on to its operands.
//
// A rule must be linear in the upstream and may use no other value that depends on it. Where a
// primitive has no derivative, the rule gives what eager PyTorch does.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph/shaping.h"
#include "passes/autodiff/adjoints.h"

namespace firesteel::autodiff {

using namespace shaping;

struct Step {
  Adjoints& adjoints;
  Primitive primitive;
  Attributes attributes;
  std::vector<Value> operands;
  Value result;
  Value upstream;  // In float32 for a 16-bit result.

  template <typename Kind>
  const Kind& get() const {
    return std::get<Kind>(attributes);
  }
  bool wants(int position) const { return adjoints.wants(operands[position]); }
  void add(int position, Value gradient) const { adjoints.add(operands[position], gradient); }
};

void elementwise_rule(const Step& step);

void view_rule(const Step& step);
void insert_rule(const Step& step);
void concatenate_rule(const Step& step);
void gather_rule(const Step& step);

void scatter_rule(const Step& step);
void reduce_rule(const Step& step);
void scan_rule(const Step& step);
void softmax_rule(const Step& step);
void log_softmax_rule(const Step& step);
void normalize_rule(const Step& step);

void matmul_rule(const Step& step);
void convolution_rule(const Step& step);
void attention_rule(const Step& step);

// A rule for several results takes the gradient of each, where there is one, in place of
// `upstream`.
using Upstreams = std::span<const std::optional<Value>>;
void attention_gradient_rule(const Step& step, Upstreams upstreams);

}  // namespace firesteel::autodiff
