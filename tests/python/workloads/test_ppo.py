"""A PPO update compiles with no fallback: its advantage estimate, its loss and its step."""

import copy

import pytest
import torch
from harness import Activity, compile_strictly
from torch import nn
from torch.distributions import Normal

from benchmarks.workloads import ppo


def advantages(values, rewards, goes_on):
    """Filled in from the end, one step at a time, as TorchRL does."""
    errors = rewards + 0.99 * goes_on * values[:, 1:] - values[:, :-1]
    estimates, later = torch.empty_like(errors), 0
    for step in reversed(range(errors.shape[1])):
        later = estimates[:, step] = errors[:, step] + 0.94 * goes_on[:, step] * later
    return estimates


def test_an_update_in_plain_pytorch_is_eagers():
    def update(network, compiler):
        def estimate():
            outputs = network(observations)
            return advantages(outputs[..., 0], rewards, goes_on), outputs[:, :-1, 0]

        def loss(gains, values):
            value, mean, scale = network(observations[:, :-1]).unbind(-1)
            policy = Normal(mean, scale.exp(), validate_args=False)
            ratio = (policy.log_prob(actions) - old_log_probabilities).exp()
            objective = torch.minimum(ratio * gains, ratio.clamp(0.8, 1.2) * gains)
            return ((value - values - gains).square() - objective - 0.01 * policy.entropy()).mean()

        def descend():
            nn.utils.clip_grad_norm_(network.parameters(), 0.5)
            optimiser.step()

        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        loss, descend = compiler(loss), compiler(descend, fullgraph=False)
        with torch.no_grad():
            estimates = compiler(estimate)()
        for _ in range(3):
            optimiser.zero_grad()
            loss(*estimates).backward()
            descend()
        return estimates, network.state_dict()

    observations, (actions, rewards) = torch.randn(3, 13, 5), torch.randn(2, 3, 12)
    goes_on, old_log_probabilities = torch.rand(3, 12) > 0.2, Normal(0, 1).log_prob(actions)
    network, activity = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3)), Activity()
    expected = update(copy.deepcopy(network), lambda function, **_: function)
    torch.testing.assert_close(update(network, compile_strictly), expected)
    assert (activity.native_calls, activity.fallbacks) == (1 + 3 * 4, set())


@pytest.mark.long
def test_torchrls_update_is_eagers():
    activity = Activity()
    assert ppo.error_of_an_epoch(ppo.Setting(4, 32, hidden=16, batch=32)) < ppo.TOLERANCE
    # The estimate, and for each batch both passes, the clipping and the step.
    assert (activity.native_calls, activity.fallbacks) == (1 + 4 * 4, set())


@pytest.mark.long
def test_the_pendulum_learns_to_swing_up():
    import reinforce

    rewards = reinforce.main(["--updates=20"])
    assert rewards[0] < -5
    assert max(rewards[-5:]) > -2
