import copy

import pytest

import shapecut

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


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


def test_linear(device):
    w, b = random(24, 64, device=device), random(24, device=device)
    for x in random(64, device=device), random(2, 3, 64, device=device), random(64, 3, device=device).T:
        wanted = F.linear(x.double(), w.double(), b.double())
        assert_close(shapecut.linear(x, w, b), wanted)
        assert_close(shapecut.linear(x, w, b, torch.empty_like(wanted, dtype=torch.float32)), wanted, 1e-5)
    with pytest.raises(RuntimeError, match="inference"):
        shapecut.linear(x, w.requires_grad_())
    with torch.no_grad():
        assert_close(shapecut.linear(x, w, b), wanted)


def test_linear_compiles_whole(device):
    x, w = random(2, 256, device=device), random(32, 256, device=device)
    q = shapecut.quantize(w, "q4_k").repack()

    def block(x):
        out = x.new_empty(len(x), 32, dtype=torch.float32)
        shapecut.linear(x, w, out=out)
        return out + shapecut.linear(x, q) + shapecut.linear(x, w, glu="silu").repeat(1, 2)

    for rows in x, x.repeat(2, 1):
        assert torch.equal(compiled(block)(rows), block(rows))


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_gradients(device, wrap):
    t = random(3, 2, 20, device=device, dtype=torch.float32).requires_grad_()
    a, b = t.double().chunk(2, -1)
    y_grad = random(10, device=device, dtype=torch.float32).expand(3, 2, 10)
    for call, wanted in (shapecut.geglu, a * F.gelu(b)), (lambda t: shapecut.swiglu(t, "first"), F.silu(a) * b):
        y = wrap(call)(t)
        assert_close(y, wanted, 1e-5)
        assert_close(*(torch.autograd.grad(out, t, y_grad, retain_graph=out is wanted)[0] for out in (y, wanted)), 1e-5)


def test_compat(device):
    from shapecut import compat

    x, w = random(8, 16, device=device), random(4, 16, device=device)
    assert_close(compat.bf16_gemv(x, w), x.double() @ w.double().T)
    assert_close(compat.geglu(x), x[:, :8].double() * F.gelu(x[:, 8:].double()))
    assert compat.is_available("bf16_gemv") == torch.cuda.is_available() and not compat.is_available("other")
    faults = {"M must": (x[:3], w), "even": (x[:, 1:], w[:, 1:]), "bf16": (x.half(), w), "must be": (x[:, 2:], w)}
    for words, operands in (*faults.items(), ("autograd", (x, w.clone().requires_grad_()))):
        with pytest.raises(RuntimeError, match=words):
            compat.bf16_gemv(*operands)


class MLP(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.gate_proj, self.up_proj, self.down_proj = nn.Linear(256, 32), nn.Linear(256, 32), nn.Linear(32, 8)
        self.act_fn = act

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


class ClampedMLP(MLP):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x).clamp(max=0.1))


@pytest.mark.parametrize(
    ("kind", "act", "count"),
    [(MLP, nn.SiLU(), 2), (MLP, nn.GELU("tanh"), 2), (MLP, nn.Mish(), 3), (ClampedMLP, nn.SiLU(), 3)],
)
def test_accelerate_fuses_only_the_plain_formula(device, kind, act, count):
    model, x = nn.Sequential(kind(act)).to(device, torch.bfloat16), random(17, 256, device=device)
    original, addresses = copy.deepcopy(model), {name: p.data_ptr() for name, p in model.state_dict().items()}
    assert shapecut.accelerate(model) is model
    assert {name: p.data_ptr() for name, p in model.state_dict().items()} == addresses
    assert torch.equal(model(x[:2]), original(x[:2])) and model(x[:2]).requires_grad
    with torch.no_grad():
        assert launches(lambda: model(x[:2])) == ["shapecut.linear"] * count
        assert torch.equal(model(x), original(x)) and not launches(lambda: model(x))
        assert_close(model(x[:2]), original.double()(x[:2].double()), 1e-2)


def test_accelerate_keeps_hooks_ties_and_skips(device):
    model = nn.ModuleDict(
        dict(mlp=MLP(nn.SiLU()), table=nn.Embedding(4, 32), head=nn.Linear(32, 4), x=nn.Linear(32, 4))
    )
    model.to(device, torch.bfloat16).head.weight = model.table.weight
    shapecut.accelerate(model, "q8_0", skip="x")
    assert model.head.weight is model.table.weight and type(model.x) is nn.Linear
    model.mlp.up_proj.register_forward_hook(lambda module, inputs, output: output * 0)
    with torch.no_grad():
        assert torch.equal(model.mlp(random(256, device=device)), model.mlp.down_proj.bias)


@torch.no_grad()
def test_accelerate_quantises(device):
    model, x = nn.Sequential(MLP(nn.SiLU())).to(device, torch.bfloat16), random(65, 256, device=device)
    exact = copy.deepcopy(model).double()
    for layer in exact[0].gate_proj, exact[0].up_proj:  # the k of down_proj is no whole block
        layer.weight.copy_(torch.from_numpy(shapecut.quantize(layer.weight.float(), "q4_k").numpy()))
    shapecut.accelerate(model, "q4_k")
    assert model[0].up_proj.blocks.shape == (32, 144) and not hasattr(model[0].up_proj, "weight")
    for rows, ops in (x[:2], ["shapecut.linear"] * 2), (x, ["shapecut.unpack"] * 2):
        assert_close(model(rows), exact(rows.double()), 1e-2)
        assert torch.equal(compiled(model)(rows), model(rows))
        assert launches(lambda rows=rows: model(rows)) == ops


@pytest.mark.gpu
def test_the_current_stream_is_used():
    x, w, stream = random(1, 512), random(64, 512), torch.cuda.Stream()
    wanted = shapecut.linear(x * 2, w)
    x.clone().mul_(2)  # loading a kernel would synchronise
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        results = shapecut.linear(x.mul_(2), w), shapecut.linear(x, w, out=torch.empty_like(wanted))
    torch.cuda.synchronize()
    assert all(torch.equal(y, wanted) for y in results)


@pytest.mark.gpu
def test_a_first_call_can_be_captured():
    x, w, graph = random(2, 328), random(80, 328), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = shapecut.swiglu(shapecut.linear(x, w))
    x.normal_()
    graph.replay()
    assert torch.equal(y, shapecut.swiglu(shapecut.linear(x, w)))


@pytest.mark.gpu
def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="one device"):
        shapecut.linear(random(8), random(8, 8, device="cpu"))
