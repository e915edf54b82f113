"""`generate` of an accelerated model: on our step where that gives the same, and otherwise on its own code."""

import copy
import functools
import gc
import importlib
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from small_models import ORIGINAL_CONTEXT, VOCABULARY, assert_greedy, save, transformers, unpacked_twin
from torch_support import assert_close, launches, nn, torch

import shapecut

pytestmark = [pytest.mark.usefixtures("fresh_torch"), pytest.mark.filterwarnings("ignore:accelerate will gain little")]

PADDED = [[5, 6, 7, 8, 9], [0, 0, 0, 30, 31]]
FALLS_BACK = "shapecut: generate runs the model's own code, on our layers, since "


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    @functools.cache
    def folder(case, **changes):
        return save(case, tmp_path_factory.mktemp(case), **changes)

    def load(case, device, dtype=torch.bfloat16, **changes):
        options = {"attn_implementation": "eager"} if case.startswith("gemma2") else {}
        model = transformers.AutoModelForCausalLM.from_pretrained(folder(case, **changes), dtype=dtype, **options)
        return model.to(device)

    return load


@pytest.fixture
def own_code():
    """Transformers' own loop, which counts its calls."""
    loop = transformers.GenerationMixin._sample
    with mock.patch.object(transformers.GenerationMixin, "_sample", autospec=True, side_effect=loop) as spy:
        yield spy


def generate(model, rows=PADDED, count=4, **options):
    ids = torch.tensor(rows, device=model.device)
    options = {"attention_mask": (ids != 0).long(), "eos_token_id": None, "pad_token_id": 0, **options}
    return model.generate(ids, max_new_tokens=count, **options)


def addresses(model):
    return {name: tensor.data_ptr() for name, tensor in model.state_dict().items() if not name.endswith("_state")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "weights"),
    [
        ("llama", None),
        ("llama", "q4_k_m"),
        ("phi3", "q8_0"),
        ("gemma3", "q5_k_m"),
        ("qwen2-moe-window", None),
        ("qwen3-moe", "q4_k_m"),
        ("gpt-oss", "mxfp4"),
        ("gemma4-moe", None),
        ("qwen3.5-moe", "q8_0"),
    ],
)
def test_generate_decodes_on_the_step(make, device, own_code, capsys, case, weights):
    model = shapecut.accelerate(make(case, device), weights)
    assert "  generate decodes through our whole step" in capsys.readouterr().err
    exact = unpacked_twin(model, make(case, device, torch.float32))
    ids = generate(model)
    assert not own_code.called and ids.shape == (2, 9) and ids[:, :5].tolist() == PADDED
    assert_greedy(exact, ids[0], 5)
    assert_greedy(exact, ids[1, 3:], 2)
    with torch.no_grad():  # its layers still work, though the step has moved their weights together
        assert_close(model(ids[:1]).logits, exact(ids[:1]).logits, 4e-2)


@pytest.mark.parametrize("weights", [None, "q4_k_m"])
def test_the_step_has_no_copy_of_the_weights(make, device, weights):
    model = shapecut.accelerate(make("qwen2", device, hidden_size=256), weights)
    generate(model, count=1)
    step, held = model._shapecut_stepper._decoder._step, set(addresses(model).values())
    assert {tensor.memory[0] for tensor in step.tensors() if tensor.sources} <= held
    del step
    block = weakref.ref(model.model.norm.weight.untyped_storage())
    model.half()
    gc.collect()
    assert block() is None


@pytest.mark.parametrize(
    ("case", "name"), [("llama", "mlp.down_proj.weight"), ("qwen3.5", "linear_attn.conv1d.weight")]
)
def test_a_write_to_a_shared_or_a_copied_weight_counts(make, device, own_code, case, name):
    model, exact = shapecut.accelerate(make(case, device)), make(case, device, torch.float32)
    before = generate(model, PADDED[:1])
    for own in model, exact:
        own.model.layers[0].get_parameter(name).data.mul_(-4)
    after = generate(model, PADDED[:1])
    assert not own_code.called and not torch.equal(before, after)
    assert_greedy(exact, after[0], 5)


class Recorder(transformers.generation.BaseStreamer):
    def __init__(self):
        self.seen = []

    def put(self, value):
        self.seen.append(value.tolist())

    def end(self):
        self.seen.append("end")


@pytest.mark.parametrize("processors", [[], [lambda ids, scores: scores]], ids=["on the device", "token by token"])
def test_stop_tokens_and_streamers(make, device, own_code, processors):
    model = shapecut.accelerate(make("qwen3", device))
    sampled = {"do_sample": True, "temperature": 5.0, "logits_processor": processors, "count": 5}
    torch.manual_seed(3)
    first, second = generate(model, **sampled)[:, 5:].tolist()
    streamer, stop = Recorder(), [first[1], second[3]]
    torch.manual_seed(3)
    ids = generate(model, eos_token_id=stop, pad_token_id=2, streamer=streamer, **sampled)
    ended = [row[: 1 + min(i for i, token in enumerate(row) if token in stop)] for row in (first, second)]
    assert ids[:, 5:].tolist() == [row + [2] * (max(map(len, ended)) - len(row)) for row in ended]
    assert streamer.seen == [PADDED, *ids[:, 5:].T.tolist(), "end"] and not own_code.called


@pytest.mark.parametrize("case", ["llama", "qwen3.5"])
def test_processors_and_criteria_get_the_step_s_logits(make, device, own_code, case):
    model, exact, seen = shapecut.accelerate(make(case, device)), make(case, device, torch.float32), []

    def record(ids, scores):
        seen.append(scores[1].clone())
        return scores

    def has_three(ids, scores):
        return torch.full((len(ids),), ids.shape[1] == 8, device=ids.device)

    for _ in range(2):  # the second call starts from an empty cache again
        seen.clear()
        ids = generate(model, logits_processor=[record], stopping_criteria=[has_three])
    assert ids.shape == (2, 8) and not own_code.called
    assert_close(torch.stack(seen), exact(ids[1:, 3:-1]).logits[0, 1:].detach(), 3e-2)
    assert generate(model, suppress_tokens=[ids[0, 5].item()])[0, 5] != ids[0, 5]


def test_sampling_follows_the_options_and_the_seed(make, device, own_code):
    model = shapecut.accelerate(make("llama", device, num_hidden_layers=1))
    with torch.no_grad():
        best = model(torch.tensor([[5]], device=device)).logits[0, 0].topk(3).indices.tolist()

    def draw(seed, **options):
        torch.manual_seed(seed)
        return generate(model, [[5]], 1, do_sample=True, num_return_sequences=16, **options)[:, 1].tolist()

    drawn = draw(1, top_k=3, temperature=50.0)
    assert set(drawn) == set(best) and drawn == draw(1, top_k=3, temperature=50.0) != draw(2, top_k=3, temperature=50.0)
    assert set(draw(1, top_p=1e-3)) == {best[0]} == set(draw(1, min_p=0.999)) and not own_code.called


CHANGES = {
    "model.layers.1.mlp has a hook": lambda model: model.model.layers[1].mlp.register_forward_hook(lambda *a: -a[2]),
    "model.layers.0.mlp.act_fn is a Tanh": lambda model: setattr(model.model.layers[0].mlp, "act_fn", nn.Tanh()),
    "model.norm has its forward replaced": lambda model: setattr(model.model.norm, "forward", torch.neg),
    "model.layers.0.self_attn has scaling=4.0": lambda model: setattr(model.model.layers[0].self_attn, "scaling", 4.0),
    "model.rotary_emb has another inv_freq": lambda model: model.model.rotary_emb.inv_freq.mul_(3),
    "it runs in torch.float32": lambda model: model.float(),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_changed_model_gets_its_own_code(make, device, own_code, capsys, reason):
    model, exact = shapecut.accelerate(make("llama", device)), make("llama", device, torch.float32)
    generate(model, count=1)
    capsys.readouterr()
    for own in model, exact:
        CHANGES[reason](own)
    generate(model, count=1)
    assert_greedy(exact, generate(model, count=3)[1, 3:], 2)
    assert own_code.call_count == 2 and capsys.readouterr().err.count(FALLS_BACK + reason) == 1


def test_a_removed_hook_or_a_merged_adapter_gives_the_step_back(make, device, own_code, capsys):
    peft = pytest.importorskip("peft")
    model = shapecut.accelerate(make("llama", device))
    with model.lm_head.register_forward_hook(lambda *_: None):
        generate(model, count=1)
    with torch.no_grad():
        model(torch.tensor(PADDED, device=device), output_hidden_states=True)
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False))
    generate(adapted, count=1)
    assert own_code.call_count == 2 and "v_proj is a Linear, which its config does not" in capsys.readouterr().err
    generate(adapted.merge_and_unload(), count=1)
    assert own_code.call_count == 2


CALLS = {
    "return_dict_in_generate asks for its cache": lambda model: {"return_dict_in_generate": True},
    "it was given a cache to fill": lambda model: {"past_key_values": transformers.DynamicCache(config=model.config)},
    "its prompts are not padded on the left alone": lambda model: {"rows": [[5, 6, 0]]},
    "it was given position_ids": lambda model: {"position_ids": torch.arange(3, 8, device=model.device).repeat(2, 1)},
    "a step has no beam search": lambda model: {"num_beams": 2},
    "LongRoPE changes its factors after 32 tokens": lambda model: {"rows": [[5] * (ORIGINAL_CONTEXT - 1)]},
}


@pytest.mark.parametrize("reason", CALLS)
def test_a_call_that_needs_the_model_s_own_code_gets_it(make, device, capsys, reason):
    case = "phi3-longrope" if "LongRoPE" in reason else "llama"
    model, twin = (shapecut.accelerate(make(case, device), step=step) for step in (True, False))
    ours, theirs = (generate(own, count=2, **CALLS[reason](own)) for own in (model, twin))
    assert torch.equal(getattr(ours, "sequences", ours), getattr(theirs, "sequences", theirs))
    assert capsys.readouterr().err.count(FALLS_BACK + reason) == 1


@pytest.mark.parametrize("length", [3, ORIGINAL_CONTEXT + 1])
def test_longrope_has_the_factors_of_the_prompt_s_length(make, device, own_code, length):
    model = shapecut.accelerate(make("phi3-longrope", device))
    ids = generate(model, [list(range(2, 2 + length))], 3)
    assert not own_code.called
    assert_greedy(make("phi3-longrope", device, torch.float32), ids[0], length)


def test_a_model_that_has_generated_still_saves_and_makes_new_ones(make, device, tmp_path):
    model = shapecut.accelerate(make("llama", device))
    wanted = generate(model, count=2)
    model.save_pretrained(tmp_path)
    again = type(model).from_pretrained(tmp_path).to(device)
    assert all(map(torch.equal, again.parameters(), model.parameters()))
    assert_greedy(again.float(), wanted[0], 5)
    assert_greedy(again, generate(again, count=2)[0], 5)


@torch.inference_mode()
def test_attention_follows_any_mask_and_a_write_to_it(device):
    attend, layer = importlib.import_module("shapecut._transformers.attention").attend, nn.Identity()
    q, k, v = (torch.randn(2, 2, length, 16, device=device).bfloat16() for length in (1, 9, 9))
    mask = torch.ones(2, 1, 1, 9, dtype=torch.bool, device=device)
    for hidden in [0, 3, 4], [8]:
        mask[1, ..., hidden] = False
        wanted = nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask, scale=0.5)
        assert_close(attend(layer, q, k, v, mask, scaling=0.5)[0], wanted.transpose(1, 2), 1e-2)


def test_copies_threads_and_nested_calls(make, device, own_code):
    model = shapecut.accelerate(make("gemma3", device), "q4_k_m")
    wanted = generate(model, count=2)
    twins = [model, model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(ids, wanted) for ids in pool.map(lambda own: generate(own, count=2), twins))
    assert not own_code.called and twins[3].lm_head.blocks is twins[3].model.embed_tokens.blocks

    def nested(ids, scores):
        generate(model, count=1)
        return scores

    assert torch.equal(generate(model, count=2, logits_processor=[nested]), wanted) and own_code.call_count == 2
    with pytest.raises(ValueError, match=str(VOCABULARY)):
        generate(model, [[VOCABULARY]])


@pytest.mark.parametrize("weights", [None, "q8_0"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_another_architecture_gets_our_products_experts_and_attention(device, capsys, weights, cache):
    sizes = dict(vocab_size=96, hidden_size=64, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    config = transformers.OlmoeConfig(
        **sizes, num_experts=4, num_experts_per_tok=2, initializer_range=0.2, eos_token_id=1
    )
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to(device).eval()
    exact = copy.deepcopy(model).float()
    unpacked_twin(shapecut.accelerate(model, weights), exact)
    report = capsys.readouterr().err
    assert "since" in report and "olmoe" in report and "experts" not in report.replace("other experts", "")
    with mock.patch("shapecut._native.run", wraps=shapecut._native.run) as run:
        ids = generate(model, count=3, cache_implementation=cache, disable_compile=True)
    operands = [name for call in run.call_args_list for name in call.args[2]]
    assert (operands.count("routing"), operands.count("pages")) == (3, 2)
    assert_greedy(exact, ids[0], 5)
    assert_greedy(exact, ids[1, 3:], 2)
    assert_greedy(exact, generate(model, PADDED[:1], 3)[0], 5)
    with torch.no_grad():
        assert {"shapecut.experts", "shapecut.attention"} < set(launches(lambda: model(ids[:, :1], use_cache=False)))


@pytest.mark.slow
def test_tune_takes_the_step_or_else_the_layers(make, device, tmp_path, monkeypatch, capsys):
    for name in "XDG_DATA_HOME", "SHAPECUT_CACHE":
        monkeypatch.setenv(name, str(tmp_path))
    model = shapecut.accelerate(make("qwen3-moe", device, num_hidden_layers=1), "q8_0", step=False)
    problems = importlib.import_module("shapecut._problems").problems_of(model)
    assert sum(problem.startswith("experts_") and "weights=q8_0" in problem for problem in problems) == 2
    with (
        mock.patch("shapecut._transformers.stepper.run_tool") as tool,
        mock.patch("shapecut._specialise.specialise", return_value=None),
    ):
        shapecut.tune(shapecut.accelerate(model), batch="16", trials=1)
    assert "--step --batch 16 --context 128" in " ".join(tool.call_args.args[0])
