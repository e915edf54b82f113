"""Times plain `model.generate` on a Transformers model with random weights, with and without `shapecut.accelerate`.

    PYTHONPATH=build/python python benchmarks/generate.py
    PYTHONPATH=build/python python benchmarks/generate.py --model qwen3-30b-a3b --only q4_k_m
    PYTHONPATH=build/python python benchmarks/generate.py --model FILE.gguf

Each variant has a process of its own, and they are timed one after another. Ours first start with an empty cache of
kernels, and then again with what that left. `static` is stock Transformers with a static cache, which it compiles.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time

import torch
from transformers import AutoModelForCausalLM, Qwen2Config, Qwen3MoeConfig

import shapecut

VARIANTS = ("bf16", "q4_k_m", "stock", "static")
MODELS = {
    "qwen2.5-1.5b": lambda: Qwen2Config(
        hidden_size=1536,
        intermediate_size=8960,
        num_hidden_layers=28,
        num_attention_heads=12,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    ),
    "qwen3-30b-a3b": lambda: Qwen3MoeConfig(num_hidden_layers=48, head_dim=128, norm_topk_prob=True),
    "toy": lambda: Qwen2Config(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
    ),
}
PROMPT, LONG_PROMPT = 32, 512
SAMPLING = {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.8}
RUNS = {
    "greedy": (1, {}),
    "sampled": (1, SAMPLING),
    "with a repetition penalty": (1, {"repetition_penalty": 1.1}),
    "greedy at batch 8": (8, {}),
}


def build(options):
    torch.manual_seed(0)
    with torch.device(options.device):
        return AutoModelForCausalLM.from_config(MODELS[options.model](), dtype=torch.bfloat16).eval()


def seconds(options, call, rounds=1):
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        if options.device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def generator(model, batch, length, tokens, **keywords):
    ids = torch.randint(model.config.vocab_size, (batch, length), generator=torch.manual_seed(1)).to(model.device)
    keywords |= {"attention_mask": torch.ones_like(ids), "pad_token_id": 0, "max_new_tokens": tokens}
    return lambda: model.generate(ids, **keywords)


def time_decoding(options, variant, model, names, rounds, **keywords):
    for name in names:
        batch, own = RUNS[name]
        generate = generator(model, batch, PROMPT, options.tokens, **own, **keywords)
        generate()  # in full, since stock attention may plan anew for each length
        lengths = []
        taken = seconds(options, lambda: lengths.append(generate().shape[1]), rounds)  # noqa: B023
        print(f"{variant}: {batch * (min(lengths) - PROMPT) / taken:.0f} tokens/s, {name}")
        if options.device == "cuda" and name == "greedy":
            free, total = torch.cuda.mem_get_info()
            print(f"{variant}: {(total - free) / 1e9:.1f} GB of the GPU are in use, by all processes")


def time_prompt(options, variant, model):
    ids = torch.zeros((1, options.prompt), dtype=torch.long, device=model.device)
    for name, call in ("generate", generator(model, 1, options.prompt, 1)), ("forward", lambda: model(ids)):
        call()
        print(f"{variant}: {seconds(options, call, 5) * 1e3:.1f} ms for a prompt of {options.prompt} tokens, by {name}")
    if options.device == "cuda":
        x = torch.zeros((options.prompt, model.config.hidden_size), dtype=model.dtype, device="cuda")
        torch.cuda.reset_peak_memory_stats()
        logits = model.lm_head(x)
        extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        print(f"{variant}: the head takes {extra / 1e6:.0f} MB beside its {logits.nbytes / 1e6:.0f} MB of logits")


def run_ours(options, variant, cache):
    models = [build(options)] if options.model in MODELS else []

    def start():
        if models:
            shapecut.accelerate(models[0], None if variant == "bf16" else variant, quiet=cache == "warm")
        else:
            models.append(shapecut.from_pretrained(options.model, options.device, quiet=cache == "warm"))
        generator(models[0], 1, PROMPT, 1)()

    seconds(options, lambda: None)
    print(f"{variant}: {seconds(options, start):.1f} s to the first token, with a {cache} cache")
    if cache == "warm":
        time_decoding(options, variant, models[0], RUNS, options.rounds)
        time_prompt(options, variant, models[0])


def run_stock(options, variant, _):
    model = build(options)
    if variant == "static":
        time_decoding(options, variant, model, ["greedy"], options.rounds, cache_implementation="static")
    else:
        time_decoding(options, variant, model, ["greedy", "greedy at batch 8"], 1)
        time_prompt(options, variant, model)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="qwen2.5-1.5b", help=f"one of {', '.join(MODELS)}, or a model's path")
    parser.add_argument("--only", choices=VARIANTS, nargs="+", default=VARIANTS)
    parser.add_argument("--tokens", type=int, default=256, help="to generate in each timed call")
    parser.add_argument("--prompt", type=int, default=LONG_PROMPT, help="the tokens of the long prompt")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument("--device", default="cuda", help="cpu only tries this script; its times mean nothing")
    return parser.parse_args()


def main():
    options, failures = parse_options(), 0
    processes = multiprocessing.get_context("fork")  # which is safe, since this process never touches the GPU
    for variant in options.only if options.model in MODELS else ["file"]:
        is_stock = variant in ("stock", "static")
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SHAPECUT_CACHE"] = folder
            for cache in [None] if is_stock else ["cold", "warm"]:
                target = torch.no_grad()(run_stock if is_stock else run_ours)
                process = processes.Process(target=target, args=(options, variant, cache))
                process.start()
                process.join()
                failures += process.exitcode != 0
    return failures


if __name__ == "__main__":
    raise SystemExit(main())
