// A recurrent layer is one product of all its inputs, and then one loop. Both directions are in the
// same loop, where they become strands that threads run side by side.
#include "frontends/aten/families.h"

namespace firesteel::aten {
namespace {

// A cell takes the projections of the input and of the hidden state, and the state: the hidden
// one, and for an LSTM its memory.
using Cell = Values (*)(Value from_input, Value from_hidden, const Values& state);

Value gate(Value gates, int index, int count) {
  const int last = gates.rank() - 1;
  const Size width = gates.size(last) / count;
  return narrow(gates, last, width * index, width);
}

Values tanh_cell(Value from_input, Value from_hidden, const Values& /*state*/) {
  return {tanh(from_input + from_hidden)};
}

Values relu_cell(Value from_input, Value from_hidden, const Values& /*state*/) {
  return {relu(from_input + from_hidden)};
}

Values gru_cell(Value from_input, Value from_hidden, const Values& state) {
  const auto both = [&](int i) { return gate(from_input, i, 3) + gate(from_hidden, i, 3); };
  const Value fresh = tanh(gate(from_input, 2, 3) + sigmoid(both(0)) * gate(from_hidden, 2, 3));
  return {(state.at(0) - fresh) * sigmoid(both(1)) + fresh};
}

Values lstm_cell(Value from_input, Value from_hidden, const Values& state) {
  const Value gates = from_input + from_hidden;
  const auto opened = [&](int i) { return sigmoid(gate(gates, i, 4)); };
  const Value memory = opened(1) * state.at(1) + opened(0) * tanh(gate(gates, 2, 4));
  return {opened(3) * tanh(memory), memory};
}

template <Cell Step>
Values one_step(Value x, const Values& state, Value input_weights, Value hidden_weights,
                OptionalValue input_bias, OptionalValue hidden_bias) {
  return Step(linear(x, input_weights, input_bias),
              linear(state.at(0), hidden_weights, hidden_bias), state);
}

// One direction of a layer.
struct Direction {
  Value from_input;  // For all steps.
  Value hidden_weights;
  OptionalValue hidden_bias;
  OptionalValue projection;
};

// `weights` are those of the input and of the hidden state, perhaps their biases, and perhaps a
// projection of the hidden state.
Direction direction_of(Value x, std::span<const Value> weights) {
  const auto bias = [&](int i) {
    return weights.size() >= 4 ? OptionalValue(weights[2 + i]) : std::nullopt;
  };
  return {linear(x, weights[0], bias(0)), weights[1], bias(1),
          weights.size() % 2 == 1 ? OptionalValue(weights.back()) : std::nullopt};
}

// Where `is_live` [steps, batch, 1] is false, a sequence has ended and its state stays.
Values advance(Cell cell, const Direction& direction, const Size& step, OptionalValue is_live,
               const Values& state) {
  Values next = cell(select(direction.from_input, 0, step),
                     linear(state.at(0), direction.hidden_weights, direction.hidden_bias), state);
  require(next.size() == state.size(), "it needs {} hidden states", next.size());
  if (direction.projection) next[0] = linear(next[0], *direction.projection, {});
  for (std::size_t i = 0; is_live && i < next.size(); ++i)
    next[i] = where(select(*is_live, 0, step), next[i], state[i]);
  return next;
}

// One layer over [steps, batch, features]. `states` has the parts of each direction's in turn.
Value sweep(Cell cell, const std::vector<Direction>& directions, OptionalValue is_live,
            Values& states) {
  const Size steps = directions[0].from_input.size(0);
  const std::size_t parts = states.size() / directions.size();
  const Values results = repeat(
      *states.at(0).graph, steps, states, [&](const Size& round, std::span<const Value> old) {
        Values next;
        for (std::size_t i = 0; i < directions.size(); ++i) {
          const std::span<const Value> own = old.subspan(i * parts, parts);
          std::ranges::copy(advance(cell, directions[i], i == 0 ? round : max(steps - 1 - round, 0),
                                    is_live, {own.begin(), own.end()}),
                            std::back_inserter(next));
        }
        for (std::size_t i = 0; i < directions.size(); ++i) next.push_back(next[i * parts]);
        return next;
      });
  std::copy_n(results.begin(), states.size(), states.begin());
  const Value forwards = results[states.size()];
  return directions.size() == 1 ? forwards
                                : concatenate(Values{forwards, reverse(results.back(), 0)}, 2);
}

struct Stack {
  std::int64_t depth;
  OptionalValue dropped;  // Between the layers.
  int directions;
};

// Gives the last layer's outputs, and then each part of the final state.
Values run_layers(Context& context, Cell cell, Value x, OptionalValue is_live,
                  const Values& initial, const Values& parameters, const Stack& stack) {
  const auto [depth, dropped, directions] = stack;
  require(depth > 0 && depth <= std::ssize(parameters),
          "it needs at least one layer, and weights for each");
  const std::int64_t per_layer = std::ssize(parameters) / depth;
  require(per_layer * depth == std::ssize(parameters) && per_layer % directions == 0 &&
              per_layer >= 2 * directions,
          "the number of weights does not fit the layers");
  require_sizes(x, is_positive(x.size(0)), "the sequence must not be empty");
  for (const Value part : initial) {
    require(part.rank() == 3, "a hidden state needs 3 dimensions");
    require_shape(part, {depth * directions, x.size(1), part.size(2)}, "a hidden state");
  }
  std::vector<Values> finals(initial.size());
  for (std::int64_t layer = 0; layer < depth; ++layer) {
    if (layer > 0 && dropped) x = dropout(context, x, *dropped);
    std::vector<Direction> own;
    Values states;
    for (std::int64_t index = layer * directions; std::ssize(own) < directions; ++index) {
      const std::int64_t count = per_layer / directions;
      own.push_back(direction_of(x, std::span(parameters).subspan(index * count, count)));
      for (const Value part : initial) states.push_back(select(part, 0, index));
    }
    x = sweep(cell, own, is_live, states);
    for (std::size_t i = 0; i < states.size(); ++i)
      finals[i % finals.size()].push_back(unsqueeze(states[i], 0));
  }
  Values results = {x};
  for (const Values& parts : finals) results.push_back(concatenate(parts, 0));
  return results;
}

Stack stack_of(std::int64_t depth, Value dropped, bool train, bool bidirectional) {
  return {depth, train && known(dropped) != 0 ? OptionalValue(dropped) : std::nullopt,
          bidirectional ? 2 : 1};
}

template <Cell Step>
Values padded_layers(Context& context, Value x, const Values& initial, const Values& parameters,
                     Unused /*has_biases*/, std::int64_t depth, Scalar dropped, bool train,
                     bool bidirectional, bool batch_first) {
  require(x.rank() == 3, "it needs an input of 3 dimensions");
  Values results = run_layers(context, Step, batch_first ? transpose(x, 0, 1) : x, {}, initial,
                              parameters, stack_of(depth, dropped, train, bidirectional));
  if (batch_first) results[0] = transpose(results[0], 0, 1);
  return results;
}

// `rows` has, step by step, those of the sequences that have not ended, and `counts` how many.
template <Cell Step>
Values packed_layers(Context& context, Value rows, Raw counts, const Values& initial,
                     const Values& parameters, Unused /*has_biases*/, std::int64_t depth,
                     Scalar dropped, bool train, bool bidirectional) {
  require(rows.rank() == 2 && counts.rank() == 1 && counts.dtype() == DType::Int64,
          "it needs rows, and an int64 batch size for each step");
  const Value sequence = unsqueeze(iota(context.graph, initial.at(0).shape().at(1)), 0);
  const Value is_live = sequence < unsqueeze(counts, 1);
  const Value row = sequence + unsqueeze(scan(counts, Primitive::Add, 0) - counts, 1);
  Values results =
      run_layers(context, Step, take(rows, 0, where(is_live, row, 0)), unsqueeze(is_live, 2),
                 initial, parameters, stack_of(depth, dropped, train, bidirectional));
  // The padding goes to a row of its own.
  const Value padded = results[0];
  const Value place = unsqueeze(where(is_live, row, size_value(context.graph, rows.size(0))), 2);
  const Value packed = scatter(filled(padded, {rows.size(0) + 1, padded.size(2)}, 0), padded,
                               {place, positions(padded, 2)}, Primitive::Add);
  results[0] = narrow(packed, 0, 0, rows.size(0));
  return results;
}

template <Cell Step>
void add_cell(Table& table, std::string_view name) {
  table.add(text("{}_cell", name), "input, hx, w_ih, w_hh, b_ih=None, b_hh=None", Same,
            one_step<Step>);
  table.add(text("{}.input", name),
            "input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first",
            Same, padded_layers<Step>);
  table.add(text("{}.data", name),
            "data, batch_sizes, hx, params, has_biases, num_layers, dropout, train, bidirectional",
            Same, packed_layers<Step>);
}

}  // namespace

void add_recurrent(Table& table) {
  add_cell<tanh_cell>(table, "rnn_tanh");
  add_cell<relu_cell>(table, "rnn_relu");
  add_cell<gru_cell>(table, "gru");
  add_cell<lstm_cell>(table, "lstm");
}

}  // namespace firesteel::aten
