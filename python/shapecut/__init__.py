"""GPU kernels for language-model decoding, generated and tuned for each exact shape.

NumPy arrays run on the emulator, and PyTorch's GPU tensors on their device and current stream.
"""

from . import _native
from ._decoder import Decoder
from ._devices import explain, load_pack, override
from ._experts import experts, route
from ._gguf import load_gguf
from ._graph import Graph
from ._imports import import_fp4, import_int4, import_scales
from ._ops import accelerate, argmax, attention, embedding, from_pretrained, geglu, linear, run, swiglu
from ._quantize import quantize
from ._tensor import Tensor, add, copy
from ._tuning import tune

__version__ = _native.version
__all__ = [
    "Decoder",
    "Graph",
    "Tensor",
    "accelerate",
    "add",
    "argmax",
    "attention",
    "copy",
    "embedding",
    "experts",
    "explain",
    "from_pretrained",
    "geglu",
    "import_fp4",
    "import_int4",
    "import_scales",
    "linear",
    "load_gguf",
    "load_pack",
    "override",
    "quantize",
    "route",
    "run",
    "swiglu",
    "tune",
]
