"""A model of a config whose parameters have no memory."""

import copy
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn


def skeleton(make: Callable[[Any], Any], config: Any) -> Any:
    """Its parameters are on the meta device. Its buffers, such as the frequencies of RoPE, have their values."""
    thread = threading.get_ident()

    def without_memory(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
        if threading.get_ident() != thread or parameter.is_meta:
            return None
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    hooked = nn.modules.module.register_module_parameter_registration_hook(without_memory)
    with hooked, torch.random.fork_rng(devices=()), torch.device("cpu"):
        return make(copy.deepcopy(config))
