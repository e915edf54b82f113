"""`shapecut.from_pretrained`, and what `save_pretrained` writes of a quantised model."""

import copy
import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from quantised_models import SCHEMES, change_config, change_tensors, quantise
from small_gguf import GGUF_CASES, write_gguf
from small_models import assert_greedy, load, save, transformers, unpacked_twin
from torch_support import assert_close, torch

import shapecut

pytestmark = [pytest.mark.usefixtures("fresh_torch"), pytest.mark.filterwarnings("ignore:accelerate will gain little")]

RELEASED = Path(__file__).parents[1] / "fixtures" / "released"
WIDE = dict(hidden_size=256, intermediate_size=256, num_hidden_layers=1, head_dim=64, tie_word_embeddings=False)
IDS = list(range(2, 19))  # more than a window, and than our kernels take of dense weights


@torch.no_grad()
def logits(model, ids=IDS):
    return model(torch.tensor([ids], device=model.device)).logits.cpu()


def formats_of(model):
    return {name: module.weights for name, module in model.named_modules() if hasattr(module, "blocks")}


def load_packed(path, device, **options):
    """Fails if anything is unpacked."""
    with mock.patch("shapecut._blocks.Packing.unpack", side_effect=AssertionError):
        return shapecut.from_pretrained(path, device, **options)


def assert_decodes_on_the_step(model, exact, capsys):
    ids = model.generate(torch.tensor([IDS[:3]], device=model.device), max_new_tokens=2, eos_token_id=None)
    assert "own code" not in capsys.readouterr().err
    assert_greedy(exact, ids[0].cpu(), 3)


@pytest.mark.parametrize("case", GGUF_CASES)
def test_a_gguf_file_gives_the_model_that_it_was_made_of(tmp_path, capsys, case):
    folder = save(case, tmp_path / "model")
    model = shapecut.from_pretrained(
        write_gguf(folder, tmp_path / "model.gguf", split_experts=case == "mixtral"), "cpu"
    )
    # gpt-oss holds dense experts transposed.
    assert ("generate decodes through our whole step" in capsys.readouterr().err) == (case != "gpt-oss")
    assert model.generation_config.eos_token_id == [1] and not model.training
    model.set_attn_implementation("eager")
    assert_close(logits(model.float()), logits(load(folder, torch.float32)), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["llama", "gemma3", "qwen3-moe", "gpt-oss", "qwen3.5"])
def test_a_quantised_gguf_file_stays_packed(tmp_path, device, capsys, case):
    folder = save(case, tmp_path / "model")
    model = load_packed(write_gguf(folder, tmp_path / "packed.gguf", lambda name: "Q8_0"), device)
    assert set(formats_of(model).values()) == {"q8_0"} and {"lm_head", "model.embed_tokens"} < set(formats_of(model))
    assert (model.lm_head.blocks is model.model.embed_tokens.blocks) == model.config.tie_word_embeddings
    dense = shapecut.from_pretrained(write_gguf(folder, tmp_path / "dense.gguf"), "cpu", quiet=True).float()
    exact = unpacked_twin(model, copy.deepcopy(dense))
    for rounded, original in zip(exact.parameters(), dense.parameters(), strict=True):
        assert_close(rounded, original, 1e-2)
    assert_decodes_on_the_step(model, exact, capsys)
    assert_close(logits(model.float()), logits(exact), 1e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:left out, since the model has no use for them. the scales")
@pytest.mark.parametrize(
    ("case", "scheme"), [*(("llama", scheme) for scheme in SCHEMES), ("qwen3-moe", "awq"), ("qwen3-moe", "fp8_block")]
)
def test_a_quantised_checkpoint_stays_packed(tmp_path, device, capsys, case, scheme):
    sizes = {"moe_intermediate_size": 128, "num_experts": 3, "num_experts_per_tok": 2} if "moe" in case else {}
    dense = save(case, tmp_path / "dense", **WIDE, **sizes)
    model, exact = load_packed(quantise(scheme, dense, tmp_path / "packed"), device), load(dense, torch.float32)
    assert set(formats_of(model).values()) == {SCHEMES[scheme][3]}
    assert_decodes_on_the_step(model, exact, capsys)
    assert_close(logits(model, IDS[:2]), logits(exact, IDS[:2]), 2e-2)
    model.save_pretrained(tmp_path / "saved")
    long = IDS * 4  # which unpacks
    assert_close(logits(load_packed(tmp_path / "saved", device).float(), long), logits(exact, long), 1e-4)


def test_another_architecture_s_checkpoint_loads_too(tmp_path):
    config = transformers.GraniteConfig(**WIDE, vocab_size=96, num_attention_heads=4)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path / "dense")
    model = load_packed(quantise("gptq", tmp_path / "dense", tmp_path / "packed"), "cpu")
    assert len(formats_of(model)) == 7
    assert_close(logits(model.float(), IDS[:2]), logits(load(tmp_path / "dense", torch.float32), IDS[:2]), 1e-4)


FAULTS = {
    "desc_act asks for act-order": lambda folder: change_config(
        folder, quantization_config=SCHEMES["gptq"][1] | {"desc_act": True}
    ),
    "no model of its config.json.*SILU": lambda folder: change_config(folder, hidden_act="SILU"),
    "bits is 8": lambda folder: change_config(folder, quantization_config=SCHEMES["gptq"][1] | {"bits": 8}),
    "model.norm.weight is missing": lambda folder: change_tensors(folder, lambda own: own.pop("model.norm.weight")),
    "no use for the tensor model.layers.0.extra": lambda folder: change_tensors(
        folder, lambda own: own.update({"model.layers.0.extra": torch.ones(2)})
    ),
    r"up_proj.weight is \(256, 256\), but the config makes it \(512, 256\)": lambda folder: change_config(
        folder, intermediate_size=512
    ),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_checkpoint_that_cannot_be_loaded_says_why(tmp_path, words):
    folder = quantise("gptq", save("llama", tmp_path / "dense", **WIDE), tmp_path / "packed")
    FAULTS[words](folder)
    with pytest.raises(ValueError, match=f"packed.*{words}"):
        shapecut.from_pretrained(folder, "cpu")


@pytest.mark.parametrize(("case", "shard"), [("gemma3", "1GB"), ("gpt-oss", "20KB")])
def test_what_we_save_we_load_and_transformers_says_how(tmp_path, device, case, shard):
    model = shapecut.from_pretrained(save(case, tmp_path), device, "q4_k_m")
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(tmp_path, max_shard_size=shard)  # beside the dense weights, which must not be taken
    loaded = load_packed(tmp_path, device)
    assert formats_of(loaded) == formats_of(model) and loaded.generation_config.max_new_tokens == 7
    assert torch.equal(logits(loaded, IDS[:2]), logits(model, IDS[:2]))
    with pytest.raises((ValueError, OSError), match=r"shapecut\.from_pretrained"):
        load(tmp_path, torch.float32)
    loaded.save_pretrained(tmp_path / "plain", packed=False)
    assert_close(logits(load(tmp_path / "plain", torch.float32), IDS[:2]), logits(model, IDS[:2]), 3e-2)
    change_config(tmp_path, shapecut={"version": 2})
    with pytest.raises(ValueError, match="version 2, but this one reads only 1"):
        shapecut.from_pretrained(tmp_path, device)


def test_the_models_that_releases_saved_load(tmp_path):
    folders = sorted(RELEASED.glob("model-*"))
    assert folders
    for folder in folders:
        wanted = torch.tensor(json.loads((folder / "logits.json").read_text()))
        assert_close(logits(load_packed(folder, "cpu"), [1, 2])[0, -1], wanted, 2e-2)


def test_a_model_saved_without_labels_needs_its_format_named(tmp_path):
    model = shapecut.from_pretrained(save("qwen3", tmp_path / "dense"), "cpu", "q4_0")
    folder = shutil.copytree(tmp_path / "dense", tmp_path / "old")
    state = {name: own for name, own in model.state_dict().items() if not name.endswith("_extra_state")}
    change_tensors(folder, lambda own: own.clear() or own.update(state))
    with pytest.raises(ValueError, match="without naming its format"):
        shapecut.from_pretrained(folder, "cpu")
    assert torch.equal(logits(load_packed(folder, "cpu", weights="q4_0"), IDS[:2]), logits(model, IDS[:2]))
