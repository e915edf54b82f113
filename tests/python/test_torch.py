import weakref

import pytest
from torch_support import F, assert_close, compiled, nn, random, torch

import shapecut

pytestmark = pytest.mark.usefixtures("fresh_torch")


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


def test_stepwise_rounding_is_no_worse_than_unfused_layers(device):
    x, gains, w = random(24, 256, device=device), random(256, device=device), random(64, 256, device=device) / 16
    options = dict(norm="rms", norm_weight=gains, glu="silu", rounding="stepwise")

    def unfused(x, gains, w):
        gate, up = F.linear(F.rms_norm(x, (256,), eps=1e-6) * gains, w).chunk(2, -1)
        return F.silu(gate) * up

    wanted, graph = unfused(x.double(), gains.double(), w.double()), shapecut.Graph(device, specialise=False)
    limit = (unfused(x, gains, w) - wanted).norm() / wanted.norm()
    y, recorded = shapecut.linear(x, w, **options), graph.linear(x, w, **options)
    graph.run()
    assert_close(y, wanted, limit)
    assert_close(recorded, wanted, limit)
    assert "rounding=stepwise" in str(graph)
    assert torch.equal(compiled(lambda x: shapecut.linear(x, w, **options))(x), y)
    with pytest.raises(ValueError, match="rounding is one of"):
        shapecut.linear(x, w, rounding="twice")


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_gradients(device, wrap):
    t = random(3, 2, 20, device=device, dtype=torch.float32).requires_grad_()
    a, b = t.double().chunk(2, -1)
    y_grad = random(10, device=device, dtype=torch.float32).expand(3, 2, 10)
    for call, wanted in (shapecut.geglu, a * F.gelu(b)), (lambda t: shapecut.swiglu(t, "first"), F.silu(a) * b):
        y = wrap(call)(t)
        assert_close(y, wanted, 1e-5)
        assert_close(*(torch.autograd.grad(out, t, y_grad, retain_graph=out is wanted)[0] for out in (y, wanted)), 1e-5)


@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_embedding_and_argmax(device, wrap):
    table = random(32, 256, device=device)
    q = shapecut.quantize(table, "q4_k").repack()
    unpacked = torch.from_numpy(q.numpy()).to(device)

    @wrap
    def look_up(ids, bad_id):
        rows = shapecut.embedding(ids, table, bad_id=bad_id)
        return rows, shapecut.embedding(ids, q, dtype=torch.float16, factor=2), shapecut.argmax(rows)

    for values, outside in ([[5, 31], [0, 5]], 0), ([[2**32 + 5, 7], [1, 2], [3, 4]], 1):
        ids, bad_id = torch.tensor(values, device=device), torch.zeros(1, dtype=torch.int32, device=device)
        rows, halves, best = look_up(ids, bad_id)
        inside = (ids < 32)[..., None]
        assert torch.equal(rows, table[ids % 32] * inside) and bad_id.item() == outside
        assert halves.dtype == torch.float16 and torch.equal(halves, (unpacked[ids % 32] * 2 * inside).half())
        assert best.dtype == torch.int32 and torch.equal(best.long(), rows.argmax(-1))


def test_run_takes_and_gives_pytorch_s_tensors(device):
    value, gate = random(2, 3, 40, device=device).requires_grad_()
    with pytest.raises(RuntimeError, match="inference"):
        shapecut.run("glu act=silu", value=value, gate=gate)
    with torch.no_grad():
        y = shapecut.run("glu act=silu", value=value, gate=gate)
    assert (y.dtype, y.device) == (value.dtype, value.device)
    assert_close(y, value.double() * F.silu(gate.double()))
    loss = (y * value).sum()
    shapecut.run("add", x=y, addend=y, y=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_run_compiles_between_graphs(device):
    def step(x):
        return shapecut.run("argmax", logits=-x) + 1

    x = random(3, 40, device=device)
    assert torch.equal(torch.compile(step, backend="aot_eager")(x).long(), x.argmin(-1) + 1)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match=r"shapecut\.run"):
        compiled(step)(x)


def make_fx(**options):
    def trace(function, x):
        from torch.fx.experimental import proxy_tensor

        return proxy_tensor.make_fx(function, **options)(x)

    return trace


TRACERS = {
    "make_fx": make_fx(),
    "pre_dispatch": make_fx(pre_dispatch=True),
    "symbolic": make_fx(tracing_mode="symbolic", _allow_non_fake_inputs=True),
    "jit": getattr(torch.jit, "trace", None),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_sees_the_op_or_is_refused(device, tracer):
    if TRACERS[tracer] is None:
        pytest.skip("this PyTorch has no torch.jit.trace")
    w, (first, second) = random(16, 8, device=device), random(2, 3, 8, device=device)

    def step(x):
        return shapecut.embedding(shapecut.argmax(shapecut.swiglu(shapecut.linear(x, w))), w)

    assert torch.equal(TRACERS[tracer](step, first)(second), step(second))
    for unseen in (
        lambda x: shapecut.run("argmax", logits=x),
        lambda x: shapecut.add(x, x),
        lambda x: shapecut.copy(x, torch.empty_like(x)),
        lambda x: shapecut.quantize(x, "f16"),
        lambda x: shapecut.Graph(device).run(),
    ):
        with pytest.raises(RuntimeError, match="cannot be traced"):
            TRACERS[tracer](unseen, first)


def test_a_lazily_negated_view_keeps_its_sign(device):
    w = random(4, 8, device=device, dtype=torch.float32)
    for z in random(8, device=device, dtype=torch.cfloat), random(3, 1, device=device, dtype=torch.cfloat):
        x, weight, values = z.conj().imag, w[:, : z.shape[-1]], -z.imag
        assert torch.equal(shapecut.linear(z.imag, weight), -shapecut.linear(x, weight))
        assert torch.equal(shapecut.linear(x, weight, out_dtype="f32"), shapecut.linear(values, weight))
        assert torch.equal(shapecut.add(x, x), 2 * values)
        assert shapecut.quantize(x, "f32").numpy().tolist() == values.tolist()
        assert torch.equal(shapecut.argmax(x).long(), values.argmax(-1))
        with pytest.raises(ValueError, match="negated"):
            shapecut.copy(values, x)
    shapecut.linear(values, z.imag)
    with pytest.raises(ValueError, match="negated"):
        shapecut.linear(values, x)


@torch.no_grad()
def test_a_graph_holds_the_memory_that_a_parameter_drops(device):
    layer, x = nn.Linear(64, 1024, device=device), torch.randn(64, device=device)
    graph = shapecut.Graph(device, specialise=False)
    wanted, y = layer(x), graph.linear(x, layer.weight, layer.bias)
    storage = weakref.ref(layer.weight.untyped_storage())
    layer.half()
    assert storage() is not None
    graph.run()
    assert_close(y, wanted, 1e-5)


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
        rows = shapecut.embedding(shapecut.run("argmax", logits=y).long(), w)
    x.normal_()
    graph.replay()
    assert torch.equal(rows, w[y.argmax(-1)])
    assert torch.equal(y, shapecut.swiglu(shapecut.linear(x, w)))


@pytest.mark.gpu
def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="one device"):
        shapecut.linear(random(8), random(8, 8, device="cpu"))
