"""Recurrent layers, which are loops of the plan."""

import pytest
import torch
from harness import Activity, check
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from training_harness import check_gradients, leaf

import firesteel


@pytest.fixture(autouse=True)
def traced_by_dynamo():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nn.RNN, {}),
        (nn.RNN, {"nonlinearity": "relu", "bias": False, "num_layers": 2}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {}),
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "proj_size": 3}),
    ],
)
def test_layers(kind, settings):
    layer = kind(5, 6, **settings).eval()
    check(lambda x: layer(x), (torch.randn(4, 3, 5),))


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cells(kind):
    cell = kind(5, 6)
    check(lambda x: cell(x, cell(x * 2)), (torch.randn(3, 5),))


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_gradients(kind):
    check_gradients(Wrapped(kind(5, 6, bidirectional=True)), (leaf(4, 3, 5),))


def test_packed_sequences_end_at_their_lengths():
    layer = nn.LSTM(5, 6, num_layers=2, bidirectional=True).eval()
    state = tuple(torch.randn(2, 4, 3, 6))

    def packed(*lengths):
        return tuple(pack_padded_sequence(torch.randn(5, 3, 5), lengths)[:2])

    activity = Activity()
    compiled = firesteel.compile(layer, fallback=False)
    for rows, counts in (packed(5, 3, 1), packed(5, 2, 2), packed(4, 4, 4)):
        sequence = torch.nn.utils.rnn.PackedSequence(rows, counts)
        with torch.no_grad():
            torch.testing.assert_close(compiled(sequence, state), layer(sequence, state))
    assert activity.native_calls >= 3
