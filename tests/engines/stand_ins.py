"""Servers that answer as vLLM and SGLang do, and sample from a real model with `transformers`.

They are written from these sources, and refuse any field that those do not declare.

vLLM 0.36.0, under vllm/entrypoints: scale_out/token_in_token_out/{protocol,serving}.py, rl/online/api_router.py,
serve/dev/{cache,rpc,server_info}/api_router.py, serve/lora/, openai/models/serving.py; and vllm/sampling_params.py.

SGLang 1.0.1, under sglang: api/v1/api_types.py, srt/entrypoints/http_server.py, and
srt/managers/{io_struct,tokenizer_manager}.py.
"""

import collections
import dataclasses
import threading
from pathlib import Path

import peft
import torch
import transformers

from tests.engines.local_server import Hangup, LocalServer, Refusal

transformers.logging.disable_progress_bar()

TORCH = threading.Lock()  # Loading a model changes global state.
SHARED_PARAMS = {"temperature", "top_p", "top_k", "min_p", "stop_token_ids", "ignore_eos"}
SHARED_PARAMS |= {"repetition_penalty", "presence_penalty", "frequency_penalty"}


def load(folder, adapter=None):
    with TORCH:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return peft.PeftModel.from_pretrained(model, adapter) if adapter else model


def next_logprobs(model, tokens, temperature):
    with TORCH, torch.no_grad():
        return (model(torch.tensor([tokens])).logits[0, -1] / (temperature or 1)).log_softmax(-1)


@dataclasses.dataclass
class Generation:
    prompt: list
    weights: str  # The name of their folder.
    salt: str | None
    tokens: list = dataclasses.field(default_factory=list)
    aborted: bool = False


class Engine(LocalServer):
    """`faults` lists what is to go wrong, as a name for each occasion: "generate" and "update"."""

    context = 512

    def __init__(self, folder, key=None):
        self.first_folder = folder
        self.key = key
        self.generations = []
        self.updates = []
        self.faults = collections.defaultdict(collections.deque)
        self.on_token = lambda generation: None
        self.restart()
        super().__init__()

    def restart(self):
        """As a new process on the same port would be. Those of the old one's requests that go on are cut off."""
        model, folder = load(self.first_folder), Path(self.first_folder)
        vars(self).update(model=model, folder=folder, label="default", paused=False, adapters={}, life=object())

    def fault(self, occasion):
        return self.faults[occasion].popleft() if self.faults[occasion] else None

    def only(self, body, fields):
        assert set(body) <= set(fields), f"unknown fields: {set(body) - set(fields)}"

    def abort_all(self):
        for generation in self.generations:
            generation.aborted = True

    def load_weights(self, folder):
        self.model, self.folder = load(folder), Path(folder)
        self.updates.append(self.folder.name)

    def load_adapter(self, body):
        self.only(body, {"lora_name", "lora_path"})
        assert body["lora_name"] not in self.adapters
        self.adapters[body["lora_name"]] = (load(self.folder, body["lora_path"]), Path(body["lora_path"]))
        self.updates.append(Path(body["lora_path"]).name)

    def get_v1_models(self, body, query):
        cards = [{"id": "served", "object": "model", "parent": None, "max_model_len": self.context}]
        return {"object": "list", "data": cards + [{"id": name, "parent": "served"} for name in self.adapters]}

    def get_health(self, body, query):
        return ""

    def sample(self, prompt, params, limit, seed, adapter, salt):
        """Yields (token, logprob, finish), or (None, None, "abort")."""
        assert len(prompt) + limit <= self.context and limit > 0 and 0 <= seed < 2**63
        assert params["top_k"] == -1 and params["repetition_penalty"] == 1 and 0 < params["top_p"] <= 1
        fault = self.fault("generate")
        if fault == "restart_unseen":
            self.restart()
        life = self.life
        model, folder = self.adapters.get(adapter, (self.model, self.folder))
        self.generations.append(generation := Generation(prompt, folder.name, salt))
        dice = torch.Generator().manual_seed(seed)
        while True:
            if self.life is not life or (len(generation.tokens) == 2 and fault == "hang_up"):
                raise Hangup
            if generation.aborted or fault == "abort_at_once" or (len(generation.tokens) == 2 and fault == "abort"):
                yield None, None, "abort"
                return
            logprobs = next_logprobs(model, prompt + generation.tokens, params["temperature"])
            token = int(
                torch.multinomial(logprobs.exp(), 1, generator=dice) if params["temperature"] else logprobs.argmax()
            )
            generation.tokens.append(token)
            finish = (
                "stop" if token in params["stop_token_ids"] else "length" if len(generation.tokens) == limit else None
            )
            yield token, None if fault == "nan" else float(logprobs[token]), finish
            self.on_token(generation)
            if finish:
                return


class Vllm(Engine):
    name = "vllm"
    guarded = ("/v1", "/inference")
    logprobs_mode = "processed_logprobs"
    dev_mode = True

    def get_weight_info(self, body, query):
        if not self.dev_mode:
            raise Refusal(404, {"detail": "Not Found"})
        return {"weight_version": self.label}

    def get_server_info(self, body, query):
        assert query == {"config_format": "json"}
        return {"vllm_config": {"model_config": {"logprobs_mode": self.logprobs_mode}}, "vllm_env": {}}

    def post_pause(self, body, query):
        assert query == {"mode": "abort"}
        self.paused = True
        self.abort_all()
        return {"status": "paused"}

    def post_resume(self, body, query):
        self.paused = False
        return {"status": "resumed"}

    def get_is_paused(self, body, query):
        return {"is_paused": self.paused}

    def post_collective_rpc(self, body, query):
        self.only(body, {"method", "args", "kwargs", "timeout"})
        assert self.paused and body["method"] == "reload_weights" and set(body["kwargs"]) == {"weights_path"}
        fault = self.fault("update")
        if fault == "error":
            raise Refusal(500, {"error": {"message": "Call to collective_rpc method failed: disk", "code": 500}})
        if fault == "failure_as_200":
            return {"results": [None, "OSError: the transfer was cut short"]}
        self.load_weights(body["kwargs"]["weights_path"])
        self.failing_resets = {"stale_cache": 1000}.get(fault, len(self.updates) % 2)
        self.takes_label = fault != "wrong_label"
        if fault == "restart":
            self.restart()
        return {"results": [None, None]}

    def post_reset_prefix_cache(self, body, query):
        self.failing_resets -= 1
        return {"success": self.failing_resets < 0}

    def post_update_weight_version(self, body, query):
        self.only(body, {"new_version"})
        assert self.failing_resets < 0, "the cache was not reset"
        if self.takes_label:
            self.label = body["new_version"]
        return {"success": True, "new_version": body["new_version"]}

    def post_v1_load_lora_adapter(self, body, query):
        self.load_adapter(body)
        return f"Success: LoRA adapter '{body['lora_name']}' added successfully."

    def post_v1_unload_lora_adapter(self, body, query):
        del self.adapters[body["lora_name"]]
        return f"Success: LoRA adapter '{body['lora_name']}' removed successfully."

    def post_inference_v1_generate(self, body, query):
        self.only(body, {"request_id", "token_ids", "sampling_params", "model", "stream", "cache_salt"})
        params = body["sampling_params"]
        self.only(params, SHARED_PARAMS | {"max_tokens", "seed", "logprobs", "detokenize"})
        assert body["stream"] and params["logprobs"] == 0 and body.get("cache_salt") != ""
        if body.get("model") not in (None, "served", *self.adapters):
            raise Refusal(404, {"error": {"message": "The model does not exist.", "code": 404}})
        if self.paused:
            raise Refusal(503, {"error": {"message": "The engine is paused.", "code": 503}})
        return self.events(body, params)

    def events(self, body, params):
        limit, adapter = params["max_tokens"], body.get("model")
        samples = self.sample(body["token_ids"], params, limit, params["seed"], adapter, body.get("cache_salt"))
        for count, (token, logprob, finish) in enumerate(samples, 1):
            tokens = [] if token is None else [token]
            content = [{"token_id": token, "logprob": -9999.0 if logprob is None else logprob} for token in tokens]
            spans = [{"version": self.label, "start": 0, "end": count}] if finish else None
            choice = {"index": 0, "finish_reason": finish, "token_ids": tokens, "weight_versions": spans}
            yield {"usage": None, "output_mode": "tokens", "choices": [choice | {"logprobs": {"content": content}}]}


class Sglang(Engine):
    name = "sglang"
    guarded = ("/v1", "/generate", "/update", "/model_info", "/load", "/unload", "/abort")
    incremental = False

    def get_model_info(self, body, query):
        return {"model_path": str(self.folder), "is_generation": True, "weight_version": self.label}

    def post_abort_request(self, body, query):
        assert body == {"abort_all": True}
        self.abort_all()
        return ""

    def post_update_weights_from_disk(self, body, query):
        self.only(body, {"model_path", "load_format", "abort_all_requests", "weight_version", "flush_cache"})
        assert body["abort_all_requests"] and body.get("flush_cache", True)
        self.abort_all()
        fault = self.fault("update")
        failure = {"success": False, "message": "the transfer was cut short", "num_paused_requests": 0}
        if fault == "error":
            raise Refusal(400, failure)
        if fault in ("failure_as_200", "stale_cache"):
            return failure
        self.load_weights(body["model_path"])
        if fault != "wrong_label":
            self.label = body["weight_version"]
        if fault == "restart":
            self.restart()
        return {"success": True, "message": "Succeeded to update model weights.", "num_paused_requests": 0}

    def post_load_lora_adapter(self, body, query):
        self.load_adapter(body)
        return {"success": True, "error_message": "", "loaded_adapters": {}}

    def post_unload_lora_adapter(self, body, query):
        del self.adapters[body["lora_name"]]
        return {"success": True, "error_message": "", "loaded_adapters": {}}

    def post_generate(self, body, query):
        self.only(body, {"rid", "input_ids", "sampling_params", "return_logprob", "stream", "extra_key", "lora_path"})
        params = body["sampling_params"]
        self.only(params, SHARED_PARAMS - {"ignore_eos"} | {"max_new_tokens", "sampling_seed"})
        assert body["stream"] and body["return_logprob"]
        return self.events(body, params)

    def events(self, body, params):
        limit, adapter = params["max_new_tokens"], body.get("lora_path")
        if adapter not in (None, *self.adapters):
            yield {"error": {"message": "Got LoRA adapter that has never been loaded", "code": 400}}
            return
        entries = []
        for token, logprob, finish in self.sample(
            body["input_ids"], params, limit, params["sampling_seed"], adapter, body.get("extra_key")
        ):
            entries += [] if token is None else [[logprob, token, None]]
            listed = entries[-1:] if self.incremental and token is not None else entries
            meta = {"finish_reason": finish and {"type": finish}, "weight_version": self.label}
            meta |= {"output_token_logprobs": listed, "completion_tokens": len(entries)}
            yield {"text": "", "output_ids": [entry[1] for entry in listed], "meta_info": meta}
