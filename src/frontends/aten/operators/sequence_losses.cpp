// The loss of connectionist temporal classification.
#include <algorithm>
#include <array>
#include <bit>

#include "frontends/aten/families.h"
#include "routines/special/ctc.h"

namespace firesteel::aten {
namespace {

namespace ctc = routines::ctc;

// PyTorch's numbers for the `reduction` argument.
constexpr std::int64_t kMean = 1;
constexpr std::int64_t kSum = 2;

// From a tensor or a list, as int64 [batch].
Value lengths_from(Context& context, const Argument& argument, const Size& batch,
                   std::string_view name) {
  Value lengths;
  if (const auto* tensor = std::get_if<Tensor>(&argument)) {
    require(is_integer(tensor->dtype()), "{} must be integral", name);
    lengths = flatten(to_long(tensor->value()));
  } else if (const Shape sizes = Unpacker<Shape>::get(context, argument);
             std::ranges::all_of(sizes, &Size::is_constant)) {
    Bytes data;
    for (const Size& size : sizes) {
      const auto bytes = std::bit_cast<std::array<std::byte, 8>>(size.constant());
      data.insert(data.end(), bytes.begin(), bytes.end());
    }
    lengths = literal(context.graph, {DType::Int64, {std::ssize(sizes)}}, std::move(data));
  } else {
    Values pieces;
    for (const Size& size : sizes) pieces.push_back(with_an_axis(size_value(context.graph, size)));
    lengths = concatenate(pieces, 0);
  }
  require_sizes(lengths, is_equal(lengths.size(0), batch), "{} must be of size batch_size", name);
  return with_sizes_spelled(lengths, {batch});
}

// The checked arguments of a call.
class Alignments {
 public:
  Alignments(Context& context, Value logs, Value targets, const Argument& input_lengths,
             const Argument& target_lengths, const Size& blank)
      : logs_(logs), arguments_(ctc::ArgumentCount) {
    require(is_float(logs.dtype()), "log_probs needs a floating-point dtype");
    support(!is_half(context.dtype), "a 16-bit float for log_probs");
    require(logs.rank() == 3, "log_probs needs the dimensions of time, batch and class");
    require(targets.rank() == 1 || targets.rank() == 2, "targets needs one or two dimensions");
    require_sizes(logs, has_elements(logs.shape()), "log_probs tensor must not be empty");
    require_sizes(logs, both(is_at_most(0, blank), is_less(blank, logs.size(2))),
                  "blank must be in label range");
    const Size batch = logs.size(1);
    frames_ = lengths_from(context, input_lengths, batch, "input_lengths");
    counts_ = lengths_from(context, target_lengths, batch, "target_lengths");
    labels_ = flatten(to_long(targets));
    const Size most = targets.size(targets.rank() - 1);
    if (targets.rank() == 2) {
      require_shape(targets, {batch, most}, "targets");
      starts_ = positions(counts_, 0) * size_like(counts_, most);
    } else {
      require_when_run(equal(sum(counts_, {0}), size_like(counts_, most)), ErrorKind::Runtime,
                       "target_lengths must add up to the size of the concatenated targets");
      starts_ = scan(counts_, Primitive::Add, 0) - counts_;
    }
    arguments_[ctc::IsDouble] = logs.dtype() == DType::Float64 ? 1 : 0;
    arguments_[ctc::Frames] = logs.size(0);
    arguments_[ctc::Batch] = batch;
    arguments_[ctc::Classes] = logs.size(2);
    arguments_[ctc::Blank] = blank;
    arguments_[ctc::Labels] = labels_.size(0);
    arguments_[ctc::MostLabels] = most;
  }

  Value label_counts() const { return counts_; }
  const Size& most_labels() const { return arguments_[ctc::MostLabels]; }

  // The loss of each sequence, and `states` of its forward variables for each frame.
  Values losses(const Size& states, bool zero_infinity) const {
    RoutineAttributes attributes = attributes_of("ctc_losses", states);
    attributes.faults = {
        {ErrorKind::Runtime, "input_lengths must be between 0 and the length of log_probs"},
        {ErrorKind::Runtime, "target_lengths must be between 0 and the length of targets"},
        {ErrorKind::Runtime, "targets holds a label that is no class of log_probs"}};
    Values results = routine(*logs_.graph, std::move(attributes), operands(detach(logs_)),
                             {{logs_.dtype(), {logs_.size(1)}},
                              {logs_.dtype(), {logs_.size(1), logs_.size(0), states}}});
    const Value counted = gated(logs_, is_counted(results[0], zero_infinity));
    const Value no_states = filled(logs_, {logs_.size(1), logs_.size(0), 0}, 0);
    const Value twin = sum(with_slope(counted, counted, slopes(results[0], no_states)), {0, 2});
    results[0] = with_gradient_of(results[0], flatten(twin));
    return results;
  }

  // Which frames have a gradient.
  Value is_counted(Value losses, bool zero_infinity) const {
    const Value is_within = positions(logs_, 0) < along(frames_, 1, 3);
    return zero_infinity ? is_within & along(not_equal(losses, kInfinity), 1, 3) : is_within;
  }

  // Eager's are those by the logits, of which log_probs is taken to be the log_softmax. It divides
  // by the likelihood and by each probability, so it gives NaN where either is zero.
  Value slopes(Value losses, Value forward) const {
    Values given = operands(logs_);
    given.insert(given.end(), {losses, forward});
    const Value posteriors = routine(*logs_.graph, attributes_of("ctc_posteriors", forward.size(2)),
                                     given, {logs_.node().type})[0];
    const Value is_defined = along(losses < kInfinity, 1, 3) & (logs_ > -kInfinity);
    return where(is_defined, exp(logs_) - posteriors, kNan);
  }

 private:
  RoutineAttributes attributes_of(std::string name, const Size& states) const {
    constexpr std::int64_t kWorkOfLabel = 200;
    Shape arguments = arguments_;
    arguments[ctc::States] = states;
    return {.name = std::move(name),
            .arguments = std::move(arguments),
            .tasks = logs_.size(1),
            .work = kWorkOfLabel * logs_.size(0) * (labels_.size(0) + logs_.size(1))};
  }
  Values operands(Value logs) const { return {logs, labels_, starts_, counts_, frames_}; }

  Value logs_;
  Value labels_;
  Value starts_;
  Value counts_;
  Value frames_;
  Shape arguments_;
};

Value ctc_loss(Context& context, Value logs, Raw targets, const Argument& input_lengths,
               const Argument& target_lengths, const Size& blank, std::int64_t reduction,
               bool zero_infinity) {
  const bool is_single = logs.rank() == 2;
  const Alignments alignments(context, is_single ? unsqueeze(logs, 1) : logs, targets,
                              input_lengths, target_lengths, blank);
  Value losses = alignments.losses(0, zero_infinity)[0];
  if (zero_infinity) losses = where(equal(losses, kInfinity), 0, losses);
  if (reduction == kMean)
    losses = mean(losses / to(maximum(alignments.label_counts(), 1), losses.dtype()), {0});
  if (reduction == kSum) losses = sum(losses, {0});
  return is_single || reduction == kMean || reduction == kSum ? reshape(losses, {}) : losses;
}

Values losses_and_forward_variables(Context& context, Value logs, Raw targets,
                                    const Argument& input_lengths, const Argument& target_lengths,
                                    const Size& blank, bool zero_infinity) {
  require(is_integer(targets.dtype()), "targets must be integral");
  const Alignments alignments(context, logs, targets, input_lengths, target_lengths, blank);
  const Size& most = alignments.most_labels();
  Size longest = 0;
  if (std::holds_alternative<Tensor>(target_lengths)) {
    const Value largest = reduce(alignments.label_counts(), Primitive::Maximum, {0});
    longest =
        find_size(clamp(largest, 0, size_like(largest, most)), {0, most.range().high}, most.hint());
  } else {
    for (const Size& length : Unpacker<Shape>::get(context, target_lengths))
      longest = max(longest, length);
    require_sizes(logs, is_at_most(longest, most), "a target is longer than targets");
  }
  return alignments.losses(2 * longest + 1, zero_infinity);
}

Value ctc_loss_backward(Context& context, Value gradient, Value logs, Raw targets,
                        const Argument& input_lengths, const Argument& target_lengths, Value losses,
                        Value forward, const Size& blank, bool zero_infinity) {
  const Alignments alignments(context, logs, targets, input_lengths, target_lengths, blank);
  require(forward.rank() == 3, "log_alpha needs three dimensions");
  require_shape(forward, {logs.size(1), logs.size(0), forward.size(2)}, "log_alpha");
  losses = with_sizes_spelled(losses, {logs.size(1)});
  gradient = along(with_sizes_spelled(gradient, {logs.size(1)}), 1, 3);
  return where(alignments.is_counted(losses, zero_infinity),
               alignments.slopes(losses, forward) * gradient, 0);
}

}  // namespace

void add_sequence_losses(Table& table) {
  constexpr std::string_view kSequences = "log_probs, targets, input_lengths, target_lengths";
  table.add("ctc_loss.IntList ctc_loss.Tensor",
            text("{}, blank=0, reduction=1, zero_infinity=False", kSequences), Same, ctc_loss);
  table.add("_ctc_loss _ctc_loss.Tensor", text("{}, blank=0, zero_infinity=False", kSequences),
            Same, losses_and_forward_variables);
  table.add("_ctc_loss_backward _ctc_loss_backward.Tensor",
            text("grad, {}, neg_log_likelihood, log_alpha, blank, zero_infinity=False", kSequences),
            Same, ctc_loss_backward);
}

}  // namespace firesteel::aten
