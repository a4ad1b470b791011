// Recurrent layers are unrolled. What a layer does to its input is one product over all steps.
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

// One layer in one direction over [steps, batch, features]. `weights` are those of the input and
// of the hidden state, perhaps their biases, and perhaps a projection of the hidden state.
Value sweep(Cell cell, Value x, const Values& weights, bool backwards, Values& state) {
  const auto bias = [&](int i) {
    return weights.size() >= 4 ? OptionalValue(weights[2 + i]) : std::nullopt;
  };
  const Value from_input = linear(x, weights.at(0), bias(0));
  const std::int64_t steps = x.size(0).constant();
  Values outputs(steps);
  for (std::int64_t i = 0; i < steps; ++i) {
    const std::int64_t step = backwards ? steps - 1 - i : i;
    state = cell(select(from_input, 0, step), linear(state.at(0), weights.at(1), bias(1)), state);
    if (weights.size() % 2 == 1) state[0] = linear(state[0], weights.back(), {});
    outputs[step] = unsqueeze(state[0], 0);
  }
  return concatenate(outputs, 0);
}

// Gives the last layer's outputs, and then each part of the final state.
template <Cell Step>
Values layers(Context& context, Value x, const Values& initial, const Values& parameters,
              Unused /*has_biases*/, std::int64_t depth, Scalar dropped, bool train,
              bool bidirectional, bool batch_first) {
  require(x.rank() == 3 && depth > 0, "it needs an input of 3 dimensions and at least one layer");
  if (batch_first) x = transpose(x, 0, 1);
  support(x.size(0).is_constant(), "a symbolic sequence length");
  require(x.size(0) != 0, "the sequence must not be empty");
  const int directions = bidirectional ? 2 : 1;
  const std::int64_t per_sweep = std::ssize(parameters) / (depth * directions);
  std::vector<Values> finals(initial.size());
  for (std::int64_t layer = 0; layer < depth; ++layer) {
    if (layer > 0 && train && known(dropped) != 0) x = dropout(context, x, dropped);
    Values outputs;
    for (int direction = 0; direction < directions; ++direction) {
      const std::int64_t index = (layer * directions) + direction;
      const auto weights = parameters.begin() + index * per_sweep;
      Values state;
      for (const Value part : initial) state.push_back(select(part, 0, index));
      outputs.push_back(sweep(Step, x, {weights, weights + per_sweep}, direction == 1, state));
      for (std::size_t i = 0; i < state.size(); ++i) finals.at(i).push_back(unsqueeze(state[i], 0));
    }
    x = concatenate(outputs, 2);
  }
  Values results = {batch_first ? transpose(x, 0, 1) : x};
  for (const Values& parts : finals) results.push_back(concatenate(parts, 0));
  return results;
}

template <Cell Step>
void add_cell(Table& table, std::string_view name) {
  table.add(text("{}_cell", name), "input, hx, w_ih, w_hh, b_ih=None, b_hh=None", Same,
            one_step<Step>);
  table.add(text("{}.input", name),
            "input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first",
            Same, layers<Step>);
}

}  // namespace

void add_recurrent(Table& table) {
  add_cell<tanh_cell>(table, "rnn_tanh");
  add_cell<relu_cell>(table, "rnn_relu");
  add_cell<gru_cell>(table, "gru");
  add_cell<lstm_cell>(table, "lstm");
}

}  // namespace firesteel::aten
