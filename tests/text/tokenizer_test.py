"""Our token ids against the `tokenizers` library's."""

import json
import random

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

VOCABULARY = (
    "the The THE it's IT'S we'Ll don't 'ſ def return x_1 += 3.14159 1234567 ٣٤٥ ①½Ⅷ naïve nai\u0308ve Ångström ß İ "
    "ΟΔΟΣ привет 你好世界 こんにちは カタカナ ｶﾞ 한국어 \u1112\u1161\u11ab مرحبا שלום नमस्ते \u0958 สวัสดี ﬁ "
    "👩\u200d👧 🇩🇪 ... --> (){} $€ <|endoftext|> <|im_start|> <|im_end|> <|im_ <tool_call> <mask> [L] [R] word "
    "ＷＩＤＥ WIDE"
)
WORDS = VOCABULARY.split()
SPACES = [
    " ",
    " ",
    " ",
    "",
    "",
    "  ",
    "    ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    " \n ",
    *"\xa0\x85\u180e\u2003\u3000\x1c\x0b\0",
]
BLOCKS = [
    (0, 0x80),
    (0x80, 0x300),
    (0x300, 0x370),
    (0xF71, 0xF85),
    (0x370, 0x3400),
    (0xE000, 0x1FB00),
    (0x20000, 0x110000),
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN = LLAMA3.replace("{1,3}", "")
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^"""
    "\r\n"
    r"\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]


def mixed_texts(seed, count):
    rng = random.Random(seed)

    def piece():
        if rng.random() < 0.8:
            return rng.choice(WORDS) + rng.choice(SPACES)
        return "".join(chr(rng.randrange(*rng.choice(BLOCKS))) for _ in range(rng.randint(1, 4)))

    return ["".join(piece() for _ in range(rng.randint(0, 16))) for _ in range(count)]


def splits(*patterns, behavior="isolated", invert=False):
    steps = [pre_tokenizers.Split(Regex(pattern), behavior, invert) for pattern in patterns]
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


def trained(pre_tokenizer, normalizer=None, added=(), all_bytes=True, **bpe):
    tokenizer = Tokenizer(models.BPE(**bpe))
    tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = normalizer, pre_tokenizer, decoders.ByteLevel()
    alphabet = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()} if all_bytes else {"limit_alphabet": 100}
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(vocab_size=3000, special_tokens=special, show_progress=False, **alphabet)
    tokenizer.train_from_iterator(mixed_texts(0, 1000), trainer)
    tokenizer.add_tokens(list(added))
    return tokenizer


def without_every_third_merge(tokenizer):
    """Leaves words that only `ignore_merges` can reach."""
    data = json.loads(tokenizer.to_str())
    del data["model"]["merges"][::3]
    return Tokenizer.from_str(json.dumps(data))


FLAGGED_TOKENS = [
    AddedToken("[L]", lstrip=True, normalized=False),
    AddedToken("[R]", rstrip=True, normalized=False),
    AddedToken("<mask>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("WIDE", normalized=True),
]
STYLES = {
    "llama3": lambda: without_every_third_merge(trained(splits(LLAMA3), ignore_merges=True)),
    "qwen": lambda: trained(splits(QWEN), normalizers.NFC(), [AddedToken("<tool_call>", normalized=False)]),
    "deepseek": lambda: trained(splits(*DEEPSEEK), normalizers.Sequence([]), ["<tool_call>"]),
    "inverted": lambda: trained(splits(LLAMA3, behavior="removed", invert=True), normalizers.NFKC(), ["WIDE", "    "]),
    "flags": lambda: trained(
        pre_tokenizers.Sequence(
            [pre_tokenizers.Split(".", "removed"), pre_tokenizers.Digits(), pre_tokenizers.ByteLevel()]
        ),
        normalizers.Sequence([normalizers.NFD(), normalizers.Lowercase()]),
        FLAGGED_TOKENS,
    ),
    "unknown": lambda: trained(splits(QWEN), normalizers.NFKD(), all_bytes=False, unk_token="<|endoftext|>"),
}


def check(probe, path, texts):
    reference = Tokenizer.from_file(str(path))
    added = reference.get_added_tokens_decoder()
    control = {id for id, token in added.items() if token.content.strip()}
    expected = reference.encode_batch(texts, add_special_tokens=False)
    for text, theirs, ours in zip(texts, expected, probe(model=str(path), texts=texts), strict=True):
        assert ours["ids"] == theirs.ids, ascii(text)
        assert not control.intersection(ours["plain"]), ascii(text)
        if not control.intersection(theirs.ids):
            assert ours["plain"] == theirs.ids, ascii(text)
            assert ours["decoded"] == reference.decode(theirs.ids), ascii(text)


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_tokenizers(probe, name):
    check(probe, hf_hub_download(name, "tokenizer.json"), mixed_texts(1, 3000))


@pytest.mark.parametrize("style", STYLES)
def test_other_styles(probe, tmp_path, style):
    STYLES[style]().save(str(tmp_path / "tokenizer.json"))
    check(probe, tmp_path / "tokenizer.json", mixed_texts(2, 3000))


def test_very_long_words(probe, tmp_path):
    STYLES["qwen"]().save(str(tmp_path / "tokenizer.json"))
    check(probe, tmp_path / "tokenizer.json", ["the" * 100_000, " " * 100_000 + "x", "a" + "\u0301\u0323" * 250_000])
