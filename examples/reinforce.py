"""Teaches a pendulum to swing up, with TorchRL's PPO. It needs `torchrl`.

The advantage estimate, the loss with its gradient, and the optimiser's step are compiled.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
from tensordict import TensorDict
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule
from torch import Tensor, nn
from torchrl.envs import CatTensors, PendulumEnv, StepCounter, TransformedEnv, UnsqueezeTransform
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

Compiler = Callable[..., Any]

EPISODE_STEPS = 200
# What an update needs of a rollout.
KEYS = (
    *("observation", "action", "action_log_prob"),
    *(("next", key) for key in ("observation", "reward", "done", "terminated")),
)


def with_firesteel(function: Callable[..., Any], fullgraph: bool = True) -> Any:
    options: dict[str, Any] = {"fallback": False}
    return torch.compile(function, backend="firesteel", fullgraph=fullgraph, options=options)


class Agent:
    def __init__(
        self, observations: int, actions: int, hidden: int, rate: float, limit: float = 1.0
    ) -> None:
        """`limit` is the size of the greatest action."""
        policy = MLP(observations, 2 * actions, num_cells=[hidden, hidden])
        self.actor = ProbabilisticActor(
            TensorDictModule(
                nn.Sequential(policy, NormalParamExtractor()), ["observation"], ["loc", "scale"]
            ),
            in_keys=["loc", "scale"],
            distribution_class=TanhNormal,
            distribution_kwargs={"low": -limit, "high": limit},
            return_log_prob=True,
            default_interaction_type=InteractionType.RANDOM,
        )
        self.critic = ValueOperator(
            MLP(observations, 1, num_cells=[hidden, hidden]), ["observation"]
        )
        # Given the critic, GAE would branch on whether an observation is NaN, and break the graph.
        self.estimator = GAE(gamma=0.97, lmbda=0.95, value_network=None, average_gae=True)
        self.objective = ClipPPOLoss(self.actor, self.critic, entropy_coeff=1e-3)
        self.parameters = list(self.objective.parameters())
        self.optimiser = torch.optim.Adam(self.parameters, rate)

    def compile(self, compiler: Compiler = with_firesteel) -> None:
        vars(self).update(
            estimate=compiler(self.estimate),
            loss=compiler(self.loss),
            descend=compiler(self.descend, fullgraph=False),  # Dynamo breaks around any `step`.
        )

    def estimate(self, rollout: TensorDict) -> TensorDict:
        self.critic(rollout)
        self.critic(rollout["next"])
        return self.estimator(rollout)

    def loss(self, batch: TensorDict) -> Tensor:
        parts = self.objective(batch).items()
        return torch.stack([part for name, part in parts if name.startswith("loss_")]).sum()

    def descend(self) -> None:
        nn.utils.clip_grad_norm_(self.parameters, 0.5)
        self.optimiser.step()

    def update(self, rollout: TensorDict, epochs: int, batch_size: int) -> None:
        """`rollout` is [environments, steps]. Samples that fill no batch sit out that epoch."""
        with torch.no_grad():
            samples = self.estimate(rollout.copy()).exclude("next").reshape(-1)
        for _ in range(epochs):
            shuffled = samples[torch.randperm(len(samples))]
            for batch in shuffled[: len(samples) // batch_size * batch_size].split(batch_size):
                self.optimiser.zero_grad()
                self.loss(batch).backward()
                self.descend()


def pendulums() -> Any:
    environment = TransformedEnv(PendulumEnv())
    state = ["th", "thdot"]
    environment.append_transform(UnsqueezeTransform(-1, in_keys=state, in_keys_inv=state))
    environment.append_transform(CatTensors(state, "observation", del_keys=False))
    environment.append_transform(StepCounter(EPISODE_STEPS))
    return environment


def main(argv: Sequence[str] | None = None) -> list[float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=40, help="how many to make (40)")
    parser.add_argument("--eager", action="store_true", help="compile nothing")
    given = parser.parse_args(argv)

    torch.manual_seed(0)
    environment, agent = pendulums(), Agent(2, 1, hidden=64, rate=1e-3, limit=2.0)
    if not given.eager:
        agent.compile()
    rewards = []
    for number in range(given.updates):
        start = environment.reset(environment.gen_params(batch_size=[16]))
        with torch.no_grad():
            rollout = environment.rollout(
                EPISODE_STEPS, agent.actor, tensordict=start, auto_reset=False
            )
        rewards.append(float(rollout["next", "reward"].mean()))
        rollout["next", "reward"] /= 10
        began = time.perf_counter()
        agent.update(rollout.select(*KEYS), epochs=10, batch_size=128)
        seconds = time.perf_counter() - began
        print(f"update {number}: reward {rewards[-1]:.2f} a step, {seconds:.2f} s to learn")
    return rewards


if __name__ == "__main__":
    main()
