"""One of two gloo ranks. Each case holds a sharded Llama against a whole one in eager.

Its arguments are the rank, a folder that both ranks share, and the name of a case.
"""

import datetime
import sys
import warnings
from pathlib import Path

import tensor_parallel
import torch
import torch.distributed as dist
import torch.nn.functional as F
from harness import Activity
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.utils.checkpoint import checkpoint
from training_harness import assert_close
from transformers import LlamaConfig, LlamaForCausalLM

import firesteel

WORDS = 61  # The ranks' shares differ in size.


def llama(seed=0, layers=1, words=WORDS, tied=True):
    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=words,
        hidden_size=48,
        intermediate_size=60,
        num_hidden_layers=layers,
        num_attention_heads=12,
        num_key_value_heads=6,
        tie_word_embeddings=tied,
        initializer_range=0.3,
        eos_token_id=None,
    )
    return LlamaForCausalLM(config)


def some_tokens(*shape):
    return torch.randint(WORDS, shape, generator=torch.Generator().manual_seed(1))


def sharded(mesh, **settings):
    model = llama(**settings)
    tensor_parallel.shard(model, mesh)
    return model


def assert_same_gradients(model, whole):
    gradients = [parameter.grad for parameter in model.parameters()]
    assert sum(isinstance(gradient, DTensor) for gradient in gradients) >= 7
    gathered = [g.full_tensor() if isinstance(g, DTensor) else g for g in gradients]
    assert_close(gathered, [parameter.grad for parameter in whole.parameters()])


def eager_tokens(whole, prompt, count):
    tokens = whole.eval().generate(prompt, max_new_tokens=count, do_sample=False)
    assert len(set(tokens[0].tolist())) > 4
    return tokens


def training_and_generation(mesh, folder):
    model, whole, tokens, activity = sharded(mesh), llama(), some_tokens(2, 8), Activity()
    [loss] = tensor_parallel.train(model, [tokens], rate=0)
    expected = whole(tokens, labels=tokens).loss
    expected.backward()
    assert_close(loss, expected.item())
    assert_same_gradients(model, whole)
    assert activity.native_calls == 2

    prompt, count, activity = tokens[:1, :4], 8, Activity()
    assert_close(tensor_parallel.generate(model, prompt, count), eager_tokens(whole, prompt, count))
    assert (activity.native_calls, activity.fallbacks) == (count, set())
    tensor_parallel.save(model, folder / "checkpoint")


def through_firesteel_compile(mesh, _):
    warnings.filterwarnings("ignore", "Firesteel compiled nothing")
    model, whole, tokens = sharded(mesh, layers=2), llama(layers=2), some_tokens(2, 8)
    compiled = firesteel.compile(model, fallback=False)
    for _ in range(3):
        activity = Activity()
        for each in (compiled, whole):
            each(tokens, labels=tokens, use_cache=False).loss.backward()
        assert_same_gradients(model, whole)
    assert 2 <= activity.native_calls <= 4  # The loss is computed from the logits, another output.
    # Past 16 calls it tries the quick path again.
    assert_close(eager_tokens(compiled, tokens[:1], 24), eager_tokens(whole, tokens[:1], 24))


def sharded_sequences_and_loss(mesh, _):
    """Between the blocks each rank has half of the positions, and a part is a checkpoint."""
    model, whole = (llama(layers=2, tied=False) for _ in range(2))
    tokens, positions = some_tokens(2, 8), torch.arange(8)[None]
    layer = {
        **{f"{name}_layernorm": SequenceParallel() for name in ("input", "post_attention")},
        "self_attn": PrepareModuleInput(
            input_kwarg_layouts={"hidden_states": Shard(1)},
            desired_input_kwarg_layouts={"hidden_states": Replicate()},
        ),
        "mlp": PrepareModuleInput(input_layouts=Shard(1), desired_input_layouts=Replicate()),
        **{f"self_attn.{name}_proj": ColwiseParallel() for name in "qkv"},
        **{f"mlp.{name}_proj": ColwiseParallel() for name in ("gate", "up")},
        "self_attn.o_proj": RowwiseParallel(output_layouts=Shard(1)),
        "mlp.down_proj": RowwiseParallel(output_layouts=Shard(1)),
    }
    plan = {f"model.layers.*.{name}": style for name, style in layer.items()} | {
        "model.embed_tokens": RowwiseParallel(input_layouts=Replicate(), output_layouts=Shard(1)),
        "model.norm": SequenceParallel(),
        "lm_head": ColwiseParallel(input_layouts=Shard(1), use_local_output=False),
    }
    parallelize_module(model, mesh, plan)

    def logits_of(model):
        x = model.model.embed_tokens(tokens)
        turns = model.model.rotary_emb(x, positions)
        for layer in model.model.layers:
            x = layer(x, position_embeddings=turns)
        x = x + checkpoint(model.model.layers[0].mlp, x, use_reentrant=False)
        return model.lm_head(model.model.norm(x)).flatten(0, 1)

    activity = Activity()
    logits = tensor_parallel.compiled(logits_of)(model)
    with loss_parallel():
        F.cross_entropy(logits, tokens.flatten()).backward()
    F.cross_entropy(logits_of(whole), tokens.flatten()).backward()
    assert_same_gradients(model, whole)
    assert (activity.native_calls, activity.fallbacks) == (2, set())


def transformers_own_plan(mesh, folder):
    whole, tokens = llama(layers=2, words=64, tied=False), some_tokens(2, 8)
    whole.save_pretrained(folder / "model")
    dist.barrier()
    model = LlamaForCausalLM.from_pretrained(folder / "model", tp_plan="auto", device_mesh=mesh)
    activity = Activity()
    assert_close(tensor_parallel.generate(model, tokens[:1], 8), eager_tokens(whole, tokens[:1], 8))
    assert (activity.native_calls, activity.fallbacks) == (8, set())


def main(rank, folder, case):
    store = dist.FileStore(str(folder / "store"), 2)
    timeout = datetime.timedelta(minutes=10)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    try:
        globals()[case](init_device_mesh("cpu", (2,)), folder)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
