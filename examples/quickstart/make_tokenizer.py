"""Writes model/tokenizer.json. Run it with tools/dev after changing the words of chores.sh.

Each word of the chores is one token, and so is each stretch of the chat format's markup. That keeps an episode near 40
tokens, which a tiny model can learn from in minutes. Any other text falls back to bytes.
"""

import json
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tokenizers import pre_tokenizers

HERE = Path(__file__).parent
WORD = r" ?[A-Za-z.>-]+"
MARKUP = [
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜▁pad▁｜>",
    "<｜System｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<think>",
    "</think>",
    "｜DSML｜",
    "<｜Assistant｜></think>",
    '\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name="',
    '">\n<｜DSML｜ parameter name="',
    '" string="true">',
    "</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n</｜DSML｜ calls>",
    "<｜User｜><tool_result>",
    "</tool_result><｜Assistant｜></think>",
]


def demonstration_texts() -> Iterator[str]:
    for line in subprocess.check_output([HERE / "chores.sh", "demonstrations"], text=True).splitlines():
        for message in json.loads(line)["messages"]:
            yield message.get("content", "")
            for call in message.get("tool_calls", []):
                yield call["function"]["name"]
                for name, value in call["function"]["arguments"].items():
                    yield from (name, value)


def main() -> None:
    words = {word.replace(" ", "Ġ") for text in demonstration_texts() for word in re.findall(WORD, text)}
    alphabet = set(pre_tokenizers.ByteLevel.alphabet())
    spellings = MARKUP + sorted(alphabet) + sorted(words - alphabet)
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": WORD}, "behavior": "Isolated", "invert": False}
    vocabulary = {spelling: number for number, spelling in enumerate(spellings)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": vocabulary[text], "content": text, **flags} for text in MARKUP],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "decoder": byte_level,
        "model": {"type": "BPE", "ignore_merges": True, "vocab": vocabulary, "merges": []},
    }
    (HERE / "model/tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False) + "\n", encoding="utf-8")
    print(f"{len(spellings)} tokens; vocab_size and engram_compressed_vocab_size in model/config.json must match")


if __name__ == "__main__":
    main()
