"""Our quantisers' RMS error on a model's weights, relative to that of llama-quantize without an importance matrix.

    python benchmarks/quantiser.py SmolLM2-135M-Instruct-bf16.gguf --llama-quantize PATH

It takes the layers' matrices whose rows are whole blocks of 256, and unpacks every result with the `gguf` package.
"""

import argparse
import math
import re
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

import shapecut

FORMATS = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
Matrices = dict[str, NDArray[np.float32]]


def read_matrices(path: Path, kind: str | None = None) -> Matrices:
    """With `kind`, only those in that format."""
    return {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        for tensor in gguf.GGUFReader(path).tensors
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2 and tensor.shape[0] % 256 == 0
        if kind in (None, tensor.tensor_type.name.lower())
    }


def by_llama_cpp(program: str, model: Path, names: list[str], kind: str) -> Matrices:
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "made.gguf")
        options = [word for name in names for word in ("--tensor-type", f"{re.escape(name)}={kind}")]
        subprocess.run([program, *options, model, made, "Q8_0"], check=True, capture_output=True)
        return read_matrices(made, kind)


def by_shapecut(matrices: Matrices, kind: str, fit: str, device: str) -> Matrices:
    unpacked = {}
    for name, matrix in matrices.items():
        packed = shapecut.quantize(shapecut.quantize(matrix, "f32").to(device), kind, fit=fit)
        blocks = np.frombuffer(packed.tobytes(), np.uint8).reshape(len(matrix), -1)
        unpacked[name] = gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind.upper()])
    return unpacked


def rms_error(exact: Matrices, rounded: Matrices) -> float:
    squares = sum(float(np.square(exact[name] - rounded[name], dtype=np.float64).sum()) for name in exact)
    return math.sqrt(squares / sum(matrix.size for matrix in exact.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a GGUF file in bf16, f16 or f32")
    parser.add_argument("--llama-quantize", default="llama-quantize", metavar="PATH")
    parser.add_argument("--formats", default=",".join(FORMATS), metavar="LIST")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth matrix")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    exact = dict(list(read_matrices(options.model).items())[:: options.every])
    if not exact:
        raise SystemExit(f"{options.model} has no layer whose rows are a multiple of 256 long")
    print(f"{len(exact)} matrices, {sum(matrix.size for matrix in exact.values())} weights")
    print("format\tllama_quantize_rms\tplain\tsearch")
    for kind in options.formats.split(","):
        theirs = rms_error(exact, by_llama_cpp(options.llama_quantize, options.model, list(exact), kind))
        ours = [rms_error(exact, by_shapecut(exact, kind, fit, options.device)) for fit in ("plain", "search")]
        print(f"{kind}\t{theirs:.4e}\t{ours[0] / theirs:.3f}\t{ours[1] / theirs:.3f}", flush=True)


if __name__ == "__main__":
    main()
