"""Writes static.pt2 with torchao's PT2E flow. It needs `pip install torchao`; 0.18.0 was used.

The tests do without that package, since transformers imports it wherever it is installed.
"""

from pathlib import Path

import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 12, 3, padding=1),
    nn.BatchNorm2d(12),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.Conv2d(12, 8, 3, stride=2),
    nn.Flatten(),
    nn.Linear(32, 10),
).eval()
example = (torch.randn(2, 3, 12, 12),)
quantizer = x86.X86InductorQuantizer()
quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
observed = prepare_pt2e(torch.export.export(model, example).module(), quantizer)
observed(*example)
program = torch.export.export(convert_pt2e(observed), example)
for node in program.graph.nodes:  # They hold the writer's paths.
    for key in ("stack_trace", "nn_module_stack", "custom"):
        node.meta.pop(key, None)
torch.export.save(program, Path(__file__).with_name("static.pt2"))
