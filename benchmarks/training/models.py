"""Four models in training mode, each with a cross-entropy loss and one batch of random labels.

Dropout is off, as no two contestants would draw the same masks and gradients could not be checked.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.models import tokens
from benchmarks.workload import TOLERANCE, Workload, tensors_in, wake_constant_parameters

IMAGES, SIDE, CLASSES = 8, 112, 1000
LENGTH = 128

# Rounding moves some inputs of a ReLU across zero, and batch norms amplify that: eager's own
# gradients of the ResNet are 2 to 3% from float64's. The section on losses is the finer check.
KINKED_TOLERANCE = 0.1


@dataclass
class Training(Workload):
    """A workload whose model returns a loss."""

    tolerance: float = TOLERANCE
    """The largest relative L2 error of a gradient that counts as agreement."""

    def run(self, model: Callable[..., Any] | None = None) -> list[Tensor]:
        """The loss, then the gradient of each parameter that has one."""
        self.model.zero_grad()
        loss = (self.model if model is None else model)(*self.args)
        loss.backward()
        return [loss.detach(), *(p.grad for p in self.model.parameters() if p.grad is not None)]

    def copy_as(self, dtype: torch.dtype) -> "Training":
        args = tuple(arg.to(dtype) if arg.is_floating_point() else arg for arg in self.args)
        return replace(self, model=copy.deepcopy(self.model).to(dtype), args=args)


class WithLoss(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        logits = tensors_in(self.network(inputs))[0]
        return functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


def on_images(network: nn.Module) -> Training:
    batch = (torch.randn(IMAGES, 3, SIDE, SIDE), torch.randint(CLASSES, (IMAGES,)))
    return Training(WithLoss(network), batch, tolerance=KINKED_TOLERANCE)


def on_text(network: nn.Module, vocabulary: int) -> Training:
    return Training(WithLoss(network), (tokens(LENGTH, vocabulary), tokens(LENGTH, vocabulary)))


def resnet50() -> Training:
    from torchvision import models

    return on_images(models.resnet50())


def mobilenet_v3() -> Training:
    from torchvision import models

    return on_images(models.mobilenet_v3_large(dropout=0.0))


def bert() -> Training:
    from transformers import BertConfig, BertForMaskedLM

    config = BertConfig(hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    return on_text(BertForMaskedLM(config), config.vocab_size)


def distilgpt2() -> Training:
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=6, use_cache=False, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0)
    return on_text(GPT2LMHeadModel(config), config.vocab_size)


MODELS = {builder.__name__: builder for builder in (resnet50, mobilenet_v3, bert, distilgpt2)}


def load(name: str) -> Training:
    """The same weights and batch in every process."""
    torch.manual_seed(0)
    training = MODELS[name]()
    training.model.train()
    wake_constant_parameters(training.model)
    return training
