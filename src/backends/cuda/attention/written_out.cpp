#include <limits>

#include "backends/cuda/attention/attention.h"

namespace firesteel::cuda {
namespace {

using loop::apply_term;
using loop::Kernel;
using loop::Loop;
using loop::Loops;
using loop::Store;
using loop::TermRef;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

TermRef with(Primitive primitive, const TermRef& a, const TermRef& b) {
  return apply_term(primitive, a->dtype, {a, b});
}

TermRef where(const TermRef& condition, const TermRef& a, const TermRef& b) {
  return apply_term(Primitive::Select, a->dtype, {condition, a, b});
}

class Writer {
 public:
  Writer(Step& step, const Kernel& kernel)
      : step_(step),
        kernel_(kernel),
        form_(std::get<loop::Attention>(kernel.form)),
        query_(kernel.loops.back()),
        dtype_(form_.queries->dtype),
        sum_(loop::result_term(dtype_, 0, true)) {}

  std::vector<Kernel> run() && {
    const TermRef weights = new_scores();
    multiply(query_, form_.key, form_.depth, form_.queries, form_.keys, weights, score());
    softmax(weights);
    if (!form_.gradient) {
      multiply(query_, form_.width, form_.key, weights, form_.values, form_.place, sum_);
      return std::move(kernels_);
    }
    const auto& [upstream, key_place, value_place] = *form_.gradient;
    const TermRef slopes = new_scores();
    multiply(query_, form_.key, form_.width, upstream, form_.values, slopes, sum_);
    const TermRef centred = with(Primitive::Subtract, slopes, result(1));
    add_rows({reduction(with(Primitive::Multiply, weights, slopes), Primitive::Add, 1),
              {slopes, with(Primitive::Multiply, with(Primitive::Multiply, weights, centred),
                            number(form_.attributes.scale))}});
    multiply(query_, form_.depth, form_.key, slopes, form_.keys, form_.place, sum_);
    multiply(form_.key, form_.depth, query_, slopes, form_.queries, key_place, sum_);
    multiply(form_.key, form_.width, query_, weights, upstream, value_place, sum_);
    return std::move(kernels_);
  }

 private:
  TermRef number(double value) const { return loop::constant_term(dtype_, value); }
  TermRef result(int id) const { return loop::result_term(dtype_, id, false); }
  TermRef equals(const TermRef& term, double value) const {
    return apply_term(Primitive::Equal, DType::Bool, {term, number(value)});
  }
  static Store reduction(const TermRef& term, Primitive combiner, int id) {
    return {nullptr, term, Store::Mode::Reduce, combiner, id};
  }

  TermRef new_scores() {
    Size row = 0;
    for (const Loop& loop : kernel_.loops) row = row * loop.extent + loop.counter;
    const int buffer = step_.new_buffer(dtype_, iterations(kernel_.loops) * form_.key.extent);
    return loop::load_term(dtype_, buffer, row * form_.key.extent + form_.key.counter);
  }

  TermRef score() const {
    const AttentionAttributes& attributes = form_.attributes;
    TermRef score = with(Primitive::Multiply, sum_, number(attributes.scale));
    if (form_.bias) score = with(Primitive::Add, score, form_.bias);
    if (form_.mask) score = where(form_.mask, number(attributes.filler), score);
    if (!form_.is_causal()) return score;
    const bool adds = attributes.causality == Causality::AsBias;
    return where(
        apply_term(Primitive::Less, DType::Bool,
                   {loop::index_term(query_.counter), loop::index_term(form_.key.counter)}),
        adds ? with(Primitive::Add, score, number(kHidden)) : number(kHidden), score);
  }

  void softmax(const TermRef& scores) {
    const TermRef shift = where(equals(result(1), kHidden), number(0), result(1));
    const TermRef power =
        apply_term(Primitive::Exp, dtype_, {with(Primitive::Subtract, scores, shift)});
    const TermRef total =
        form_.attributes.is_safe ? where(equals(result(2), 0), number(1), result(2)) : result(2);
    add_rows({reduction(scores, Primitive::Maximum, 1),
              reduction(power, Primitive::Add, 2),
              {scores, with(Primitive::Divide, power, total)}});
  }

  // Each store is a pass over the keys.
  void add_rows(const std::vector<Store>& stores) {
    Kernel& rows = kernels_.emplace_back(Kernel{loop::Nest{.along_rows = true}, kernel_.loops});
    for (const Store& store : stores) rows.passes.push_back({{form_.key}, {store}});
  }

  void multiply(const Loop& row, const Loop& column, const Loop& summed, const TermRef& left,
                const TermRef& right, const TermRef& place, const TermRef& value) {
    Loops loops = kernel_.loops;
    loops.back() = row;
    loops.push_back(column);
    kernels_.push_back(
        {.form = loop::Product{{summed}, left, right},
         .loops = std::move(loops),
         .passes = {{{}, {{place, apply_term(Primitive::Cast, place->dtype, {value})}}}},
         .counter_count = kernel_.counter_count});
  }

  Step& step_;
  const Kernel& kernel_;
  const loop::Attention& form_;
  Loop query_;
  DType dtype_;
  TermRef sum_;
  std::vector<Kernel> kernels_;
};

}  // namespace

bool has_few_queries(const Problem& problem) {
  // One block streams this many keys in the time of two more launches.
  constexpr std::int64_t kManyKeys = 256;
  constexpr std::int64_t kFewQueries = 4;
  const Kernel& kernel = problem.kernel;
  return kernel.loops.back().extent.hint() <= kFewQueries &&
         typical(kernel.loops) < problem.device.multiprocessors &&
         std::get<loop::Attention>(kernel.form).key.extent.hint() > kManyKeys;
}

std::vector<Kernel> write_out_attention(Step& step, const Kernel& kernel) {
  return Writer(step, kernel).run();
}

}  // namespace firesteel::cuda
