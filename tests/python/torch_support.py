"""What the PyTorch tests share. Importing it skips a file of tests where PyTorch is absent."""

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def random(*shape, device="cuda", dtype=torch.bfloat16):
    return torch.randn(shape, device=device, dtype=dtype)


def assert_close(got, wanted, tolerance=4e-3):
    assert got.shape == wanted.shape
    assert (got.double() - wanted.double()).norm() <= tolerance * wanted.double().norm()


def compiled(function):
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def launches(call):
    """The ops of ours that a call traces to."""
    graphs = []
    torch.compiler.reset()
    torch.compile(call, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)()
    return [str(node.target) for node in graphs[0].graph.nodes if str(node.target).startswith("shapecut.")]
