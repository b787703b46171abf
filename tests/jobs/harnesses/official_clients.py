"""Drives both endpoints with their makers' clients, which find them by the environment and check each reply's shape.

The model calls `wc` at least twice. The last line printed is the ids of each reply, as OpenAI's client saw them.
"""

import json

import anthropic
import openai

PROMPT = {"role": "user", "content": "Sort acorn.txt"}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def refusal(error_type, call, **request):
    try:
        call(**request)
    except error_type as error:
        return error
    raise AssertionError(f"{request} was not refused")


def check_openai():
    client = openai.OpenAI(max_retries=0, _strict_response_validation=True)
    create = client.chat.completions.create
    (model,) = client.models.list()
    tools = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
    request = {"model": model.id, "messages": [PROMPT], "tools": tools, "extra_body": {"return_token_ids": True}}
    first = create(**request, logprobs=True)
    (choice,) = first.choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"command": "wc"})
    assert first.usage.prompt_tokens == len(first.prompt_token_ids)
    assert first.usage.completion_tokens == len(choice.token_ids) == len(choice.logprobs.content)
    assert create(**request, logprobs=True) == first

    request["messages"] += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "1\n"}]
    chunks = list(create(**request, stream=True, stream_options={"include_usage": True}))
    streamed = [id for chunk in chunks for choice in chunk.choices for id in getattr(choice, "token_ids", [])]
    assert chunks[-1].usage.completion_tokens == len(streamed)
    with client.chat.completions.stream(**request) as stream:
        (second,) = stream.get_final_completion().choices[0].message.tool_calls
    assert second.function.name == "bash" and second.id != call.id

    assert create(**request, max_tokens=1).choices[0].finish_reason == "length"
    assert "messages[0].role" in refusal(openai.BadRequestError, create, model="m", messages=[{"role": "x"}]).message
    too_long = refusal(openai.BadRequestError, create, model="m", messages=[{"role": "user", "content": "z" * 999}])
    assert too_long.code == "context_length_exceeded"
    refusal(openai.NotFoundError, client.responses.create, model="m", input="Hello")
    return [first.prompt_token_ids, choice.token_ids, streamed]


def check_anthropic():
    client = anthropic.Anthropic(max_retries=0, _strict_response_validation=True)
    create = client.messages.create
    request = {"model": "any", "messages": [PROMPT], "tools": [{"name": "bash", "input_schema": SCHEMA}]}
    first = create(**request, max_tokens=99)
    (call,) = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "bash", {"command": "wc"})
    assert client.messages.count_tokens(**request).input_tokens == first.usage.input_tokens

    stopped = create(**request, max_tokens=99, stop_sequences=["wc"])
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "wc")
    assert stopped.content[0].text == "```bash\n" and stopped.usage.output_tokens < first.usage.output_tokens

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "1\n"}
    request["messages"] += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    with client.messages.stream(**request, max_tokens=99) as stream:
        second = stream.get_final_message()
    whole = create(**request, max_tokens=99)
    assert (second.id, second.content[0].input, second.usage) == (whole.id, {"command": "wc"}, whole.usage)
    error = refusal(anthropic.BadRequestError, create, model="any", max_tokens=9, messages=[])
    assert error.body["error"]["type"] == "invalid_request_error"


ids = check_openai()
check_anthropic()
print(json.dumps(ids))
