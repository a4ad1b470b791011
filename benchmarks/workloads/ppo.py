"""TorchRL's PPO update, as examples/reinforce.py makes it, at the sizes of MuJoCo's HalfCheetah."""

from typing import Any, NamedTuple

import torch

from benchmarks.report import RATIO, Column, Request, Row, Rows, add_ratio, tabulate
from benchmarks.runners import EAGER, LIVE, require_native_calls
from benchmarks.timing import take_turns

OBSERVATIONS, ACTIONS, EPOCHS = 17, 6, 10
FUSED = "eager_fused"
TOLERANCE = 1e-3  # Of the change of all weights in one epoch.


class Setting(NamedTuple):
    environments: int
    steps: int
    hidden: int
    batch: int


SETTINGS = {
    "64 wide": Setting(1, 2048, 64, 64),  # The paper's.
    "256 wide": Setting(64, 128, 256, 1024),
}

COLUMNS = (
    Column(EAGER, "eager", "{:.0f}"),
    Column(FUSED, "with fused Adam", "{:.0f}"),
    Column(LIVE, "Firesteel", "{:.0f}"),
    Column("speedup", "vs the faster", RATIO),
    Column("error", "error of an epoch", "{:.1e}"),
)


def run(request: Request) -> Rows:
    rows = ((name, _measure(setting, request.rounds)) for name, setting in SETTINGS.items())
    return tabulate("PPO, ms for an update of ten epochs", COLUMNS, rows)


def new_agent(hidden: int) -> Any:
    import reinforce

    torch.manual_seed(0)
    return reinforce.Agent(OBSERVATIONS, ACTIONS, hidden, rate=3e-4)


@torch.no_grad()
def random_rollout(agent: Any, environments: int, steps: int) -> Any:
    from tensordict import TensorDict

    shape = environments, steps
    done = torch.rand(*shape, 1) < 0.01
    following = {
        "observation": torch.randn(*shape, OBSERVATIONS),
        "reward": torch.randn(*shape, 1),
        "done": done,
        "terminated": done & (torch.rand(*shape, 1) < 0.5),
    }
    rollout = TensorDict(
        {"observation": torch.randn(*shape, OBSERVATIONS), "next": following}, shape
    )
    return agent.actor(rollout).exclude("loc", "scale")


def error_of_an_epoch(setting: Setting) -> float:
    """Without the entropy's bonus, which comes from random numbers that are not eager's."""
    changes = []
    for compiles in (False, True):
        agent = new_agent(setting.hidden)
        agent.objective.entropy_bonus = False
        rollout = random_rollout(agent, setting.environments, setting.steps)
        start = torch.nn.utils.parameters_to_vector(agent.parameters).detach()
        if compiles:
            agent.compile()
        agent.update(rollout, 1, setting.batch)
        changes.append(torch.nn.utils.parameters_to_vector(agent.parameters).detach() - start)
    return float((changes[1] - changes[0]).norm() / changes[0].norm())


def _measure(setting: Setting, rounds: int) -> Row:
    torch.compiler.reset()
    agents = {name: new_agent(setting.hidden) for name in (EAGER, FUSED, LIVE)}
    agents[FUSED].optimiser = torch.optim.Adam(agents[FUSED].parameters, 3e-4, fused=True)
    agents[LIVE].compile()
    rollout = random_rollout(agents[EAGER], setting.environments, setting.steps)
    with require_native_calls():
        error = error_of_an_epoch(setting)
        for _ in range(2):
            agents[LIVE].update(rollout, 1, setting.batch)
    if not error <= TOLERANCE:
        raise RuntimeError(f"an epoch differs from eager's by {error:.1e}")
    updates = {
        name: lambda agent=agent: agent.update(rollout, EPOCHS, setting.batch)
        for name, agent in agents.items()
    }
    row = take_turns(updates, rounds, warm_up=False)
    row["faster"] = min(row[EAGER], row[FUSED])
    add_ratio(row, "speedup", "faster", LIVE)
    return row | {"error": error}
