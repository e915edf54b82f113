"""An op from outside the tree, with several outputs, an operand that it updates, and both kinds of workspace."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shapecut
from shapecut import Graph

PLUGIN = Path(__file__).parents[1] / "fixtures/plugin"
TOOL = Path(shapecut.__file__).parent / "bin/shapecut"
X = np.random.default_rng(0).integers(-9, 10, (3, 50)).astype(np.float32)


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, tmp_path_factory):
    """A device that has the plug-in's pack."""
    pack, problem = tmp_path_factory.mktemp("plugin") / "stats.pack", "running_stats n=50 batch=3 dtype=f32"
    name = request.param.replace("cuda", "gpu")
    subprocess.run([TOOL, "build", problem, "--templates", PLUGIN, "--device", name, "-o", pack], check=True)
    shapecut.load_pack(pack, request.param)
    return request.param


def on(device, array):
    return shapecut.quantize(array, array.dtype).to(device)


def check(x, peaks, positives, totals, weight):
    assert (peaks.tolist(), positives.tolist()) == (x.max(-1).tolist(), (x > 0).sum(-1).tolist())
    assert totals.tolist() == (weight * x.sum(-1)).tolist()


def test_run_allocates_outputs_and_clears_workspaces(device):
    def three_calls(x):
        totals = on(device, np.zeros(3, np.float32))
        for _ in range(3):
            on(device, np.full(3, -1, np.int32))  # leaves dirty memory for the next allocation
            peaks, positives = shapecut.run("running_stats", x=on(device, x), totals=totals, weight=0.5)
        assert (peaks.dtype, positives.dtype) == ("f32", "i32")
        check(x, peaks.numpy(), positives.numpy(), totals.numpy(), 1.5)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(three_calls, [X + shift for shift in range(4)]))
    with pytest.raises(ValueError, match="needs the operand totals"):
        shapecut.run("running_stats", x=on(device, X))
    with pytest.raises(ValueError, match="arrivals must have at least 3"):
        shapecut.run(
            "running_stats", x=on(device, X), totals=on(device, X[0, :3]), arrivals=on(device, np.zeros(2, "i"))
        )


def test_a_graph_records_it_beside_other_ops(device):
    x, totals, graph = on(device, X), on(device, np.zeros(3, np.float32)), Graph(device, specialise=False)
    peaks, positives = graph.op("running_stats", x=graph.add(x, x), totals=totals)
    best = graph.op("argmax", logits=peaks)
    graph.run()
    graph.run()
    check(2 * X, peaks.numpy(), positives.numpy(), totals.numpy(), 2)
    assert best.numpy().tolist() == [X.max(-1).argmax()]


def test_it_takes_pytorch_s_tensors_and_can_be_captured(device):
    torch = pytest.importorskip("torch")
    x, totals = torch.tensor(X, device=device), torch.zeros(3, device=device)
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = shapecut.run("running_stats", x=x, totals=totals)
        graph.replay()
        graph.replay()
    else:
        results = shapecut.run("running_stats", x=x, totals=totals, weight=2)
    check(X, *results, totals, 2)
