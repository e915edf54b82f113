"""bf16_packed, from one matrix to a whole model."""

import pytest
from small_models import assert_greedy, load, save
from torch_support import assert_close, launches, nn, random, torch

import shapecut
from shapecut._tuning import ask_tool

pytestmark = [pytest.mark.usefixtures("fresh_torch"), pytest.mark.filterwarnings("ignore:accelerate will gain little")]

PACKED, PROMPT = "bf16_packed", [5, 6, 7, 8, 9]


def same_bits(first, second):
    return torch.equal(first.view(torch.int16), second.view(torch.int16))


def restored(matrix):
    values = torch.empty(matrix.shape, dtype=torch.bfloat16, device=matrix.device)
    shapecut.copy(matrix, values)
    return values


@torch.no_grad()
def spoil(weight):
    """Gives the last block too many exponents, without changing a product much."""
    weight.view(-1)[-20:] = 2.0 ** -torch.arange(20, 80, 3)


def test_a_matrix_comes_back_bit_for_bit_and_a_product_meets_its_infinities(device):
    w, x = random(32, 256, device=device), random(2, 256, device=device)
    w[0, :4] = torch.tensor([0.0, -0.0, 1e-40, -1e-39])
    w[1, 7], w[2, 200] = torch.inf, -torch.inf
    w.view(torch.int16)[3, 9] = 0x7F81  # a signalling NaN
    packed = shapecut.quantize(w, PACKED)
    assert (packed.dtype, 8 * packed.nbytes / w.numel()) == (PACKED, 12.5)
    assert same_bits(restored(packed), w) and same_bits(restored(packed.repack()), w)
    assert shapecut.quantize(w.T.contiguous().T, PACKED).tobytes() == packed.tobytes()
    # With one row of x, parts of k have their own columns of a tile.
    for rows, matrix in (x, packed), (x[:1], packed.repack()):
        y, exact = shapecut.linear(rows, matrix, out_dtype="f32", rounding="stepwise"), rows.double() @ w.double().T
        assert torch.equal(y[:, 1:3].double(), exact[:, 1:3]) and y[:, 3].isnan().all()
        assert_close(y[:, 4:], exact[:, 4:], 1e-5)


@pytest.mark.parametrize(("k", "reason"), [(128, "too many exponents"), (96, "k=96 is not a whole number")])
def test_a_matrix_that_would_not_shrink_stays_as_it_is(device, k, reason):
    w = random(3, k, device=device)
    spoil(w)
    with pytest.warns(UserWarning, match=reason):
        kept = shapecut.quantize(w, PACKED)
    assert kept.dtype == "bf16" and same_bits(restored(kept), w)


@torch.no_grad()
def test_accelerate_changes_no_weight_and_says_what_it_left(device, capsys):
    model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3))).to(device, torch.bfloat16)
    spoil(model[1].weight)
    model[2].half()
    before, x = model[0].weight.clone(), random(2, 64, device=device)
    shapecut.accelerate(model, PACKED)
    report = capsys.readouterr().err
    assert "1: left dense: some 64 neighbouring" in report and "2: left dense: its weight is f16" in report
    assert model[0].blocks.shape == (64, 100) and same_bits(model[0].weight.clone(), before)
    assert launches(lambda: model[0](x)) == ["shapecut.linear"]
    assert_close(model[0](x), nn.functional.linear(x.double(), before.double(), model[0].bias.double()))
    assert torch.equal(model[0].half()(x.half()), nn.functional.linear(x.half(), before.half(), model[0].bias))
    model[0].bfloat16().weight.copy_(model[1].weight)
    assert isinstance(model[0].weight, nn.Parameter) and same_bits(model[0].weight, model[1].weight)


@pytest.mark.slow
@torch.no_grad()
def test_a_routed_model_generates_on_the_step_and_is_saved_whole(device, tmp_path, capsys):
    folder = save("qwen3-moe", tmp_path / "plain", moe_intermediate_size=64, tie_word_embeddings=True)
    model, plain = (load(folder, torch.bfloat16).to(device) for _ in range(2))
    for own in model, plain:
        spoil(own.model.layers[0].self_attn.k_proj.weight)
    shapecut.accelerate(model, PACKED)
    assert "generate decodes through our whole step" in capsys.readouterr().err
    assert model.lm_head.weights == model.model.layers[1].mlp.experts.down_proj.weights == PACKED
    ids = model.generate(torch.tensor([PROMPT], device=device), max_new_tokens=3, eos_token_id=None)[0]
    model.save_pretrained(tmp_path / "packed")
    shapecut.from_pretrained(tmp_path / "packed", device=device).save_pretrained(tmp_path / "again", packed=False)
    again = load(tmp_path / "again", torch.bfloat16).to(device).state_dict()
    assert all(same_bits(again[name], wanted) for name, wanted in plain.state_dict().items())
    assert_greedy(plain.float(), ids, len(PROMPT))


@pytest.mark.slow
@torch.no_grad()
def test_decoder_and_decode_take_it_by_name_and_name_a_matrix_that_stays(device, tmp_path):
    model = load(save("llama", tmp_path, hidden_size=256, intermediate_size=64, num_hidden_layers=1), torch.bfloat16)
    spoil(model.model.layers[0].self_attn.v_proj.weight)
    model.save_pretrained(tmp_path)
    note = "layers.0.qkv does not fit in bf16_packed, and stays in bf16"
    with pytest.warns(UserWarning, match=note):
        decoder = shapecut.Decoder(tmp_path, device, weights=PACKED, specialise=False)
    logits = decoder.logits(PROMPT)
    assert_close(torch.from_numpy(logits), model.float()(torch.tensor([PROMPT])).logits[0], 2e-2)
    decoder._step = decoder._step.with_kernels_of(decoder._step.context)  # as `tune` does
    assert (decoder.logits(PROMPT) == logits).all()
    options = ["--tokens", ",".join(map(str, PROMPT)), "--count", "2", "--mix", PACKED, "--device", device]
    printed, notes = ask_tool(["decode", str(tmp_path), *options])
    assert note in notes
    assert_greedy(model, torch.tensor([*PROMPT, *map(int, printed.split(","))]), len(PROMPT))
