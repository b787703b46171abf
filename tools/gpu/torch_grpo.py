"""The peer of tools/gpu_check: GRPO on a Qwen3 in plain eager PyTorch, with autocast, a KV cache and fused AdamW.

torch_grpo.py DEVICE MODEL_FOLDER STEPS PROMPTS GROUP_SIZE PROMPT_TOKENS NEW_TOKENS
prints for each step the seconds of its sampling, and of all of it.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MICRO_BATCH_TOKENS = 4096


def rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = heads.chunk(2, -1)
    return heads * cos + torch.cat([-second, first], -1) * sin


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden, middle, self.size = config["hidden_size"], config["intermediate_size"], config["head_dim"]
        wide, narrow = config["num_attention_heads"] * self.size, config["num_key_value_heads"] * self.size
        self.q, self.k, self.v = (nn.Linear(hidden, out, bias=False) for out in [wide, narrow, narrow])
        self.gate, self.up = (nn.Linear(hidden, middle, bias=False) for _ in range(2))
        self.o, self.down = (nn.Linear(width, hidden, bias=False) for width in [wide, middle])
        self.norms = nn.ModuleList(
            nn.RMSNorm(n, config["rms_norm_eps"]) for n in [hidden, self.size, self.size, hidden]
        )

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Tensor | None, start: int) -> Tensor:
        normed = self.norms[0](x)
        q, k, v = (layer(normed).unflatten(2, (-1, self.size)).transpose(1, 2) for layer in [self.q, self.k, self.v])
        q, k = rotate(self.norms[1](q.float()), cos, sin), rotate(self.norms[2](k.float()), cos, sin)
        if cache is not None:
            end = start + x.shape[1]
            cache[0, :, :, start:end], cache[1, :, :, start:end] = k, v
            k, v = cache[:, :, :, :end]
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=start == 0, enable_gqa=True)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        normed = self.norms[3](x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Qwen3(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(config["vocab_size"], config["hidden_size"]) * 0.02)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])
        frequencies = config["rope_theta"] ** -(torch.arange(0, config["head_dim"], 2) / config["head_dim"])
        angles = torch.outer(torch.arange(config["max_position_embeddings"]), frequencies).repeat(1, 2)
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, tokens: Tensor, last: int, cache: Tensor | None = None, start: int = 0) -> Tensor:
        """The log-probabilities that follow each of the `last` tokens."""
        x, end = functional.embedding(tokens, self.embedding), start + tokens.shape[1]
        for i, layer in enumerate(self.layers):
            x = layer(x, self.cos[start:end], self.sin[start:end], None if cache is None else cache[i], start)
        return functional.linear(self.norm(x[:, -last:]), self.embedding).float().log_softmax(-1)


def main() -> None:
    device, config = sys.argv[1], json.loads((Path(sys.argv[2]) / "config.json").read_text())
    steps, prompts, group_size, prompt_tokens, new_tokens = map(int, sys.argv[3:])
    rows, length = prompts * group_size, prompt_tokens + new_tokens
    with torch.device(device):
        model = Qwen3(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, weight_decay=0, fused=True)
    cache_shape = (len(model.layers), 2, rows, config["num_key_value_heads"], length, config["head_dim"])
    advantages = 1 - 2 * (torch.arange(rows, device=device) % 2).unsqueeze(1)

    def now() -> float:
        if device == "cuda":
            torch.cuda.synchronize()
        return time.monotonic()

    for _ in range(steps):
        start = now()
        tokens = torch.randint(config["vocab_size"], (prompts, length), device=device).repeat_interleave(group_size, 0)
        sampled = torch.empty(rows, new_tokens, device=device)
        with torch.no_grad(), torch.autocast(device, torch.bfloat16):
            cache, done = torch.empty(cache_shape, dtype=torch.bfloat16, device=device), 0
            for i, position in enumerate(range(prompt_tokens, length)):
                logprobs = model(tokens[:, done:position], 1, cache, done)[:, 0]
                drawn = torch.multinomial(logprobs.exp(), 1)
                tokens[:, position], sampled[:, i], done = drawn[:, 0], logprobs.gather(1, drawn)[:, 0], position
        sampling = now() - start

        at_once = max(MICRO_BATCH_TOKENS // length, 1)
        for own, old, advantage in zip(*(whole.split(at_once) for whole in [tokens, sampled, advantages]), strict=True):
            with torch.autocast(device, torch.bfloat16):
                new = model(own[:, :-1], new_tokens).gather(2, own[:, prompt_tokens:, None])[..., 0]
            ratio = (new - old).exp()
            (-torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).sum() / sampled.numel()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        print(sampling, now() - start)


if __name__ == "__main__":
    main()
