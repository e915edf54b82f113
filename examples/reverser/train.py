"""Trains the toy Llama in this folder: after six digits and token 10, it gives the digits backwards and token 11."""

from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

DIGITS, SEPARATOR, STOP, STEPS = 6, 10, 11, 1200


def examples(count: int) -> torch.Tensor:
    digits = torch.randint(10, (count, DIGITS))
    return torch.cat([digits, torch.full((count, 1), SEPARATOR), digits.flip(1), torch.full((count, 1), STOP)], 1)


def main() -> None:
    torch.manual_seed(0)
    settings = {
        "vocab_size": 16,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 64,
        "rope_theta": 100,
        "eos_token_id": STOP,
        "initializer_range": 0.1,
    }
    model = LlamaForCausalLM(LlamaConfig.from_dict(settings))
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in range(STEPS):
        ids = examples(32)
        logits = model(ids[:, :-1]).logits[:, DIGITS:]
        optimiser.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, DIGITS + 1 :].flatten()))
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
    model.bfloat16()
    ids = examples(2000)
    right = (model(ids[:, :-1]).logits[:, DIGITS:].argmax(-1) == ids[:, DIGITS + 1 :]).all(1)
    print(f"{int(right.sum())} of {len(ids)} new prompts are reversed rightly")
    model.save_pretrained(Path(__file__).parent)


if __name__ == "__main__":
    main()
