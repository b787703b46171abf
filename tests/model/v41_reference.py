"""DeepSeek-V4.1's backbone without KV rounding, as plainly as it can be said: float64, one sequence, dense masks."""

import itertools
import math

import numpy as np
import sympy
import torch
from tokenizers import Regex, normalizers
from torch.nn import functional


def compress_vocabulary(tokenizer):
    steps = [normalizers.NFKC(), normalizers.NFD(), normalizers.StripAccents(), normalizers.Lowercase()]
    fold = normalizers.Sequence([*steps, normalizers.Replace(Regex(r"[ \t\r\n]+"), " ")])
    numbers, compressed = {}, []
    for token in range(tokenizer.get_vocab_size()):
        text = tokenizer.decode([token], skip_special_tokens=False)
        key = fold.normalize_str(text)
        key = key if key == " " else normalizers.Strip().normalize_str(key) or text
        compressed.append(numbers.setdefault(tokenizer.id_to_token(token) if "\ufffd" in text else key, len(numbers)))
    return compressed


def top(scores, count):
    """A mask of each row's best scores above minus infinity. The lower index wins a tie."""
    best = scores.sort(descending=True, stable=True).indices[:, :count]
    return torch.zeros_like(scores, dtype=torch.bool).scatter(1, best, True) & (scores > -math.inf)


class Reference:
    """A weight that it was not given is drawn when it is first used."""

    def __init__(self, config, tokenizer, weights):
        self.__dict__.update(config)
        self.indexer_loss = None  # Set it to 0 to have the loss added up.
        self.compressed = compress_vocabulary(tokenizer)
        self.weights = {name: value.double().requires_grad_() for name, value in weights.items()}

    def weight(self, name, *shape):
        if name not in self.weights:
            drawn = torch.randn(shape) / math.sqrt(shape[-1]) + ("norm" in name)
            self.weights[name] = drawn.double().requires_grad_()
        return self.weights[name]

    def linear(self, name, x, size):
        return x @ self.weight(f"{name}.weight", size, x.shape[-1]).T

    def unit(self, x):
        return x / (x.square().mean(-1, keepdim=True) + self.rms_norm_eps).sqrt()

    def norm(self, name, x):
        return self.unit(x) * self.weight(f"{name}.weight", x.shape[-1])

    def rotate(self, x, positions, ratio):
        """`x` is [..., positions, channels]."""
        size, theta = self.qk_rope_head_dim, self.compress_rope_theta if ratio else self.rope_theta
        pairs = torch.arange(size // 2, dtype=torch.float64)
        speeds = theta ** (-2 * pairs / size)
        if ratio and (yarn := self.rope_scaling):
            turns = [
                yarn["original_max_position_embeddings"] / (2 * math.pi * yarn[k]) for k in ("beta_fast", "beta_slow")
            ]
            fast, slow = (size * math.log(value) / (2 * math.log(theta)) for value in turns)
            low, high = max(math.floor(fast), 0), min(math.ceil(slow), size - 1)
            ramp = ((pairs - low) / max(high - low, 0.001)).clamp(0, 1)
            speeds = speeds * (1 - ramp + ramp / yarn["factor"])
        turned = torch.complex(x[..., -size::2], x[..., 1 - size :: 2]) * torch.exp(1j * positions[:, None] * speeds)
        return torch.cat([x[..., :-size], torch.stack([turned.real, turned.imag], -1).flatten(-2)], -1)

    def heads(self, name, x, count, size, ratio):
        return self.rotate(self.linear(name, x, count * size).view(-1, count, size).transpose(0, 1), self.t, ratio)

    def compress(self, name, x, ratio):
        groups = x[: len(x) // ratio * ratio].view(-1, ratio, x.shape[1])
        values = self.linear(f"{name}.compressor.wkv", groups, self.head_dim)
        if ratio > 1:
            values = values * self.linear(f"{name}.compressor.wgate", groups, self.head_dim).softmax(1)
        latent, first = self.norm(f"{name}.compressor.norm", values.sum(1)), torch.arange(len(groups)) * ratio
        keys = self.linear(f"{name}.indexer.wk", latent.detach(), self.index_head_dim)
        keys = self.norm(f"{name}.indexer.k_norm", keys)
        self.entries, self.keys = self.rotate(latent, first, ratio), self.rotate(keys, first, ratio)

    def select(self, name, layer, x, latent, ratio):
        queries = self.heads(f"{name}.wq_b", latent, self.index_n_heads, self.index_head_dim, ratio)
        weights = self.linear(f"{name}.weights_proj", x, self.index_n_heads)
        entry, visible = torch.arange(len(self.keys)), (self.t[:, None] + 1) // ratio
        scores = torch.einsum("th,htj->tj", weights, (queries @ self.keys.T).relu()).masked_fill(
            entry >= visible, -math.inf
        )
        if layer == self.candidate_source_layer_id:
            block = entry // self.candidate_block_size
            peaks = torch.full_like(scores, -math.inf).scatter_reduce(1, block.expand_as(scores), scores, "amax")
            peaks = peaks.masked_fill(entry == (visible - 1) // self.candidate_block_size, math.inf)
            self.pool = top(peaks, self.candidate_topk_blocks)[:, block]
        elif layer > self.candidate_source_layer_id >= 0:
            scores = scores.masked_fill(~self.pool, -math.inf)
        self.selected = top(scores, self.index_topk)
        self.scores = scores / math.sqrt(self.index_n_heads * self.index_head_dim)

    def add_indexer_loss(self, attention):
        """`attention` is [heads, tokens, entries]."""
        for own, scores, selected in zip(attention.detach().sum(0), self.scores, self.selected, strict=True):
            target = own[selected] / own[selected].sum()
            self.indexer_loss = self.indexer_loss + (target * (target.log() - scores[selected].log_softmax(0))).sum()

    def attention(self, name, layer, x):
        ratio, heads, size = self.compress_ratios[layer], self.num_attention_heads, self.head_dim
        latent = self.norm(f"{name}.q_norm", self.linear(f"{name}.wq_a", x, self.q_lora_rank))
        vectors = self.rotate(self.norm(f"{name}.kv_norm", self.linear(f"{name}.wkv", x, size)), self.t, ratio)
        age = self.t[:, None] - self.t
        seen = (age >= 0) & (age < self.sliding_window)
        if layer in self.kv_source_layer_ids:
            self.compress(name, x, ratio)
        if layer in self.index_source_layer_ids:
            self.select(f"{name}.indexer", layer, x.detach(), latent.detach(), ratio)
        if ratio:
            vectors, seen = torch.cat([vectors, self.entries]), torch.cat([seen, self.selected], 1)
        shares = (self.heads(f"{name}.wq_b", latent, heads, size, ratio) @ vectors.T / math.sqrt(size)).exp() * seen
        total = shares.sum(2, keepdim=True) + self.weight(f"{name}.attn_sink", heads).exp()[:, None, None]
        if layer in self.index_source_layer_ids and self.indexer_loss is not None:
            self.add_indexer_loss((shares / total)[:, :, len(x) :])
        groups = (
            self.rotate(shares @ vectors / total, -self.t, ratio).transpose(0, 1).reshape(len(x), self.o_groups, -1)
        )
        down = self.weight(f"{name}.wo_a.weight", self.o_groups * self.o_lora_rank, groups.shape[2])
        projected = torch.einsum("tgi,goi->tgo", groups, down.view(self.o_groups, self.o_lora_rank, -1))
        return self.linear(f"{name}.wo_b", projected.flatten(1), x.shape[1])

    def expert(self, name, x):
        gate, up = (self.linear(f"{name}.{part}", x, self.moe_intermediate_size) for part in ("w1", "w3"))
        limit = self.swiglu_limit if self.swiglu_limit > 0 else math.inf
        return self.linear(f"{name}.w2", functional.silu(gate.clamp(max=limit)) * up.clamp(-limit, limit), x.shape[1])

    def moe(self, name, _layer, x):
        count = self.n_routed_experts
        scores = functional.softplus(self.linear(f"{name}.gate", x, count)).sqrt()
        shares = scores * top(scores + self.weight(f"{name}.gate.bias", count), self.num_experts_per_tok)
        if self.norm_topk_prob and self.num_experts_per_tok > 1:
            shares = shares / shares.sum(1, keepdim=True)
        routed = sum(shares[:, [e]] * self.expert(f"{name}.experts.{e}", x) for e in range(count))
        return self.routed_scaling_factor * routed + self.expert(f"{name}.shared_experts", x)

    def engram(self, name, layer, streams, ids):
        size, columns = self.engram_max_ngram_size, (self.engram_max_ngram_size - 1) * self.engram_n_heads
        skipped = self.engram_layer_ids.index(layer) * columns
        primes = [sympy.nextprime(self.engram_vocab_size - 1, skipped + column + 1) for column in range(columns)]
        bound = (2**63 - 1) // (max(self.compressed) + 1) // 2
        multipliers = 2 * np.random.default_rng(10007 * layer).integers(0, bound, size) + 1
        history = torch.tensor(self.compressed)[functional.pad(ids, (size - 1, 0), value=self.engram_pad_token_id)]
        terms = [history[size - 1 - back :][: len(ids)] * int(multipliers[back]) for back in range(size)]
        hashes = list(itertools.accumulate(terms, torch.bitwise_xor))
        rows = [sum(primes[:c]) + hashes[1 + c // self.engram_n_heads] % primes[c] for c in range(columns)]
        memory = self.weight(f"{name}.embed.weight", sum(primes), self.engram_head_dim)[torch.stack(rows, 1)]
        _, n, d = streams.shape
        keys, value = self.linear(f"{name}.wkv", memory.flatten(1), (n + 1) * d).view(-1, n + 1, d).split(n, 1)
        weight = self.weight(f"{name}.q_weight", n, d) * self.weight(f"{name}.k_weight", n, d)
        agreement = (self.unit(streams) * weight * self.unit(keys)).sum(2, keepdim=True) / math.sqrt(d)
        self.least_agreement = min(self.least_agreement, agreement.abs().min().item())
        return streams + (agreement.sign() * agreement.abs().clamp(min=1e-6).sqrt()).sigmoid() * value

    def mix(self, name, streams):
        n, flat = self.hc_mult, self.unit(streams.flatten(1))
        scale = self.weight(f"{name}_scale", 3).repeat_interleave(torch.tensor([n, n, n * n]))
        logits = flat @ self.weight(f"{name}_fn", len(scale), flat.shape[1]).T * scale + self.weight(
            f"{name}_base", len(scale)
        )
        pre, post, matrix = logits.split([n, n, n * n], 1)
        matrix = matrix.view(-1, n, n).softmax(2) + self.hc_eps
        for dimension in [1] + [2, 1] * (self.hc_sinkhorn_iters - 1):
            matrix = matrix / (matrix.sum(dimension, keepdim=True) + self.hc_eps)
        return pre.sigmoid() + self.hc_eps, 2 * post.sigmoid(), matrix

    def __call__(self, ids):
        self.t = torch.arange(len(ids))
        self.least_agreement = math.inf
        streams = self.weight("embed.weight", self.vocab_size, self.hidden_size)[ids, None].repeat(1, self.hc_mult, 1)
        read = torch.eye(self.hc_mult, dtype=torch.float64)[[0] * len(ids)]
        for layer in range(self.num_hidden_layers):
            name = f"layers.{layer}"
            if layer in self.engram_layer_ids:
                streams = self.engram(f"{name}.engram", layer, streams, ids)
            for part, function in (("attn", self.attention), ("ffn", self.moe)):
                x = self.norm(f"{name}.{part}_norm", torch.einsum("ti,tid->td", read, streams))
                read, post, matrix = self.mix(f"{name}.hc_{part}", streams)
                streams = post[..., None] * function(f"{name}.{part}", layer, x)[:, None] + matrix.mT @ streams
        return self.linear("head", self.norm("norm", torch.einsum("ti,tid->td", read, streams)), self.vocab_size)
