"""`baton serve`, through the official clients of OpenAI and Anthropic."""

import concurrent.futures
import contextlib
import http.client
import importlib
import json
import math
import os
import shutil
import subprocess
import sys
import time
import urllib.parse

import peft
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from tests.certificates import Authority
from tests.engines import parrot
from tests.jobs import vision_test
from tests.jobs.command import EXAMPLES
from tests.sandbox.clients import clients_folder

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The SDK says so of /v1/completions.

KEY = "sesame"
ASK = {"model": "any", "messages": [{"role": "user", "content": "Sort oak.txt"}]}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
COMMANDS = ["echo done > f", "ls"]
WITH_IDS = {"return_token_ids": True, "ignore_eos": True}


@pytest.fixture(scope="module", autouse=True)
def sdks():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith(("OPENAI_", "ANTHROPIC_", "BATON_API_KEY")):
                patch.delenv(name)
        patch.setattr(sys, "path", [*sys.path, clients_folder()])
        yield


@pytest.fixture(scope="module")
def openai(sdks):
    return importlib.import_module("openai")


@contextlib.contextmanager
def serve(programs, model, *options):
    """Yields a client that checks each reply against OpenAI's schema."""
    argv = [programs / "baton", "serve", model, "--port", "0", "--json", "--threads", "1", *options]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            strict = {"max_retries": 0, "_strict_response_validation": True}
            yield importlib.import_module("openai").OpenAI(base_url=url, api_key=KEY, **strict)
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="module")
def client(programs, tiny_llama):
    with serve(programs, tiny_llama, "--name", "tiny/llama") as client:
        yield client


@pytest.fixture(scope="module")
def parrot_model(tmp_path_factory):
    return parrot.make(tmp_path_factory.mktemp("parrot"))


@pytest.fixture(scope="module")
def polly(programs, parrot_model):
    with serve(programs, parrot_model, "--chat-format", "chatml", "--api-key", KEY) as client:
        yield client


def send(client, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(str(client.base_url)).netloc, timeout=120)
    connection.request(method, path, body, headers or {})
    return connection


def fetch(*request):
    with contextlib.closing(send(*request)) as connection:
        response = connection.getresponse()
        return response.status, json.load(response)


def wait_for_sequences(client, count):
    deadline = time.monotonic() + 60
    while fetch(client, "GET", "/health")[1]["sequences"] != count:
        assert time.monotonic() < deadline


def reference_logprobs(model, prompt, tokens, temperature=1):
    with torch.no_grad():
        return (model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1] / temperature).log_softmax(-1)


def test_logprobs_and_alternatives_are_those_of_transformers(client, tiny_llama):
    options = {"max_completion_tokens": 12, "temperature": 0.6, "n": 3, "logprobs": True, "top_logprobs": 5, "seed": 1}
    reply = client.chat.completions.create(**ASK, **options, extra_body=WITH_IDS)
    tokenizer = Tokenizer.from_file(str(tiny_llama / "tokenizer.json"))
    prompt = reply.prompt_token_ids
    assert tokenizer.decode(prompt, skip_special_tokens=False).endswith("Sort oak.txt<｜Assistant｜></think>")
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.completion_tokens) == ("tiny/llama", len(prompt), 36)
    assert len({tuple(choice.token_ids) for choice in reply.choices}) == 3
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    for choice in reply.choices:
        assert choice.finish_reason == "length"
        assert choice.message.content == tokenizer.decode(choice.token_ids, skip_special_tokens=False)
        rows = reference_logprobs(model, prompt, choice.token_ids, 0.6)
        for row, token, entry in zip(rows, choice.token_ids, choice.logprobs.content, strict=True):
            assert entry.logprob == pytest.approx(float(row[token]), abs=1e-4)
            assert [top.logprob for top in entry.top_logprobs] == pytest.approx(row.topk(5).values.tolist(), abs=1e-4)


def test_alternatives_are_the_top_p_set(client):
    reply = client.chat.completions.create(**ASK, max_tokens=4, top_p=0.02, logprobs=True, top_logprobs=20)
    for entry in reply.choices[0].logprobs.content:
        assert 1 < len(entry.top_logprobs) < 20 and sum(
            math.exp(top.logprob) for top in entry.top_logprobs
        ) == pytest.approx(1)


def test_a_seed_gives_one_reply_streamed_or_not_and_alone_or_in_a_crowd(client):
    def whole(seed):
        choices = client.chat.completions.create(**ASK, max_tokens=40, n=2, seed=seed, extra_body=WITH_IDS).choices
        return [(choice.message.content, choice.token_ids) for choice in choices]

    def streamed(seed):
        options = {"max_tokens": 40, "n": 2, "seed": seed, "stream_options": {"include_usage": True}}
        *chunks, last = client.chat.completions.create(**ASK, **options, stream=True, extra_body=WITH_IDS)
        assert last.usage.completion_tokens == 80 and len(chunks) > 80
        parts = [[chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index] for index in range(2)]
        return [
            (
                "".join(part.delta.content or "" for part in own),
                sum((getattr(part, "token_ids", []) for part in own), []),
            )
            for own in parts
        ]

    alone = [whole(seed) for seed in range(12)]
    with concurrent.futures.ThreadPoolExecutor(12) as crowd:
        assert list(crowd.map(streamed, range(12))) == alone
    assert whole(None) != whole(None)


def test_completions_take_text_ids_and_lists(client, programs, tiny_llama):
    argv = [
        programs / "baton",
        "model",
        "generate",
        tiny_llama,
        "--ids",
        "284,357",
        "--seed",
        "7",
        "--max-tokens",
        "16",
    ]
    expected = json.loads(subprocess.check_output([*argv, "--ignore-eos", "--temperature", "1", "--json"]))
    options = {"model": "any", "seed": 7, "extra_body": WITH_IDS}
    for prompt in ["Sort oak.txt", [284, 357], [[284, 357]], ["Sort oak.txt"]]:
        (choice,) = client.completions.create(prompt=prompt, logprobs=2, **options).choices
        assert (choice.prompt_token_ids, choice.token_ids) == ([284, 357], expected["ids"])
        assert choice.logprobs.token_logprobs == pytest.approx(expected["logprobs"], abs=1e-5)
        assert all(
            token in top for token, top in zip(choice.logprobs.tokens, choice.logprobs.top_logprobs, strict=True)
        )

    batch = client.completions.create(prompt=["Copy", "Sort oak.txt"], n=2, echo=True, **options)
    assert [choice.index for choice in batch.choices] == [0, 1, 2, 3] and batch.usage.prompt_tokens == 3
    assert batch.choices[2].text == "Sort oak.txt" + choice.text
    # The SDK's schema has no null for a chunk's finish_reason, though OpenAI sends it.
    lenient = type(client)(base_url=client.base_url, api_key=KEY)
    chunks = [chunk.choices[0] for chunk in lenient.completions.create(prompt=[284, 357], stream=True, **options)]
    assert "".join(chunk.text for chunk in chunks) == choice.text and chunks[-1].finish_reason == "length"


def test_tool_calls_come_back_and_go_in_again(polly):
    choice = polly.chat.completions.create(**ASK, tools=TOOLS).choices[0]
    with polly.chat.completions.stream(**ASK, tools=TOOLS) as stream:
        texts = [event.delta for event in stream if event.type == "content.delta" and event.delta]
        streamed = stream.get_final_completion().choices[0]
    assert texts == ["Un caf", "é", " first."]
    for own in (choice, streamed):
        assert (own.message.content, own.finish_reason) == ("Un café first.", "tool_calls")
        assert [json.loads(call.function.arguments)["command"] for call in own.message.tool_calls] == COMMANDS

    results = [{"role": "tool", "tool_call_id": call.id, "content": "ok"} for call in choice.message.tool_calls]
    messages = [*ASK["messages"], choice.message, *results]
    again = polly.chat.completions.create(model="any", messages=messages, tools=TOOLS, parallel_tool_calls=False)
    assert len(again.choices[0].message.tool_calls) == 1
    for without in [{}, {"tools": TOOLS, "tool_choice": "none"}]:
        choice = polly.chat.completions.create(**ASK, **without).choices[0]
        assert (choice.message.content, choice.message.tool_calls, choice.finish_reason) == (parrot.TEXT, None, "stop")


def test_a_stop_string_may_span_tokens(polly):
    reply = polly.chat.completions.create(**ASK, stop=["never", "fé fi"])
    assert (reply.choices[0].message.content, reply.usage.completion_tokens) == ("Un ca", 4)
    chunks = [chunk.choices[0] for chunk in polly.chat.completions.create(**ASK, stop="fé fi", stream=True)]
    assert ("".join(chunk.delta.content or "" for chunk in chunks), chunks[-1].finish_reason) == ("Un ca", "stop")
    assert polly.completions.create(model="any", prompt="\n", stop="<tool_").choices[0].text == "Un café first.\n"


def test_anthropics_client(polly):
    anthropic = importlib.import_module("anthropic")
    url = str(polly.base_url).removesuffix("/v1/")
    claude = anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0, _strict_response_validation=True)
    ask = ASK | {"tools": [{"name": "bash", "input_schema": SCHEMA}]}
    with claude.messages.stream(**ask, max_tokens=99) as stream:
        streamed = stream.get_final_message()
    for message in (claude.messages.create(**ask, max_tokens=99), streamed):
        text, *calls = message.content
        assert (text.text, [call.input["command"] for call in calls]) == ("Un café first.", COMMANDS)
        assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", len(parrot.PIECES) + 1)
    assert claude.messages.count_tokens(**ask).input_tokens == streamed.usage.input_tokens
    stopped = claude.messages.create(**ASK, max_tokens=99, stop_sequences=["first"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "first")
    with pytest.raises(anthropic.AuthenticationError):
        claude.with_options(api_key="wrong").messages.create(**ASK, max_tokens=1)


def test_an_evaluation_runs_against_it(baton, polly):
    baton.write_lines("tasks.jsonl", [{"id": "f", "prompt": "Write f.", "verify": "grep done f"}])
    job = f'tasks = [{{path = "tasks.jsonl"}}]\nendpoint = {{url = "{polly.base_url}", model = "polly"}}'
    (baton.folder / "job.toml").write_text(job)
    baton.environment["OPENAI_API_KEY"] = KEY
    assert baton.json("eval", "job.toml", "--out", baton.run, "--set", "agent.max_turns=2")["mean_reward"] == 1
    assert [turn["command"] for turn in baton.export()[0]["turns"]] == COMMANDS * 2


def test_a_client_that_goes_away_cancels_its_request(programs, parrot_model, tmp_path):
    endless = shutil.copytree(parrot_model, tmp_path / "endless")
    config = json.loads((endless / "config.json").read_text())
    (endless / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 1_000_000}))
    with serve(programs, endless) as client:
        for stream in (False, True):
            body = json.dumps({"prompt": "a", "max_tokens": None, "ignore_eos": True, "n": 3, "stream": stream})
            with contextlib.closing(send(client, "POST", "/v1/completions", body)):
                wait_for_sequences(client, 3)
                assert client.completions.create(model="any", prompt="\n", max_tokens=1).choices[0].text == "Un caf"
            wait_for_sequences(client, 0)


def test_models_and_keys(client, polly, openai, baton):
    (model,) = client.models.list()
    assert (model.id, model.max_model_len, client.models.retrieve("tiny/llama").id) == ("tiny/llama", 512, model.id)
    with pytest.raises(openai.AuthenticationError):
        polly.with_options(api_key=KEY + "x").models.list()
    assert fetch(polly, "POST", "/v1/completions", '{"prompt": "a"}')[0] == 401
    for headers in [{"Origin": "http://example.invalid"}, {"Host": "example.invalid"}]:
        assert fetch(client, "GET", "/v1/models", None, headers)[0] == 403
    # The host is judged first, so with no model nothing could listen even if it passed.
    assert "needs --api-key" in baton("serve", "./absent", "--host", "0.0.0.0", status=2).stderr
    assert "needs --tls-cert" in baton("serve", "./absent", "--host", "0.0.0.0", "--api-key", KEY, status=2).stderr
    assert "absent" in baton("serve", "./absent", status=2).stderr


def test_tls(programs, parrot_model, openai, tmp_path):
    authority = Authority(tmp_path)
    with serve(programs, parrot_model, "--api-key", KEY, *authority.issue().flags) as doubter:
        assert doubter.base_url.scheme == "https"
        with pytest.raises(openai.APIConnectionError):
            doubter.models.list()
        client = doubter.with_options(http_client=openai.DefaultHttpxClient(verify=authority.client_context()))
        ask = {"model": "any", "prompt": "\n", "max_tokens": 1, "user": "long " * 1_000_000}
        assert client.completions.create(**ask).choices[0].text == "Un caf"
        assert "".join(chunk.choices[0].text for chunk in client.completions.create(**ask, stream=True)) == "Un caf"


def test_bad_requests_are_refused_with_their_cause(client, openai):
    image = [{"type": "image_url", "image_url": {"url": vision_test.url(vision_test.picture(0))}}]
    for change, message in [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user", "content": image}]}, "takes no images"),
        ({"temperature": -1}, "temperature"),
        ({"frequency_penalty": 0.5}, "frequency_penalty is not supported"),
        ({"response_format": {"type": "json_object"}}, "response_format is not supported"),
        ({"tools": TOOLS, "tool_choice": "required"}, "cannot force a call"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message):
            client.chat.completions.create(**ASK | change)
    for change, message in [
        ({"prompt": [388]}, "outside the vocabulary"),
        ({"prompt": [1, -1]}, "no token id at index 1"),
        ({"prompt": ""}, "no tokens"),
        ({"prompt": []}, "prompt must be"),
        ({"prompt": "a", "echo": True, "logprobs": 0}, "echo"),
        ({"prompt": ["a"] * 1000, "n": 100}, "16384 choices"),
        ({"prompt": [5] * 512, "stream": True}, "maximum context length is 512"),
    ]:
        with pytest.raises(openai.BadRequestError, match=message) as refusal:
            client.completions.create(model="any", **change)
    assert refusal.value.code == "context_length_exceeded"
    for body in [b"", b"[]", b"\xff", b"[" * 100_000]:
        assert fetch(client, "POST", "/v1/chat/completions", body)[0] == 400
    assert (fetch(client, "GET", "/v1/completions")[0], fetch(client, "GET", "/v1/nothing")[0]) == (405, 404)
    last = client.completions.create(model="any", prompt=[5] * 510, frequency_penalty=0.0, extra_body=WITH_IDS)
    assert (last.usage.total_tokens, last.choices[0].finish_reason) == (512, "length")


def test_a_lora_checkpoint_is_served_on_its_base(programs, tiny_llama, tmp_path):
    base = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules=["v_proj"], init_lora_weights=False))
    model.save_pretrained(tmp_path)
    with serve(programs, tmp_path) as client:
        (choice,) = client.completions.create(model="any", prompt=[284], logprobs=0, extra_body=WITH_IDS).choices
    expected = reference_logprobs(model, [284], choice.token_ids)[range(16), choice.token_ids]
    assert choice.logprobs.token_logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_images_and_reasoning(baton, programs, openai):
    untrained = shutil.copytree(EXAMPLES / "quickstart/model", baton.folder / "untrained")
    config = json.loads((untrained / "config.json").read_text())
    config["text_config"]["vocab_size"] = vision_test.IMAGE_TOKEN + 1
    config |= {"image_token_id": vision_test.IMAGE_TOKEN, "vision_config": vision_test.VISION}
    (untrained / "config.json").write_text(json.dumps(config))
    baton.write_lines("demonstrations.jsonl", vision_test.demonstrations())
    warm_start = "warm_start={path='demonstrations.jsonl', steps=1, batch_size=1}"
    baton(*vision_test.training_job(baton, untrained, "model.init=random", "train.steps=0", warm_start))

    def look(image):
        content = [{"type": "image_url", "image_url": {"url": vision_test.url(image)}}]
        messages = [{"role": "user", "content": content}]
        options = {"max_tokens": 1, "temperature": 0, "logprobs": True, "extra_body": WITH_IDS}
        reply = client.chat.completions.create(model="any", messages=messages, **options)
        assert reply.prompt_token_ids.count(vision_test.IMAGE_TOKEN) == len(vision_test.SPAN)
        return reply.choices[0].logprobs.content[0].logprob

    with serve(programs, baton.run / "model") as client:
        assert look(vision_test.picture(0)) == look(vision_test.picture(0)) != look(vision_test.picture(1))
        with pytest.raises(openai.BadRequestError, match="image 1"):
            look(vision_test.picture(0)[:-40])
        thinks = {"chat_template_kwargs": {"enable_thinking": True}, "ignore_eos": True}
        message = client.chat.completions.create(**ASK, max_tokens=2, seed=0, extra_body=thinks).choices[0].message
        assert message.reasoning_content and not message.content
