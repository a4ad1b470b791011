// A recurrent layer is one product of all its inputs, and then one loop. Its directions are a batch
// in both, so that each thread can keep one direction's weights in its cache.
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

// The weights of one layer, each with a first axis for the directions.
struct Layer {
  Value input_weights;
  Value hidden_weights;
  OptionalValue input_bias;
  OptionalValue hidden_bias;
  OptionalValue projection;
};

// `parameters` are those of each direction in turn.
Layer stack_directions(std::span<const Value> parameters, int directions) {
  const std::size_t count = parameters.size() / directions;
  const auto stacked = [&](std::size_t position) {
    Values pieces;
    for (int i = 0; i < directions; ++i) {
      const Value own = parameters[(i * count) + position];
      require_shape(own, parameters[position].shape(), "the other direction's weight");
      pieces.push_back(own.rank() == 1 ? along(own, 2, 3) : unsqueeze(own, 0));
    }
    return directions == 1 ? pieces[0] : concatenate(pieces, 0);
  };
  Layer layer{stacked(0), stacked(1)};
  if (count >= 4) layer = {layer.input_weights, layer.hidden_weights, stacked(2), stacked(3)};
  if (count % 2 == 1) layer.projection = stacked(count - 1);
  return layer;
}

Value project(Value x, Value weights, OptionalValue bias = {}) {
  const Value product = matmul(x, transpose(weights, 1, 2));
  return bias ? product + *bias : product;
}

// [steps, ...] as each direction meets it.
Value by_direction(Value x, int directions) {
  x = unsqueeze(x, 0);
  return directions == 1 ? x : concatenate(Values{x, reverse(x, 1)}, 0);
}

// One layer over [steps, batch, features]. Where `is_live` [steps, batch, 1] is false, a sequence
// has ended and its state stays.
Value sweep(Cell cell, Value x, const Layer& layer, OptionalValue is_live, Values& state) {
  const int directions = static_cast<int>(layer.input_weights.size(0).constant());
  const Value rows = merge_axes(by_direction(x, directions), 1, 3);
  const Value from_input =
      regroup(project(rows, layer.input_weights, layer.input_bias), 1, 2, {x.size(0), x.size(1)});
  if (is_live) is_live = by_direction(*is_live, directions);
  state = repeat(*x.graph, x.size(0), state, [&](const Size& step, std::span<const Value> old) {
    Values next =
        cell(select(from_input, 1, step), project(old[0], layer.hidden_weights, layer.hidden_bias),
             {old.begin(), old.end()});
    require(next.size() == old.size(), "it needs {} hidden states", next.size());
    if (layer.projection) next[0] = project(next[0], *layer.projection);
    for (std::size_t i = 0; is_live && i < next.size(); ++i)
      next[i] = where(select(*is_live, 1, step), next[i], old[i]);
    next.push_back(next[0]);
    return next;
  });
  const Value outputs = state.back();
  state.pop_back();
  const Value forwards = select(outputs, 1, 0);
  return directions == 1 ? forwards
                         : concatenate(Values{forwards, reverse(select(outputs, 1, 1), 0)}, 2);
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
    Values state;
    for (const Value part : initial)
      state.push_back(narrow(part, 0, layer * directions, directions));
    x = sweep(
        cell, x,
        stack_directions(std::span(parameters).subspan(layer * per_layer, per_layer), directions),
        is_live, state);
    for (std::size_t i = 0; i < state.size(); ++i) finals[i].push_back(state[i]);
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
