"""A graph's own kernels: specialised when it first runs, or tuned in sequence."""

import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

import shapecut
from shapecut import Graph, Tensor, _specialise

X = np.arange(3 * 64, dtype=np.float32).reshape(3, 64) % 5 - 2
FIRST = np.arange(32 * 64, dtype=np.float32).reshape(32, 64) % 3 - 1
SECOND = np.arange(24 * 32, dtype=np.float32).reshape(24, 32) % 7 - 3
FIRST_PROBLEM = "linear n=32 k=64 batch=3 dtype=f32"


@pytest.fixture(autouse=True)
def own_folders(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SHAPECUT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("SHAPECUT_SPECIALISE", raising=False)
    monkeypatch.setattr(_specialise, "_without_compiler", set())


def on(device: str, array: np.ndarray) -> Tensor:
    return shapecut.quantize(array, "f32").to(device)


def two_products(device: str, specialise: bool | None = True) -> tuple[Graph, Tensor]:
    graph = Graph(device, specialise=specialise)
    return graph, graph.linear(graph.linear(on(device, X), on(device, FIRST)), on(device, SECOND))


def chosen(explanation: str) -> list[str]:
    return [line for line in explanation.splitlines() if line.startswith("chosen")]


def run(graph: Graph, y: Tensor) -> list[str]:
    """Checks the result, and gives the kernels."""
    graph.run()
    assert np.array_equal(y.numpy(), X @ FIRST.T @ SECOND.T)
    return chosen(graph.explain())


def tiers(kernels: list[str]) -> list[str]:
    return [kernel.partition("(")[2].partition(",")[0] for kernel in kernels]


def break_the_compiler(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SHAPECUT_CXX", "/absent")
    monkeypatch.setenv("SHAPECUT_NVRTC", "/absent")


def test_the_first_run_specialises_and_later_graphs_need_no_compiler(
    device: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    graph, y = two_products(device)
    assert tiers(chosen(graph.explain())) == ["general", "general"]
    assert tiers(run(graph, y)) == ["specialised", "specialised"]
    assert tiers(chosen(shapecut.explain(FIRST_PROBLEM, device))) == ["general"]
    with pytest.raises(ValueError, match="finished"):
        graph.copy(on(device, X), on(device, X))
    break_the_compiler(monkeypatch)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert tiers(run(*two_products(device))) == ["specialised", "specialised"]


def test_it_is_the_default_on_a_gpu_and_can_be_turned_off(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    assert tiers(run(*two_products(device, None)))[0] == ("general" if device == "cpu" else "specialised")
    assert tiers(run(*two_products(device, False))) == ["general", "general"]
    monkeypatch.setenv("SHAPECUT_SPECIALISE", "0")
    assert tiers(run(*two_products(device, None))) == ["general", "general"]


def test_without_a_compiler_it_warns_and_runs(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    break_the_compiler(monkeypatch)
    with pytest.warns(RuntimeWarning, match="there is no compiler"):
        assert tiers(run(*two_products(device))) == ["general", "general"]


def test_a_damaged_pack_is_made_again(tmp_path: Path) -> None:
    run(*two_products("cpu"))
    (pack,) = (tmp_path / "cache/packs").rglob("*.pack")
    pack.write_bytes(pack.read_bytes()[:100])
    assert tiers(run(*two_products("cpu"))) == ["specialised", "specialised"]


def test_an_op_keeps_the_overrides_that_it_was_recorded_under_and_gets_no_others() -> None:
    graph, y = two_products("cpu")
    with shapecut.override("linear: absent"):
        graph.run()
        with pytest.raises(NotImplementedError, match="absent"):
            shapecut.linear(X, FIRST)
    assert tiers(run(graph, y)) == ["specialised", "specialised"]


@pytest.mark.slow
def test_tuning_serves_this_graph_and_later_ones_but_no_single_call(device: str, tmp_path: Path) -> None:
    graph, y = two_products(device)
    run(graph, y)
    graph.tune(budget=600, trials=2)
    tuned = run(graph, y)
    assert tiers(tuned) == ["tuned", "tuned"]
    assert tiers(chosen(shapecut.explain(FIRST_PROBLEM, device))) == ["general"]
    shutil.rmtree(tmp_path / "cache/packs")
    assert run(*two_products(device)) == tuned


def test_bad_requests_to_tune_are_refused() -> None:
    with pytest.raises(ValueError, match="no op that the tool can tune"):
        Graph("cpu").tune()
    graph, y = two_products("cpu", False)
    with pytest.raises(ValueError, match="--budget takes a time"):
        graph.tune(budget=-1)
    assert tiers(run(graph, y)) == ["general", "general"]


@pytest.mark.gpu
def test_a_capture_compiles_nothing_and_its_kernels_outlive_specialising() -> None:
    torch = pytest.importorskip("torch")
    torch.cuda.init()
    graph, y = two_products("cuda")
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        graph.run()
    assert tiers(chosen(graph.explain())) == ["general", "general"]
    assert tiers(run(graph, y)) == ["specialised", "specialised"]
    shapecut.copy(on("cuda", np.zeros(y.shape, np.float32)), y)
    captured.replay()
    assert np.array_equal(y.numpy(), X @ FIRST.T @ SECOND.T)


def test_ops_other_than_linear_and_a_batch_that_only_general_kernels_serve(device: str) -> None:
    tall = np.tile(X, (30, 1))
    graph = Graph(device, specialise=True)
    product = graph.linear(on(device, tall), on(device, FIRST))
    best = graph.op("argmax", logits=graph.add(product, product))
    graph.tune(trials=1)
    graph.run()
    assert np.array_equal(best.numpy(), (tall @ FIRST.T).argmax(axis=1))
    assert tiers(chosen(graph.explain()))[::2] == ["general", "tuned"]


@pytest.mark.slow
def test_a_plug_in_s_format_is_left_to_its_own_pack(tmp_path: Path) -> None:
    plugin, pack = Path(__file__).parents[1] / "fixtures/plugin", tmp_path / "plugin.pack"
    problem = "linear n=32 k=64 batch=3 dtype=f32 weights=offset8"
    subprocess.run([_specialise.TOOL, "build", problem, "--templates", plugin, "--arch", "cpu", "-o", pack], check=True)
    shapecut.load_pack(pack, "cpu")
    pack.unlink()
    graph, y = two_products("cpu")
    graph.linear(X, Tensor.empty((32, 64), "offset8"))
    assert tiers(run(graph, y)) == ["specialised"] * 3
    with pytest.warns(RuntimeWarning, match="tuned without these.*offset8"):
        graph.tune(trials=1)
    assert tiers(run(graph, y)) == ["tuned", "tuned", "specialised"]
