"""`accelerate` on small models of Transformers, and beside the libraries that change such models."""

import copy

import pytest
from small_models import unpacked_twin
from torch_support import assert_close, launches, nn, random, torch

import shapecut

transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.usefixtures("fresh_torch"), pytest.mark.filterwarnings("ignore:accelerate will gain little")]

SIZES = dict(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=1, tie_word_embeddings=False)
HEADS = dict(num_attention_heads=2, num_key_value_heads=2)
CONFIGS = {
    "llama": SIZES | HEADS,
    "t5": dict(vocab_size=64, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2),
    "mamba": SIZES | dict(state_size=4, time_step_rank=32),
    "deepseek_v32": SIZES
    | HEADS
    | dict(kv_lora_rank=32, q_lora_rank=32, qk_rope_head_dim=8, qk_nope_head_dim=8, v_head_dim=16)
    | dict(index_n_heads=2, index_head_dim=16, index_topk=4),
    "gemma4_text": SIZES
    | HEADS
    | dict(head_dim=16, global_head_dim=16, hidden_size_per_layer_input=0)
    | dict(enable_moe_block=True, num_experts=4, top_k_experts=2, moe_intermediate_size=32),
}


def make(kind, device, dtype=torch.float32):
    if kind not in transformers.CONFIG_MAPPING:
        pytest.skip(f"this Transformers has no {kind}")
    maker = transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForCausalLM
    return maker.from_config(transformers.AutoConfig.for_model(kind, **CONFIGS[kind])).to(device, dtype).eval()


@torch.no_grad()
def logits(model, device):
    ids = torch.tensor([[1, 2, 3]], device=device)
    return model(input_ids=ids, **dict(decoder_input_ids=ids) if model.config.is_encoder_decoder else {}).logits


@torch.no_grad()
def quantised_pair(model):
    """The model in q8_0, and a plain one with the values that it holds."""
    plain = copy.deepcopy(model)
    return model, unpacked_twin(shapecut.accelerate(model, "q8_0"), plain)


@pytest.mark.parametrize("kind", CONFIGS)
def test_model_code_may_read_quantised_weights(device, kind):
    fast, plain = quantised_pair(make(kind, device))
    wanted = logits(plain, device)
    assert_close(logits(fast, device), wanted, 1e-4)
    fast.resize_token_embeddings(72, mean_resizing=False)
    assert_close(logits(fast, device)[..., :64], wanted, 1e-4)


def test_a_mix_is_llama_cpp_s_with_the_searching_quantiser(device):
    sizes = CONFIGS["llama"] | dict(hidden_size=256, num_hidden_layers=8, tie_word_embeddings=True, head_dim=16)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).to(device)
    searched = shapecut.quantize(model.model.layers[1].mlp.up_proj.weight, "q4_k", fit="search").numpy()
    layers = shapecut.accelerate(model, "q4_k_m").model.layers
    assert (layers[1].mlp.up_proj.weight.cpu().numpy() == searched).all()
    assert [layer.self_attn.v_proj.weights[1] for layer in layers] == list("64464466")
    assert [layer.mlp.down_proj.weights for layer in layers[:2]] == ["q8_0", "q5_0"]
    assert model.lm_head.weights == "q6_k" and model.lm_head.blocks is model.half().model.embed_tokens.blocks
    wanted = logits(model, device)
    model.tie_weights()
    with pytest.raises(ValueError, match="already in q4_k"):
        shapecut.accelerate(model, "q5_k_m")
    model.resize_token_embeddings(72, mean_resizing=False)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_close(logits(model, device)[..., :64], wanted, 1e-2)


def test_a_model_whose_norms_have_no_gains_keeps_a_parameter():
    model = shapecut.accelerate(transformers.OlmoForCausalLM(transformers.OlmoConfig(**SIZES, **HEADS)), "q4_k_m")
    assert model.dtype == torch.float32 and model.lm_head.weights == "q8_0"


def test_a_state_with_dense_experts_loads_into_quantised_ones(device):
    model, state = (make("gemma4_text", device) for _ in range(2))
    shapecut.accelerate(model, "q8_0").load_state_dict(state.state_dict())
    assert torch.equal(logits(model, device), logits(shapecut.accelerate(state, "q8_0"), device))


@pytest.mark.parametrize("weights", [None, "q8_0"])
@torch.no_grad()
def test_a_stacked_mlp_is_fused(device, weights):
    config = transformers.Phi3Config(**SIZES, **HEADS, pad_token_id=0)
    mlp, x = transformers.Phi3ForCausalLM(config).model.layers[0].mlp.to(device), random(2, 32, device=device)
    wanted = mlp(x.float())
    shapecut.accelerate(mlp.bfloat16(), weights)
    assert_close(mlp(x), wanted, 2e-2)
    assert mlp.is_fusable() and launches(lambda: mlp(x)) == ["shapecut.linear"] * 2


def test_a_router_stays_dense():
    layer = shapecut.accelerate(make("gemma4_text", "cpu"), "q4_0").model.layers[0]
    assert isinstance(layer.router.proj.weight, nn.Parameter) and layer.mlp.gate_proj.weights == "q4_0"


@pytest.mark.parametrize("part", ["", "model"])
def test_a_saved_model_loads_without_shapecut(tmp_path, device, part):
    model = make("llama", device)
    shapecut.accelerate(model.get_submodule(part), "q8_0")
    model.save_pretrained(tmp_path, **{} if part else {"packed": False})
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert_close(logits(loaded, device), logits(model, device), 1e-4)


@pytest.mark.parametrize("adapted_first", [False, True])
def test_lora_before_or_after(device, adapted_first):
    peft = pytest.importorskip("peft")

    def adapt(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig(r=32, target_modules=["up_proj"], init_lora_weights=False))

    model = make("llama", device)
    fast, plain = quantised_pair(adapt(model)) if adapted_first else map(adapt, quantised_pair(model))
    wanted = logits(plain, device)
    assert_close(logits(fast, device), wanted, 1e-4)
    fast(input_ids=torch.tensor([[1, 2]], device=device)).logits.sum().backward()
    assert [p.grad.any().item() for p in fast.parameters() if p.requires_grad] == [True, True]
    assert_close(logits(fast.merge_and_unload(), device), wanted, 1e-2)


def test_a_dispatched_model_is_swapped(device):
    accelerate = pytest.importorskip("accelerate")
    model = make("llama", device)
    wanted = logits(quantised_pair(copy.deepcopy(model))[1], device)
    accelerate.dispatch_model(model, dict.fromkeys(("model", "lm_head"), str(model.device)), force_hooks=True)
    shapecut.accelerate(model, "q8_0")
    assert sum(hasattr(layer, "blocks") for layer in model.modules()) == 8
    assert_close(logits(model, device), wanted, 1e-4)


@pytest.mark.parametrize("weights", [None, "q8_0"])
def test_a_model_can_be_offloaded_afterwards(device, weights):
    accelerate = pytest.importorskip("accelerate")
    model = shapecut.accelerate(make("llama", device, torch.bfloat16), weights)
    wanted = logits(model, device)
    assert_close(logits(accelerate.cpu_offload(model, model.device), device), wanted, 1e-2)


@pytest.mark.parametrize("activation", ["silu", "gelu", "gelu_pytorch_tanh"])
@torch.no_grad()
def test_the_mlps_of_transformers_compile_fused(device, activation):
    mlp, x = make("llama", device, torch.bfloat16).model.layers[0].mlp, random(1, 32, device=device)
    mlp.act_fn = transformers.activations.ACT2FN[activation]
    shapecut.accelerate(mlp)
    assert launches(lambda: mlp(x)) == ["shapecut.linear"] * 2
