"""A Llama whose weights are set by hand: each token decides the next, so it gives one reply on any machine."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CALLS = ['{"name": "bash", "arguments": {"command": "echo done > f"}}', '{"name":"bash","arguments":{"command":"ls"}}']
# "Ã" and "©" are the two bytes of "é".
PIECES = ["Un caf", "Ã", "©", " first.", "\n<tool", f"_call>\n{CALLS[0]}", "\n</tool_call>"]
PIECES += [f"\n<tool_call>\n{CALLS[1]}\n</tool_call>"]
TEXT = "".join(PIECES).replace("Ã©", "é")


def make(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    chain = ["Ċ"] + [piece if len(piece) == 1 else spell.pre_tokenize_str(piece)[0][0] for piece in PIECES]
    words = list(dict.fromkeys(alphabet + chain))
    tokenizer = Tokenizer(models.BPE({word: id for id, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))

    ids = [tokenizer.token_to_id(word) for word in [*chain, "<|im_end|>"]]
    sizes = {"vocab_size": ids[-1] + 1, "hidden_size": 16, "intermediate_size": 16, "max_position_embeddings": 4096}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=1, eos_token_id=ids[-1])
    model = transformers.LlamaForCausalLM(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_(1 if "norm" in name else 0)
        for place, (token, following) in enumerate(zip(ids, ids[1:], strict=False)):
            model.model.embed_tokens.weight[token, place] = 1
            model.lm_head.weight[following, place] = 20
    model.save_pretrained(folder)
    return folder
