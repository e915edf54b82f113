"""The format that `accelerate` gives each matrix: one for all, or those of a mix such as q4_k_m."""

import functools
import json
import re
import tempfile
from pathlib import Path
from typing import Any

from ._blocks import Packing
from ._devices import find_device
from ._quantize import LOSSLESS, MisfitError
from ._step import Step
from ._tensor import size_in_bytes
from ._tuning import ask_tool
from ._views import FLOAT_BYTES, Operand, format_name

# What other architectures call the matrices to which a mix may give more bits, and what Llama does.
ROLES = {
    **dict.fromkeys(("v_proj", "v", "wv", "value", "qkv_proj", "query_key_value", "Wqkv", "in_proj_qkv"), "v_proj"),
    **dict.fromkeys(("down_proj", "fc2", "w2", "wo", "dense_4h_to_h"), "down_proj"),
    **dict.fromkeys(("o_proj", "o", "out_proj"), "o_proj"),
}
BLOCK_LENGTHS = (256, 32)  # of a mix's own formats, and of their fallbacks
MOST_LAYERS = 1024  # for the tool


@functools.cache
def _formats_in_llama(mix: str, layers: int, shares_values: bool, width: int) -> dict[str, str]:
    """The tool's choice for a small Llama, by the names of its tensors."""
    config = {"model_type": "llama", "num_hidden_layers": layers, "num_attention_heads": 4}
    config |= {"num_key_value_heads": 1 if shares_values else 4, "hidden_size": width, "intermediate_size": width}
    with tempfile.TemporaryDirectory(prefix="shapecut-") as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        try:
            program = ask_tool(["shapes", folder, "--step", "--program", "--mix", mix])[0]
        except ValueError as error:
            raise NotImplementedError(str(error).partition("--mix ")[2] or error) from None
    tensors = Step(find_device("cpu").context, program, 1, 1).tensors()
    return {source.name: tensor.memory[1] for tensor in tensors for source in tensor.sources}


def _layer_of(name: str) -> int:
    return next((int(part) for part in name.split(".") if part.isdigit()), 0)


class Formats:
    def __init__(self, weights: object, model: Any) -> None:
        self.name = format_name(weights)
        if self.name in (*FLOAT_BYTES, "i32", "fp8"):
            raise NotImplementedError(f"weights must be a GGUF format such as q4_k, or a mix, not {self.name}")
        self.is_mix = re.fullmatch(r"q\d_k_[a-z]", self.name) is not None
        self.is_lossless = self.name == LOSSLESS
        config = getattr(model, "config", None)
        config = getattr(config, "text_config", config)
        counted = 1 + max(_layer_of(name) for name, _ in model.named_modules())
        self._layers = min(MOST_LAYERS, getattr(config, "num_hidden_layers", None) or counted)
        # A config whose layers differ raises if it is asked for a size as an attribute.
        sizes = getattr(config, "__dict__", {})
        heads = sizes.get("num_attention_heads") or 1
        self._shares_values = heads >= 4 * (sizes.get("num_key_value_heads") or heads)

    def check(self, device: str) -> None:
        """Raises unless the device can quantise to it."""
        if self.is_mix:
            self.of("", BLOCK_LENGTHS[0])
        else:
            size_in_bytes(self.name, (0,), device)
            find_device(device).plan(
                "import_bf16 n=0 k=0" if self.is_lossless else f"convert n=0 dtype=f32 out={self.name}"
            )

    def of(self, name: str, k: int, role: str | None = None) -> str | None:
        """None if rows of k are no whole blocks. `role` is "lm_head" or "model.embed_tokens", if the module is one."""
        if not self.is_mix:
            try:
                size_in_bytes(self.name, (k,), "cpu")
            except ValueError:
                return None
            return self.name
        width = next((length for length in BLOCK_LENGTHS if k % length == 0), None)
        if width is None:
            return None
        own = ROLES.get(name.rpartition(".")[2], "q_proj")
        layer = f"model.layers.{min(_layer_of(name), self._layers - 1)}.{'mlp' if own == 'down_proj' else 'self_attn'}"
        formats = _formats_in_llama(self.name, self._layers, self._shares_values, width)
        return formats[f"{role or f'{layer}.{own}'}.weight"]

    def pack(self, packing: Packing, values: Operand) -> Operand:
        """Raises MisfitError if the lossless format would not keep the values."""
        if self.is_lossless and (dtype := format_name(values.dtype)) != "bf16":
            raise MisfitError(f"its weight is {dtype}, and {LOSSLESS} holds only bf16")
        # Only the K formats have a search. A single format keeps the bytes that it always had.
        return packing.pack(values, "search" if self.is_mix and packing.weights.endswith("_k") else "plain")

    def why_not(self, k: int) -> str:
        advice = (
            ", but a mix such as q4_k_m has a format for it"
            if k % BLOCK_LENGTHS[-1] == 0 and not self.is_lossless
            else ""
        )
        return f"k={k} is not a whole number of {self.name} blocks{advice}"
