"""The tensors of a GGUF file, or of all its parts."""

import os
import warnings

import numpy as np

from . import _native
from ._tensor import Tensor, size_in_bytes


def load_gguf(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """A model's tensors by name, as read-only maps. Those in unsupported formats are left out, with a warning."""
    os.stat(path)  # for the usual exception if it is missing
    kind, found = _native.model_tensors(os.fsencode(path))
    if kind != "gguf":
        raise ValueError(f"{path} is not a GGUF file, but {kind}")
    files = {file: np.asarray(np.memmap(file, np.uint8, "r")) for file in {each[3] for each in found}}
    tensors, left_out = {}, []
    for name, dtype, extents, file, offset, size in sorted(found, key=lambda each: each[3:5]):
        shape = tuple(np.frombuffer(extents, np.int64).tolist())
        if offset + size > files[file].size:
            raise ValueError(f"{os.fsdecode(file)} is not a whole GGUF file: it ends before the tensor {name} does")
        try:
            size_in_bytes(dtype, shape, "cpu")
        except NotImplementedError:
            left_out.append(f"{name} ({dtype})")
            continue
        tensors[name] = Tensor(files[file][offset : offset + size], dtype, shape, "cpu")
    if left_out:
        warnings.warn(f"{path}: left out, in unsupported formats: {', '.join(left_out)}", stacklevel=2)
    return tensors
