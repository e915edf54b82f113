"""`Decoder` on the toy Llama of examples/reverser, which gives six digits backwards. None of this needs PyTorch."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shapecut
from shapecut import Decoder, _specialise

REVERSER = Path(__file__).parents[2] / "examples" / "reverser"
SEPARATOR, STOP = 10, 11
PROMPT, ANSWER = [3, 1, 4, 1, 5, 9, SEPARATOR], [9, 5, 1, 4, 1, 3, STOP]


@pytest.fixture
def decoder(device):
    return Decoder(REVERSER, device, max_batch=4, specialise=False)


def tiers(decoder):
    lines = decoder.explain().splitlines()
    return {line.partition("(")[2].partition(",")[0].rstrip(")") for line in lines if line.startswith("chosen")}


def test_each_sequence_of_a_batch_ends_at_its_own_stop_token(decoder):
    assert (decoder.max_batch, decoder.max_context, decoder.vocabulary) == (4, 64, 16)
    prompts = [PROMPT, np.array(PROMPT + ANSWER[:4]), (2, 7, 1, 8, 2, 8, SEPARATOR)]
    assert decoder.generate(prompts) == [ANSWER, ANSWER[4:], [8, 2, 8, 1, 7, 2, STOP]]
    assert decoder.generate([PROMPT], 3) == [ANSWER[:3]]
    assert decoder.generate([PROMPT], stop=[4]) == [ANSWER[:4]]
    assert len(decoder.generate([PROMPT], 9, stop=[])[0]) == 9
    assert decoder.generate([PROMPT], 0) == [[]]
    assert decoder.generate([]) == []


def test_logits_are_those_of_each_position(decoder):
    logits = decoder.logits(PROMPT + ANSWER[:-1])
    assert (logits.shape, logits.dtype) == ((13, 16), np.float32)
    assert logits[6:].argmax(1).tolist() == ANSWER


def test_sampling_is_seeded_and_keeps_to_top_k_and_top_p(decoder):
    def sample(**options):
        return decoder.generate([PROMPT] * 4, 3, temperature=30, stop=[], **options)

    first = sample(seed=5)
    assert first == sample(seed=5) != sample(seed=50)
    assert len({tuple(tokens) for tokens in first}) > 1
    assert sample(seed=6)[0] == first[1]
    assert sample() != sample()
    assert sample(seed=5, top_k=1) == sample(seed=5, top_p=0.01) == [ANSWER[:3]] * 4
    drawn = {tokens[0] for seed in (0, 4, 8) for tokens in sample(seed=seed, top_k=2)}
    assert drawn == set(decoder.logits(PROMPT)[-1].argsort()[-2:].tolist())


def test_on_token_sees_each_token_and_may_end_a_sequence_or_raise(decoder):
    seen = []

    def until_4_in_the_second(index, token):
        seen.append((index, token))
        return (index, token) == (1, 4)

    assert decoder.generate([PROMPT, PROMPT], on_token=until_4_in_the_second) == [ANSWER, ANSWER[:4]]
    assert [token for index, token in seen if index == 0] == ANSWER
    with pytest.raises(RuntimeError, match="on_token must not use the decoder"):
        decoder.generate([PROMPT, PROMPT], on_token=lambda *_: decoder.logits(PROMPT))
    assert decoder.generate([PROMPT], reuse_cache=True) == [ANSWER]


def test_reuse_cache_skips_only_what_the_cache_holds(decoder, monkeypatch):
    cached, generate = [], shapecut._native.step_generate

    def spy(step, stream, sequences, *others):
        cached.append(sequences[0][-1])
        generate(step, stream, sequences, *others)

    monkeypatch.setattr(shapecut._native, "step_generate", spy)
    assert decoder.generate([PROMPT], 3, reuse_cache=True) == [ANSWER[:3]]
    assert decoder.generate([PROMPT + ANSWER[:3]], reuse_cache=True) == [ANSWER[3:]]
    assert decoder.generate([[3, 1, 4, 0, 0, 7, SEPARATOR]], reuse_cache=True) == [[7, 0, 0, 4, 1, 3, STOP]]
    assert decoder.generate([PROMPT]) == [ANSWER]
    decoder.logits([0, 0, 0, 0])
    assert decoder.generate([PROMPT], reuse_cache=True) == [ANSWER]
    assert cached == [0, 9, 3, 0, 0]


def test_threads_take_turns(decoder):
    prompts = [[digit, 1, 2, 3, 4, 5, SEPARATOR] for digit in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda prompt: decoder.generate([prompt])[0], prompts))
    assert answers == [[*prompt[-2::-1], STOP] for prompt in prompts]


def test_it_needs_neither_pytorch_nor_a_compiler():
    code = f"""import sys, shapecut
print(shapecut.Decoder({str(REVERSER)!r}, "cpu", weights="q8_0").generate([{PROMPT}]), "torch" in sys.modules)"""
    environment = {"PYTHONPATH": str(Path(shapecut.__file__).parents[1]), "SHAPECUT_CXX": "/absent"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.stdout == f"[{ANSWER}] False\n", result.stderr


@pytest.mark.slow
def test_kernels_are_specialised_cached_and_tuned(device, tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPECUT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(_specialise, "_without_compiler", set())
    assert tiers(Decoder(REVERSER, device, specialise=False)) == {"general"}
    assert "specialised" in tiers(Decoder(REVERSER, device, specialise=True))
    with monkeypatch.context() as broken:
        broken.setenv("SHAPECUT_CXX", "/absent")
        broken.setenv("SHAPECUT_NVRTC", "/absent")
        decoder = Decoder(shutil.copytree(REVERSER, tmp_path / "copy"), device, specialise=True)
        with pytest.warns(RuntimeWarning, match="a step's kernels could not be specialised"):
            assert Decoder(REVERSER, device, max_batch=2, specialise=True).generate([PROMPT]) == [ANSWER]
    _specialise._without_compiler.clear()
    assert "specialised" in tiers(decoder)
    assert decoder.generate([PROMPT], 3) == [ANSWER[:3]]
    decoder.tune(trials=1)
    assert "tuned" in tiers(decoder)
    assert decoder.generate([PROMPT + ANSWER[:3]], reuse_cache=True) == [ANSWER[3:]]
    assert "tuned" in tiers(Decoder(REVERSER, device, specialise=True))


@pytest.mark.parametrize(
    ("prompts", "options", "error", "message"),
    [
        (PROMPT, {}, TypeError, "prompt 0 must be a list of token ids, and not 3"),
        (["hello"], {}, TypeError, "must be a list of token ids"),
        ([[1.5]], {}, TypeError, "must be a list of token ids"),
        ([[1], []], {}, ValueError, "sequence 1: the prompt is empty"),
        ([[16]], {}, ValueError, "ids run from 0 to 15"),
        ([[2**32 + 1]], {}, ValueError, "which no vocabulary has"),
        ([[1]] * 5, {}, ValueError, "5 prompts, but the decoder has max_batch=4"),
        ([PROMPT], {"max_new_tokens": 10**12}, ValueError, "the cache would be full"),
        ([PROMPT], {"max_new_tokens": -1}, ValueError, "max_new_tokens=-1"),
        ([PROMPT], {"temperature": -1}, ValueError, "temperature=-1"),
        ([PROMPT], {"top_p": 0}, ValueError, "top_p=0"),
    ],
)
def test_a_bad_request_is_named(prompts, options, error, message):
    with pytest.raises(error, match=message):
        Decoder(REVERSER, "cpu", max_batch=4).generate(prompts, **options)


def test_a_model_that_cannot_be_served_is_named(tmp_path):
    with pytest.raises(ValueError, match="absent"):
        Decoder(tmp_path / "absent", "cpu")
    with pytest.raises(ValueError, match="a config has no weights"):
        Decoder(REVERSER / "config.json", "cpu")
    with pytest.raises(ValueError, match="above the model's limit of 64"):
        Decoder(REVERSER, "cpu", max_context=65)
    with pytest.raises(ValueError, match="iq1_s is not one of"):
        Decoder(REVERSER, "cpu", weights="iq1_s")
    with pytest.raises(ValueError, match="the cache would be full"):
        Decoder(REVERSER, "cpu").logits([1] * 65)
    copy = shutil.copytree(REVERSER, tmp_path / "copy")
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut off"):
        Decoder(copy, "cpu")
    (copy / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    with pytest.raises(ValueError, match="no step for the model_type 'mamba'"):
        Decoder(copy, "cpu")
