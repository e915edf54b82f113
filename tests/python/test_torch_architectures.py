"""Each architecture's logits must be as close to Transformers' f32 run as its own 16-bit run is, within a factor."""

from pathlib import Path

import numpy as np
import pytest
import small_models
from judge import Judge
from small_gguf import GGUF_CASES, save_unpacked, write_gguf
from small_models import CASES, CONTEXT, ORIGINAL_CONTEXT, VOCABULARY, load, save
from torch_support import torch

import shapecut
from shapecut import Decoder, _native

FACTOR = 1.5
PROMPT = np.random.default_rng(0).integers(VOCABULARY, size=70).tolist()  # past the window, and more than one launch

pytestmark = pytest.mark.filterwarnings("ignore:.*LongRoPE's long factors")


def decoder_of(model, device, **options):
    return Decoder(model, device, **{"max_context": CONTEXT, "specialise": False, **options})


def last_logits(decoder, rows):
    """Those of the last step that `generate` ran, which had a row for each sequence."""
    address, dtype, shape, strides = next(each.memory for each in decoder._step.tensors() if each.name == "logits")
    logits = np.empty((rows, shape[1]), np.float32)
    tensor = (address, dtype, logits.shape, strides)
    _native.transfer(decoder._step.context, 0, tensor, logits.ctypes.data, logits.nbytes, False)
    return logits


def batch_ratio(decoder, judge, lengths):
    prompts = [PROMPT[i : i + length] for i, length in enumerate(lengths)]
    seen, logits = [], []
    for _ in range(3):
        new = decoder.generate(prompts, 2, stop=[], reuse_cache=True)
        logits.append(last_logits(decoder, len(prompts)))
        assert [tokens[-1] for tokens in new] == logits[-1].argmax(1).tolist()
        prompts = [prompt + tokens for prompt, tokens in zip(prompts, new, strict=True)]
        seen += [prompt[:-1] for prompt in prompts]
    return judge.ratio(np.concatenate(logits), seen, slice(-1, None))


@pytest.mark.parametrize("case", CASES)
def test_logits_of_a_prompt_and_of_a_batch_of_mixed_lengths(case, device, tmp_path):
    judge, decoder = Judge(save(case, tmp_path)), decoder_of(tmp_path, device, max_batch=4)
    assert judge.ratio(decoder.logits(PROMPT), [PROMPT]) <= FACTOR
    # Transformers takes LongRoPE's long factors only for sequences that are long themselves.
    assert batch_ratio(decoder, judge, (33, 47, 36, 40) if "longrope" in case else (1, 37, 6, 18)) <= FACTOR


@pytest.mark.parametrize("case", GGUF_CASES)
def test_logits_from_gguf(case, device, tmp_path):
    decoder = decoder_of(write_gguf(save(case, tmp_path), tmp_path / "model.gguf"), device)
    assert Judge(tmp_path).ratio(decoder.logits(PROMPT), [PROMPT]) <= FACTOR


@pytest.mark.parametrize("stored", ["safetensors", "gguf"])
def test_longrope_has_its_short_factors_within_the_original_context(stored, tmp_path):
    save("phi3-longrope", tmp_path)
    path = write_gguf(tmp_path, tmp_path / "model.gguf") if stored == "gguf" else tmp_path
    prompt = PROMPT[:ORIGINAL_CONTEXT]
    assert Judge(tmp_path).ratio(decoder_of(path, "cpu", max_context=None).logits(prompt), [prompt]) <= FACTOR
    with pytest.warns(UserWarning, match="every position uses LongRoPE's long factors"):
        decoder_of(path, "cpu", max_context=ORIGINAL_CONTEXT + 1)


@pytest.mark.parametrize(
    ("case", "mistake"),
    [
        ("mistral", {"sliding_window": small_models.WINDOW + 1}),
        ("llama-llama3", {"rope_parameters": small_models.rope("default")}),
        ("gemma2", {"attn_logit_softcapping": None}),
        ("qwen3-moe", {"num_experts_per_tok": 4}),
        ("gemma4-moe", {"sliding_window": small_models.WINDOW + 1}),
    ],
)
def test_the_criterion_notices_a_small_mistake(case, mistake, tmp_path):
    decoder = decoder_of(save(case, tmp_path / "wrong", **mistake), "cpu")
    assert Judge(save(case, tmp_path / "right")).ratio(decoder.logits(PROMPT), [PROMPT]) > 2 * FACTOR


def test_one_llama_as_safetensors_and_as_gguf_gives_the_same_tokens(device, tmp_path):
    paths = (save("llama-llama3", tmp_path), write_gguf(tmp_path, tmp_path / "model.gguf"))
    first, second = (decoder_of(path, device).generate([PROMPT[:12]], 12, stop=[]) for path in paths)
    assert first == second
    assert len(set(first[0])) > 3


def test_the_architecture_of_the_example_plug_in(tmp_path):
    decoder = decoder_of(save("gemma", tmp_path), "cpu", templates=Path(__file__).parents[2] / "examples" / "plugin")
    assert Judge(tmp_path).ratio(decoder.logits(PROMPT), [PROMPT]) <= FACTOR


def test_a_model_in_f16_runs_in_f16(device, tmp_path):
    load(save("qwen2", tmp_path), torch.float16).save_pretrained(tmp_path)
    assert Judge(tmp_path, torch.float16).ratio(decoder_of(tmp_path, device).logits(PROMPT), [PROMPT]) <= FACTOR


@pytest.mark.slow
@pytest.mark.parametrize("case", ["qwen2-yarn", "gemma3", "qwen2-moe", "gemma4-moe"])
def test_specialised_kernels_and_repacked_weights_of_mixed_formats(case, device, tmp_path):
    """The judge gets the very weights that the file holds."""
    formats = {"blk.0.attn_v.weight": "Q8_0", "blk.1.ffn_up.weight": "Q5_0", "token_embd.weight": "Q8_0"}
    folder = save(case, tmp_path, hidden_size=256, intermediate_size=256)
    path = write_gguf(folder, tmp_path / "model.gguf", lambda name: formats.get(name, "Q4_0"))
    save_unpacked(path, folder)
    decoder = decoder_of(path, device, max_batch=2, specialise=True)
    assert "layout=repacked" in decoder.explain()
    assert batch_ratio(decoder, Judge(folder), (3, 12)) <= FACTOR


def test_a_model_in_memory_shares_its_weights_and_still_works(device, tmp_path):
    model = load(save("llama-biases", tmp_path), torch.bfloat16).to(device)
    ids = torch.tensor([PROMPT], device=device)
    before, decoder = model(ids).logits, decoder_of(model, device)
    assert torch.equal(model(ids).logits, before)
    assert np.array_equal(decoder.logits(PROMPT), decoder_of(tmp_path, device).logits(PROMPT))
    addresses = [parameter.data_ptr() for parameter in model.parameters()]
    decoder_of(model, device)
    assert [parameter.data_ptr() for parameter in model.parameters()] == addresses

    for parameter in model.parameters():
        parameter.data.neg_()
    model.save_pretrained(tmp_path / "changed")
    del model
    assert np.array_equal(decoder.logits(PROMPT), decoder_of(tmp_path / "changed", device).logits(PROMPT))


@pytest.mark.parametrize("case", ["llama", "gemma3", "phi3", "qwen2-moe", "gpt-oss"])
def test_a_model_in_memory_in_f32_on_the_host_is_copied(case, device, tmp_path):
    with torch.inference_mode():
        model = load(save(case, tmp_path), torch.float32)
    with pytest.warns(UserWarning, match=f"{type(model).__name__}: the weights are rounded from f32 to bf16"):
        decoder = decoder_of(model, device)
    assert np.array_equal(decoder.logits(PROMPT[:12]), decoder_of(tmp_path, device).logits(PROMPT[:12]))


def test_weights_are_quantised_as_quantize_does_it(device, tmp_path):
    model = load(save("qwen3", tmp_path), torch.bfloat16)
    logits = decoder_of(model, device, weights="q4_0").logits(PROMPT)
    assert Judge(tmp_path).ratio(logits, [PROMPT]) > 2 * FACTOR
    for matrix in (parameter for parameter in model.float().parameters() if parameter.ndim == 2):
        matrix.data = torch.from_numpy(shapecut.quantize(matrix.data.numpy(), "q4_0").numpy())
    model.save_pretrained(tmp_path)
    assert Judge(tmp_path).ratio(logits, [PROMPT]) <= FACTOR


def test_a_recurrent_state_is_reused_only_where_a_prompt_goes_on_from_it(device, tmp_path):
    folder = save("qwen3.5", tmp_path, linear_key_head_dim=24)
    decoder, fresh = decoder_of(folder, device), decoder_of(folder, device)
    assert Judge(folder).ratio(fresh.logits(PROMPT[:20]), [PROMPT[:20]]) <= FACTOR
    first = PROMPT[:6]
    reply = fresh.generate([first], 3, stop=[])[0]
    for prompt in (first, [*first, *reply, 5], [*first, 7], [*first, 7]):
        made = decoder.generate([prompt], 9, stop=reply[-1:], reuse_cache=True)
        assert made == fresh.generate([prompt], 9, stop=reply[-1:])


@pytest.mark.parametrize(
    ("case", "spare", "note"),
    [
        ("gemma4", "model.layers.3.self_attn.k_proj.weight", "layers that share a cache"),
        ("gemma4", "model.audio_tower.proj.weight", "audio encoder"),
        ("qwen3.5", "mtp.fc.weight", "draft further tokens"),
    ],
)
def test_what_a_checkpoint_has_beside_its_text_model_is_left_out_with_a_note(case, spare, note, tmp_path):
    safetensors, path = pytest.importorskip("safetensors.torch"), save(case, tmp_path) / "model.safetensors"
    safetensors.save_file(safetensors.load_file(path) | {spare: torch.zeros(4, 4)}, path)
    with pytest.warns(UserWarning, match=note):
        decoder_of(tmp_path, "cpu")


def test_gemma_3_with_an_image_encoder_is_served_for_text(tmp_path):
    transformers = small_models.transformers
    text = load(save("gemma3", tmp_path / "text"), torch.bfloat16)
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text.config.to_dict(), vision_config=vision)
    model = transformers.Gemma3ForConditionalGeneration(config).bfloat16()
    model.model.language_model.load_state_dict(text.model.state_dict())
    model.save_pretrained(tmp_path / "both")
    wanted = decoder_of(text, "cpu").logits(PROMPT[:12])
    for source in (model, tmp_path / "both"):
        with pytest.warns(UserWarning, match="the image encoder is left out"):
            assert np.array_equal(decoder_of(source, "cpu").logits(PROMPT[:12]), wanted)


def test_a_model_in_memory_that_cannot_be_served_is_refused(tmp_path):
    model = load(save("llama", tmp_path), torch.bfloat16)
    with pytest.raises(ValueError, match="LlamaModel has no head"):
        Decoder(model.model, "cpu")
    model.model.layers[0].mlp.adapter = torch.nn.Linear(2, 2, bias=False)
    with pytest.raises(ValueError, match=r"LlamaForCausalLM: .* no use for the tensor .*\.mlp\.adapter\.weight"):
        Decoder(model, "cpu")
    with pytest.raises(ValueError, match="on the meta device"):
        Decoder(model.to("meta"), "cpu")
