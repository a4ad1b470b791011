"""Convolutional networks and vision transformers."""

from typing import Any

import timm
import torch
from torchvision import models

from benchmarks.workload import Builder, Workload


def from_torchvision(name: str, side: int = 224, **settings: Any) -> Builder:
    return lambda: Workload(models.get_model(name, **settings), (torch.randn(1, 3, side, side),))


def from_timm(name: str, side: int = 224) -> Builder:
    return lambda: Workload(timm.create_model(name), (torch.randn(1, 3, side, side),))


CONVOLUTIONAL = {
    "alexnet": from_torchvision("alexnet"),
    "convnext": from_timm("convnextv2_atto"),
    "darknet": from_timm("cs3darknet_focus_s", 256),
    "deeplabv3": from_torchvision("deeplabv3_mobilenet_v3_large", weights_backbone=None),
    "densenet": from_torchvision("densenet121", 128),
    "dla": from_timm("dla46_c"),
    "efficientnet": from_timm("tf_efficientnet_b0"),
    "focalnet": from_timm("focalnet_tiny_lrf", 128),
    "ghostnet": from_timm("ghostnet_100"),
    "inception": from_torchvision("googlenet", init_weights=False, aux_logits=False),
    "nfnet": from_timm("nf_regnet_b0", 192),
    "regnet": from_torchvision("regnet_y_400mf"),
    "resnest": from_timm("resnest14d", 160),
    "shufflenet": from_torchvision("shufflenet_v2_x1_0"),
    "squeezenet": from_torchvision("squeezenet1_1"),
    "vgg": from_torchvision("vgg11_bn", 96),
}

TRANSFORMERS = {
    "cait": from_timm("cait_xxs24_224"),
    "eva": from_timm("eva02_tiny_patch14_224"),
    "levit": from_timm("levit_128s"),
    "mobilevit": from_timm("mobilevit_xxs", 256),
    "pit": from_timm("pit_ti_224"),
    "pvt": from_timm("pvt_v2_b0"),
    "swin": from_torchvision("swin_t"),
    "xcit": from_timm("xcit_nano_12_p16_224"),
}
