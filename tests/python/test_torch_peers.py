"""Agreement with Transformers on a trained model, and with llama.cpp. Run with -s to see the figures.

SHAPECUT_TEST_MODEL is the folder of a chat model with Llama's architecture, such as SmolLM2-135M-Instruct.
"""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pytest
from small_gguf import GGUF_CASES, write_gguf
from small_models import CONTEXT, VOCABULARY, load, save, transformers
from torch_support import torch

from shapecut import Decoder
from shapecut._tuning import ask_tool

QUESTIONS = [
    "What is the capital of France?",
    "Write a Python function that adds two numbers.",
    "Why is the sky blue?",
    "Tell me a story about a robot who learns to paint.",
]
NEW_TOKENS = 24

pytestmark = pytest.mark.slow
needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp on PATH")


@pytest.fixture
def trained():
    return os.environ.get("SHAPECUT_TEST_MODEL") or pytest.skip("needs a model in SHAPECUT_TEST_MODEL")


@contextmanager
def llama_cpp(path, context):
    """Gives a function from a prompt to its next token's log-probabilities; -inf for all but the 96 likeliest."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, opener = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({}))

    def ask(prompt, vocabulary):
        request = {"prompt": prompt, "n_predict": 1, "n_probs": VOCABULARY, "temperature": 0}
        with opener.open(Request(f"{url}/completion", json.dumps(request).encode())) as response:
            likeliest = json.load(response)["completion_probabilities"][0]["top_logprobs"]
        logits = np.full(vocabulary, -np.inf)
        logits[[each["id"] for each in likeliest]] = [each["logprob"] for each in likeliest]
        return logits

    options = ["--host", "127.0.0.1", "--port", str(port), "-c", str(context), "-np", "1", "-t", "1", "-fa", "off"]
    with subprocess.Popen(["llama-server", "-m", path, *options], stderr=subprocess.DEVNULL) as server:
        try:
            while not is_up(opener, url):
                assert server.poll() is None, f"llama.cpp cannot load {path}"
                time.sleep(0.1)
            yield ask
        finally:
            server.kill()


def is_up(opener, url):
    try:
        opener.open(f"{url}/health").close()
    except OSError:
        return False
    return True


def quantise(path, mix):
    quantised = path.with_stem(mix)
    subprocess.run(["llama-quantize", path, quantised, mix.upper(), "1"], capture_output=True, check=True)
    return quantised


def reply(path, folder, device):
    tokeniser = transformers.AutoTokenizer.from_pretrained(folder)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    prompts = tokeniser.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    replies = Decoder(path, device, len(prompts), CONTEXT, specialise=True).generate(prompts, NEW_TOKENS)
    print(*map(repr, tokeniser.batch_decode(replies)), sep="\n")
    return list(zip(prompts, replies, strict=True))


def transformers_logits(folder, dtype, texts):
    """Before each of our tokens, so that one difference does not hide the tokens after it."""
    model = load(folder, dtype).requires_grad_(False)
    each = [model(torch.tensor([prompt + new[:-1]])).logits[0, -len(new) :] for prompt, new in texts]
    return torch.cat(each).float().numpy()


def compare(peer, logits, folder, texts):
    """Rounding is the most by which Transformers' bf16 run moves any logit of that position from its f32 run."""
    tokens = np.concatenate([new for _, new in texts])
    exact, rounded = (transformers_logits(folder, dtype, texts) for dtype in (torch.float32, torch.bfloat16))
    rounding = abs(rounded - exact).max(1)
    gaps = logits.max(1) - logits[np.arange(len(tokens)), tokens]
    print(f"{peer}: {(gaps == 0).sum()} of {len(tokens)} tokens are equal")
    print(f"the others are behind by {gaps[gaps > 0].round(3)}, where rounding is {rounding[gaps > 0].round(3)}")
    print(f"Transformers' bf16 run has {(rounded.argmax(1) == exact.argmax(1)).sum()} equal to its f32 run")
    assert (gaps <= rounding).all()


def test_greedy_tokens_are_those_of_transformers(trained, device):
    texts = reply(trained, trained, device)
    compare("Transformers in f32", transformers_logits(trained, torch.float32, texts), trained, texts)


@needs_llama_cpp
def test_greedy_tokens_from_q8_0_are_those_of_llama_cpp(trained, device, tmp_path):
    path = quantise(write_gguf(trained, tmp_path / "bf16.gguf"), "q8_0")
    texts, vocabulary = reply(path, trained, device), transformers.AutoConfig.from_pretrained(trained).vocab_size
    with llama_cpp(path, 2 * CONTEXT) as ask:
        logits = np.array([ask(prompt + new[:i], vocabulary) for prompt, new in texts for i in range(len(new))])
    compare("llama.cpp", logits, trained, texts)


@needs_llama_cpp
@pytest.mark.filterwarnings("ignore:.*LongRoPE's long factors")
@pytest.mark.parametrize("case", GGUF_CASES)
def test_llama_cpp_reads_each_gguf_file_as_we_do(case, tmp_path):
    """It passes over Phi-3's window, which we keep, as Transformers does."""
    changes = {"phi3": {"sliding_window": None}}.get(case, {})
    path = write_gguf(save(case, tmp_path, **changes), tmp_path / "model.gguf")
    prompt = list(range(20, 70))
    with llama_cpp(path, CONTEXT) as ask:
        theirs = ask(prompt, VOCABULARY)
    ours = Decoder(path, "cpu", max_context=CONTEXT).logits(prompt)[-1]
    assert np.std(ours - theirs) < 0.04 * np.std(theirs)


@needs_llama_cpp
@pytest.mark.parametrize("mix", ["q4_k_m", "q4_k_s", "q5_k_m", "q5_k_s"])
@pytest.mark.parametrize("case", ["llama", "phi3"])
def test_a_mix_has_the_formats_that_llama_cpp_chooses(case, mix, tmp_path):
    folder = save(case, tmp_path, hidden_size=256, intermediate_size=288, num_hidden_layers=8)
    plain = write_gguf(folder, tmp_path / "bf16.gguf")

    def problems(*arguments):
        return ask_tool(["shapes", "--step", *map(str, arguments)])[0]

    assert problems(plain, "--mix", mix) == problems(quantise(plain, mix))
