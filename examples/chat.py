"""Chats with a model of the Hugging Face hub, or of a folder. Transformers is used only for its tokeniser.

pip install transformers jinja2
python examples/chat.py
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import shapecut

FILES = ["*.json", "model*.safetensors", "*.jinja", "merges.txt", "tokenizer.model"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Answers each line of its input.")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cuda", help="cpu is the emulator, which is very slow")
    parser.add_argument("--weights", help="quantise to a format such as q8_0")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--max-new-tokens", type=int, default=256)
    return parser.parse_args()


def answer(decoder: shapecut.Decoder, tokeniser: Any, prompt: list[int], **options: Any) -> str:
    """Prints the reply as it grows. A token may end inside a character, which then waits for the next."""
    tokens: list[int] = []
    shown = ""

    def show(_: int, token: int) -> None:
        nonlocal shown
        tokens.append(token)
        text = tokeniser.decode(tokens, skip_special_tokens=True).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[len(shown) :], end="", flush=True)
        shown = text

    decoder.generate([prompt], on_token=show, reuse_cache=True, **options)
    print()
    return shown


def main() -> None:
    arguments = parse_arguments()
    is_local = Path(arguments.model).is_dir()
    folder = arguments.model if is_local else snapshot_download(arguments.model, allow_patterns=FILES)
    tokeniser = AutoTokenizer.from_pretrained(folder)
    decoder = shapecut.Decoder(folder, arguments.device, weights=arguments.weights)
    print("Ask something, or end with Ctrl-D.", file=sys.stderr)
    turns = []
    for line in filter(None, map(str.strip, sys.stdin)):
        turns.append({"role": "user", "content": line})
        prompt = tokeniser.apply_chat_template(turns, add_generation_prompt=True, return_dict=False)
        room = min(arguments.max_new_tokens, decoder.max_context - len(prompt))
        if room < 1:
            sys.exit(f"The chat has outgrown the context of {decoder.max_context} tokens.")
        reply = answer(decoder, tokeniser, prompt, max_new_tokens=room, temperature=arguments.temperature)
        turns.append({"role": "assistant", "content": reply})


if __name__ == "__main__":
    main()
