"""One of two ranks. Trains on its half of each batch, and must match one process on the whole.

torchrun starts it, with a folder for checkpoints as its argument.
"""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoints
from harness import compile_strictly
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from training_harness import TrainingActivity, assert_close

WIDTH, STEPS = 256, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        return x + self.narrow(self.widen(self.norm(x)).relu_())


class Model(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.blocks = nn.Sequential(Block(), Block(), Block())

    def forward(self, x):
        return self.blocks(x)


def new_optimiser(model):
    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def train(model, optimiser, steps, share=slice(None), step=None):
    for number in steps:
        # The size changes, so later steps run graphs with dynamic sizes.
        generator = torch.Generator().manual_seed(number)
        x, target = torch.randn(2, 8 + 2 * (number // 2), WIDTH, generator=generator)[:, share]
        optimiser.zero_grad()
        (model(x) - target).square().sum(1).mean().backward()
        (step or optimiser.step)()


def replicated(model, autodiff):
    model = DistributedDataParallel(model, bucket_cap_mb=1)
    return model, compile_strictly(model, autodiff=autodiff, fullgraph=False)


def sharded(model, autodiff):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in (*model.blocks, model):
        fully_shard(part, mesh=mesh)
    for block in model.blocks:
        block.forward = compile_strictly(block.forward, autodiff=autodiff)
    return model, model


def check_weights_after_a_restart(spread, autodiff, folder, expected):
    activity, share = TrainingActivity(), slice(dist.get_rank(), None, 2)
    for seed, steps in ((0, range(STEPS // 2)), (1, range(STEPS // 2, STEPS))):
        model, compiled = spread(Model(seed), autodiff)
        optimiser = new_optimiser(model)
        if steps.start > 0:
            state = dict(zip(("model", "optimiser"), get_state_dict(model, optimiser), strict=True))
            checkpoints.load(state, checkpoint_id=folder)
            set_state_dict(
                model,
                optimiser,
                model_state_dict=state["model"],
                optim_state_dict=state["optimiser"],
            )
        train(compiled, optimiser, steps, share, compile_strictly(optimiser.step, fullgraph=False))
        state = dict(zip(("model", "optimiser"), get_state_dict(model, optimiser), strict=True))
        checkpoints.save(state, checkpoint_id=folder)

    weights = [p.full_tensor() if isinstance(p, DTensor) else p for p in model.parameters()]
    assert_close(weights, expected)
    assert activity.native_calls >= 3 * STEPS
    assert not activity.fallbacks


def check_that_reduction_overlaps_the_backward_pass():
    def note(_, bucket):
        progress.append(activity.native_calls)
        return allreduce_hook(None, bucket)

    activity, progress = TrainingActivity(), []
    model, compiled = replicated(Model(0), "firesteel")
    model.register_comm_hook(None, note)
    for _ in range(3):  # The buckets are settled after the first step.
        progress.clear()
        compiled(torch.randn(4, WIDTH)).sum().backward()
    assert len(set(progress)) >= 3, progress
    assert progress[0] < activity.native_calls
    assert activity.route == "firesteel"


def main(folder, autodiff):
    dist.init_process_group("gloo")
    reference = Model(0)
    train(reference, new_optimiser(reference), range(STEPS))
    expected = list(reference.parameters())
    for trained, initial in zip(expected, Model(0).parameters(), strict=True):
        assert (trained - initial).abs().max() > 1e-3
    check_that_reduction_overlaps_the_backward_pass()
    for spread in (replicated, sharded):
        torch.compiler.reset()
        check_weights_after_a_restart(spread, autodiff, f"{folder}/{spread.__name__}", expected)
        print(f"{spread.__name__} agrees")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
