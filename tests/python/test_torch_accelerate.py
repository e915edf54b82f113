"""`accelerate`, and what may happen to a model before and after it."""

import copy
import pickle
import types

import pytest
from torch_support import assert_close, compiled, launches, nn, random, torch

import shapecut

pytestmark = [pytest.mark.usefixtures("fresh_torch"), pytest.mark.filterwarnings("ignore:accelerate will gain little")]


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
    assert model[0].up_proj.blocks.shape == (32, 144) and "0.up_proj.weight" not in model.state_dict()
    for rows, ops in (x[:2], ["shapecut.linear"] * 2), (x, ["shapecut.unpack"] * 2):
        assert_close(model(rows), exact(rows.double()), 1e-2)
        assert torch.equal(compiled(model)(rows), model(rows))
        assert launches(lambda rows=rows: model(rows)) == (ops if device == "cpu" else ["shapecut.linear"] * 2)


@pytest.mark.parametrize("weights", ["q8_0", "q4_k"])
@torch.no_grad()
def test_a_large_matrix_is_unpacked_in_parts(device, monkeypatch, weights):
    layer, x = shapecut.accelerate(nn.Linear(256, 304, device=device), weights), random(65, 256, device=device).float()
    wanted = nn.functional.linear(x, layer.weight, layer.bias)
    monkeypatch.setattr("shapecut._modules.MOST_UNPACKED", 128 * 256)
    assert_close(layer(x), wanted, 1e-6)
    assert launches(lambda: layer(x)) == ["shapecut.unpack"] * 3


def pair(device, weights=None, dtype=torch.bfloat16):
    """An accelerated MLP, and a plain one with the same values."""
    plain = MLP(nn.GELU()).to(device, dtype).requires_grad_(False)
    fast = shapecut.accelerate(copy.deepcopy(plain), weights)
    for name in "gate_proj", "up_proj", "down_proj":
        plain.get_submodule(name).weight.copy_(fast.get_submodule(name).weight)
    return fast, plain


CHANGES = {
    "a hook on act_fn": lambda mlp: mlp.act_fn.register_forward_hook(lambda module, inputs, y: -y),
    "another act_fn": lambda mlp: setattr(mlp, "act_fn", nn.Tanh()),
    "another forward of act_fn": lambda mlp: setattr(mlp.act_fn, "forward", torch.cos),
    "another forward of a layer": lambda mlp: setattr(mlp.up_proj, "forward", lambda x: x[..., :32]),
    "no bias": lambda mlp: setattr(mlp.up_proj, "bias", None),
    "another weight": lambda mlp: setattr(mlp.up_proj, "weight", nn.Parameter(mlp.gate_proj.weight.flip(0))),
    "a write": lambda mlp: mlp.gate_proj.weight.neg_(),
    "a write to a view": lambda mlp: mlp.gate_proj.weight.data[:20].zero_(),
    "new data": lambda mlp: setattr(mlp.gate_proj.weight, "data", mlp.up_proj.weight * 2),
    "another type": lambda mlp: mlp.half(),
}


@pytest.mark.parametrize("weights", [None, "q8_0"])
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_later_change_counts(device, weights, change):
    fast, plain = pair(device, weights)
    CHANGES[change](fast)
    CHANGES[change](plain)
    assert fast.up_proj.weight.dtype == plain.up_proj.weight.dtype
    x = random(1, 256, device=device, dtype=plain.up_proj.weight.dtype) * 4
    assert_close(fast(x), plain.double()(x.double()), 1e-2)


@torch.no_grad()
def test_a_changed_setting_or_a_global_hook_ends_the_fusion(device):
    (fast, _), x, seen = pair(device), random(256, device=device), []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        fast(x)
    assert seen == [fast.gate_proj, fast.act_fn, fast.up_proj, fast.down_proj, fast]
    assert len(launches(lambda: fast(x))) == 2
    fast.act_fn.approximate = "tanh"
    assert len(launches(lambda: fast(x))) == 3


class SwitchedMLP(MLP):
    sparse = False

    def forward(self, hidden_state):
        y = self.down_proj(self.act_fn(self.gate_proj(hidden_state)) * self.up_proj(hidden_state))
        return y * 0 if self.sparse else y


class NamedMLP(MLP):
    def forward(self, hidden_state):
        return self.down_proj(self.act_fn(self.gate_proj(hidden_state)) * self.up_proj(hidden_state))


@torch.no_grad()
def test_modules_keep_their_identity_arguments_and_settings(device):
    named, switched = (kind(nn.SiLU()).to(device, torch.bfloat16) for kind in (NamedMLP, SwitchedMLP))
    model, x = shapecut.accelerate(nn.Sequential(named, switched), "q8_0"), random(256, device=device)
    assert model[0] is named and isinstance(named, NamedMLP) and type(named).__name__ == "NamedMLP"
    assert torch.equal(named(hidden_state=x), named(x)) and torch.equal(named.up_proj(input=x), named.up_proj(x))
    with pytest.raises(TypeError, match="'x'"):
        named(x=x)
    for twin in copy.deepcopy(named), pickle.loads(pickle.dumps(named)):
        assert torch.equal(twin(x), named(x)) and twin.is_fusable()
    switched.sparse = True
    assert not switched(x).any()


@pytest.mark.parametrize("weights", [None, "q8_0"])
@torch.no_grad()
def test_a_weight_that_was_just_written_is_not_read_early(device, weights):
    from torch.nn.utils import prune

    def modes(module):
        found = []

        class Watcher(torch.utils._python_dispatch.TorchDispatchMode):
            def __torch_dispatch__(self, op, kinds, args=(), kwargs=None):
                found.extend(args[3:4] if op is torch.ops.shapecut.linear.default else ())
                return op(*args, **kwargs or {})

        with Watcher():
            module(random(256, device=device))
        return found

    fast, _ = pair(device, weights)
    assert modes(fast) == ["chained", "chained"]
    fast.up_proj.weight.mul_(2)
    assert (modes(fast), modes(fast)) == (["plain", "chained"], ["chained", "chained"])
    fast.load_state_dict(fast.state_dict())
    assert modes(fast) == ["plain", "plain"]
    if weights is None:
        prune.l1_unstructured(fast.down_proj, "weight", 0.5)
        assert modes(fast) == modes(fast) == ["chained", "plain"]


@torch.no_grad()
def test_autocast_chooses_the_type(device):
    (fast, plain), x = pair(device, "q8_0", torch.float32), random(2, 256, device=device, dtype=torch.float32)
    wanted = plain(x)
    with torch.autocast(device, torch.bfloat16):
        for y in fast(x), fast(x.bfloat16()), fast(x.repeat(40, 1))[:2]:
            assert y.dtype == torch.bfloat16
            assert_close(y, wanted, 3e-2)


def test_a_state_names_its_format(device):
    def layer(weights):
        return shapecut.accelerate(nn.Linear(256, 16, device=device, dtype=torch.bfloat16), weights)

    saved, same, other, dense = layer("q4_0"), layer("q4_0"), layer("q4_k"), layer(None)
    state, before = saved.state_dict(), copy.deepcopy(other)
    with pytest.raises(RuntimeError, match=r"saved weights are 16 x 256 in q4_0 .* in q4_k"):
        other.load_state_dict(state, strict=False)
    assert torch.equal(other.blocks, before.blocks) and torch.equal(other.bias, before.bias)
    for words, label in ("version 3", b'{"version": 3}'), ("damaged", b"q4"):
        with pytest.raises(RuntimeError, match=words):
            same.load_state_dict(state | {"_extra_state": torch.tensor(list(label), dtype=torch.uint8)})
    same.load_state_dict(state)
    dense.load_state_dict(state)
    assert torch.equal(same.blocks, saved.blocks) and torch.equal(dense.weight, saved.weight)
    other.load_state_dict(dense.state_dict())
    assert torch.equal(other.blocks, shapecut.accelerate(dense, "q4_k").blocks)


def test_a_quantised_weight_is_unpacked_only_for_its_values(device):
    layer = nn.Linear(64, 3, device=device)
    wanted = shapecut.quantize(layer.weight, "q8_0").numpy()
    weight = shapecut.accelerate(layer, "q8_0").weight
    assert (weight.dtype, weight.shape, weight.size(1), weight.device) == (
        torch.float32,
        (3, 64),
        64,
        layer.bias.device,
    )
    assert weight.whole is None
    assert (weight.detach().cpu().numpy() == wanted).all() and weight.T.tolist() == wanted.T.tolist()
    with torch.inference_mode():
        layer.weight[1] = 0
    assert layer.weight.any(1).tolist() == [True, False, True]
    assert torch.equal(compiled(lambda: layer.weight.to(layer.weight.dtype) * 2)(), layer.weight * 2)


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ValueError, "already in q8_0", dict(weights="q4_0")),
        (ValueError, "'lm_haed', which matches no module", dict(skip=["0", "lm_haed"])),
        (NotImplementedError, "GGUF format", dict(weights="float16")),
        (NotImplementedError, "iq1_s", dict(weights="iq1_s", skip="1")),
        (TypeError, "integer", dict(max_batch="16")),
    ],
)
def test_a_refusal_leaves_the_model_untouched(error, words, options):
    model = nn.Sequential(nn.Linear(32, 4), shapecut.accelerate(nn.Linear(32, 4), "q8_0"))
    with pytest.raises(error, match=words):
        shapecut.accelerate(model, **options)
    assert type(model[0]) is nn.Linear and model[1].weights == "q8_0"
    assert shapecut.accelerate(model, "Q8_0")[0].blocks.shape == model[1].blocks.shape


def test_accelerate_says_what_it_did(capsys):
    def block():
        experts = nn.ParameterDict(dict(stack=torch.zeros(4, 50, 64)))
        return nn.ModuleDict(dict(q=nn.Linear(64, 200, False), gate=nn.Linear(64, 4, False), experts=experts))

    model = nn.ModuleDict(dict(table=nn.Embedding(100, 64), layers=nn.ModuleList([block(), block()])))
    model.head, model.config = nn.Linear(8, 100, False), types.SimpleNamespace(num_experts_per_tok=1, num_experts=4)
    with pytest.warns(UserWarning, match="49% of the weights are quantised"):
        shapecut.accelerate(model.bfloat16(), "q8_0")
    # It serves 2 * (13600 + 512) + 1600 bytes, and a token also reads a quarter of the experts' 51200.
    assert capsys.readouterr().err.splitlines() == [
        "shapecut: our kernels serve 70% of the bytes that a token reads, and 49% of the weights are quantised; "
        "the model took 117.8 kB, and now takes 93.8 kB",
        "  layers.*.gate (2): left dense: it is a router, whose rounding would send tokens to other experts",
        "  layers.*.experts (2): left alone: ParameterDict is no nn.Linear",
        "  head: left dense: k=8 is not a whole number of q8_0 blocks",
    ]
    with pytest.warns(UserWarning, match="(?s)serve 0% .* its weight is f32"):
        shapecut.accelerate(nn.Linear(8, 8), quiet=True)
    assert not capsys.readouterr().err
