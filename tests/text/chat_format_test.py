"""Our chat formats against `apply_chat_template`, on the published templates that TRL ships."""

import json
import random
from importlib.metadata import distribution

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, pre_tokenizers
from transformers import PreTrainedTokenizerFast

TEMPLATES = distribution("trl").locate_file("trl/chat_templates")
ADDED = [
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<think>",
    "</think>",
    "<|begin_of_text|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eot_id|>",
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜System｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "｜DSML｜",
]
TOOLS = [
    {
        "name": "bash",
        "description": 'Runs a "command", naïvely.',
        "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    },
    {"name": "wait", "description": "Waits.", "parameters": {"type": "object", "properties": {}, "required": []}},
]
ARGUMENTS = [{"command": 'echo "é}" \\ \n\tls'}, {}, {"n": 1.5, "deep": {"a": [1, None, True], "b": []}, "s": "<b>"}]
SENTENCES = ["Count the lines.", "It's 42, 你好", 'a "quoted"\nline', "x = {1: 2}"]

# Template, the format it must select, thinking, and whether the template has tools.
CASES = [
    ("smollm2", "chatml", False, False),
    ("qwen2", "chatml", False, False),
    ("qwen2_5", "chatml", False, True),
    ("qwen2_5_v2", "chatml", False, True),
    ("qwen2_5_base", "chatml", False, True),
    ("qwen3_instruct_2507", "chatml", False, True),
    ("qwen3", "qwen3", True, True),
    ("qwen3", "qwen3", False, True),
    ("qwen3_thinking_2507", "qwen3", True, True),
    ("llama3", "llama3", False, False),
    ("llama3_1", "llama3", False, True),
    ("llama3_2", "llama3", False, True),
    ("deepseekv4_1_flash", "v41", True, True),
    ("deepseekv4_1_flash", "v41", False, True),
    ("deepseekv4_1_flash_1017", "v41", True, True),
]


def message(role, content, reasoning="", calls=()):
    return {"role": role, "content": content, "reasoning": reasoning, "calls": list(calls)}


def random_conversation(rng, name, thinking, has_tools):
    """Ends in a user or tool message, and holds nothing that its template would rewrite or refuse."""

    def padded():
        return rng.choice(["", " ", "\n"]) + rng.choice(SENTENCES) + rng.choice(["", "\n"])

    tools = TOOLS[: rng.randint(0, 2)] if has_tools else []
    messages = [message("system", padded())] * rng.randint(0, 1) + [message("user", padded())]
    for _ in range(rng.randint(0, 3)):
        # Qwen3 drops the reasoning before the last user message.
        fewest, most = int(name == "qwen3"), has_tools * (1 if name == "llama3" else 2)
        calls = [(rng.choice(TOOLS)["name"], rng.choice(ARGUMENTS)) for _ in range(rng.randint(fewest, most))]
        silent = calls and (name == "llama3" or rng.random() < 0.5)
        content = "" if silent else rng.choice(SENTENCES)
        messages.append(message("assistant", content, rng.choice(SENTENCES) if thinking else "", calls))
        messages += [message("tool", padded()) for _ in calls] or [message("user", padded())]
    return messages, tools


def ours(message):
    calls = [
        {"name": name, "arguments_json": json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))}
        for name, arguments in message["calls"]
    ]
    return {key: message[key] for key in ("role", "content", "reasoning")} | {"tool_calls": calls}


def theirs(message):
    calls = [{"type": "function", "function": {"name": name, "arguments": args}} for name, args in message["calls"]]
    result = {"role": message["role"], "content": message["content"], "reasoning_content": message["reasoning"]}
    return result | ({"tool_calls": calls} if calls else {})


def request(messages, tools):
    declared = [tool | {"parameters_json": json.dumps(tool["parameters"])} for tool in tools]
    return {"messages": [ours(message) for message in messages], "tools": declared}


@pytest.fixture(scope="module")
def reference(smollm2_tokenizer):
    """SmolLM2's vocabulary with every format's tokens added. As with Qwen and Llama, a word ends after its newlines."""
    tokenizer = Tokenizer.from_file(smollm2_tokenizer)
    newlines = pre_tokenizers.Split(Regex(r"\s*[\r\n]+"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([newlines, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in ADDED])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<|begin_of_text|>")


@pytest.fixture(scope="module")
def model(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    reference.save_pretrained(folder)
    return folder


def apply_template(reference, template, messages, tools, thinking):
    text = reference.apply_chat_template(
        [theirs(message) for message in messages],
        tools=[{"type": "function", "function": tool} for tool in tools] or None,
        chat_template=template,
        add_generation_prompt=True,
        tokenize=False,
        enable_thinking=thinking,
        drop_thinking=False,
        date_string="26 Jul 2024",
    )
    if "enable_thinking is false" in template and not thinking:
        # Qwen3 drops from history the empty block that each reply's prompt ended in; a rollout keeps it.
        turn, block = "<|im_start|>assistant\n", "<think>\n\n</think>\n\n"
        text = text.replace(turn + block, turn).replace(turn, turn + block)
    return text


@pytest.mark.parametrize(("template_name", "name", "thinking", "has_tools"), CASES)
def test_matches_the_template(probe, reference, model, template_name, name, thinking, has_tools):
    template = (TEMPLATES / f"{template_name}.jinja").read_text()
    (model / "chat_template.jinja").write_text(template)
    rng = random.Random(template_name)
    cases = [random_conversation(rng, name, thinking, has_tools) for _ in range(60)]
    reply = probe(model=str(model), thinking=thinking, conversations=[request(*case) for case in cases])
    assert reply["name"] == name
    for (messages, tools), result in zip(cases, reply["conversations"], strict=True):
        text = apply_template(reference, template, messages, tools, thinking)
        assert reference.decode(result["appended"]) == text
        assert result["appended"] == result["whole"] == reference.encode(text, add_special_tokens=False)
        assert result["parsed"] == [ours(message) for message in messages if message["role"] == "assistant"]


def test_a_template_without_tools_gets_the_wording_of_qwen(probe, reference, model):
    (model / "chat_template.jinja").write_text((TEMPLATES / "smollm2.jinja").read_text())
    messages = [message("system", "Be brief."), message("user", "List."), message("assistant", "", "", [("wait", {})])]
    messages.append(message("tool", "done"))
    reply = probe(model=str(model), thinking=False, conversations=[request(messages, TOOLS)])
    expected = apply_template(reference, (TEMPLATES / "qwen2_5.jinja").read_text(), messages, TOOLS, False)
    assert reference.decode(reply["conversations"][0]["appended"]) == expected


def test_smollm2_as_published(probe):
    folder = probe(model="HuggingFaceTB/SmolLM2-135M-Instruct", files="tokenizer")
    messages = [message("user", "Hello"), message("assistant", "Hi."), message("user", " Write `f`.\n")]
    reply = probe(model=folder, thinking=False, conversations=[request(messages, [])])
    reference = PreTrainedTokenizerFast.from_pretrained(folder)
    expected = reference.apply_chat_template([theirs(message) for message in messages], add_generation_prompt=True)
    assert reply["conversations"][0]["appended"] == expected["input_ids"]
    assert reply["stop_tokens"] == reference.convert_tokens_to_ids(["<|im_end|>", "<|endoftext|>"])
