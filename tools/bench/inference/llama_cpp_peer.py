"""llama.cpp's side of `baton bench inference`. It takes turns as tools/bench/peer_process.h describes.

Requests and replies are JSON:
  {streams, prompt_tokens, steps} -> {seconds, settings}
  {prompt, score} -> {logprobs}: those of the tokens in `score`, once for each of the settings that were timed.
"""

import argparse
import dataclasses
import functools
import importlib
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy

SETUP = Path(__file__).resolve().parents[2] / "setup/llama_cpp.sh"
CONTEXT_UNIT = 256  # llama.cpp pads each stream to a multiple of this.
THREADS = int(os.environ.get("OMP_NUM_THREADS", len(os.sched_getaffinity(0))))


@dataclasses.dataclass(frozen=True)
class Settings:
    weights: str = "f16"
    flash_attention: bool = True
    unified_kv: bool = False

    def __str__(self) -> str:
        return self.weights + ", flash attention" * self.flash_attention + ", unified KV" * self.unified_kv


@dataclasses.dataclass(frozen=True)
class Workload:
    streams: int
    prompt_tokens: int
    steps: int


class Peer:
    def __init__(self, model: Path, scratch: Path) -> None:
        installed = Path(subprocess.check_output([SETUP], text=True).strip())
        os.environ["LLAMA_CPP_LIB_PATH"] = str(installed / "build/bin")
        sys.path[:0] = [str(installed / "source"), str(installed / "packages")]
        self.api: Any = importlib.import_module("llama_cpp")
        importlib.import_module("llama_cpp._logger").set_verbose(False)
        self.api.llama_backend_init()
        self.models = {kind: self.load(installed, model, scratch, kind) for kind in ("f16", "bf16")}
        self.vocabulary = self.api.llama_vocab_n_tokens(self.api.llama_model_get_vocab(self.models["f16"]))
        self.best: dict[Workload, Settings] = {}

    def load(self, installed: Path, model: Path, scratch: Path, kind: str) -> Any:
        converted = scratch / f"{kind}.gguf"
        converter = installed / "source/vendor/llama.cpp/convert_hf_to_gguf.py"
        result = subprocess.run(
            [sys.executable, converter, model, "--outtype", kind, "--outfile", converted],
            env=os.environ | {"PYTHONPATH": str(installed / "packages")},
            capture_output=True,
            text=True,
        )
        if result.returncode != 0:
            sys.exit(result.stderr)
        options = self.api.llama_model_default_params()
        options.load_mode = self.api.LLAMA_LOAD_MODE_NONE  # Not mapped, so that it may lie on huge pages.
        return self.api.llama_model_load_from_file(bytes(converted), options) or sys.exit(f"cannot load {converted}")

    @contextmanager
    def context(self, settings: Settings, streams: int, length: int) -> Iterator[Any]:
        options = self.api.llama_context_default_params()
        options.n_batch = streams * length
        options.n_ctx = streams * -(-length // CONTEXT_UNIT) * CONTEXT_UNIT
        options.n_seq_max = streams
        options.n_threads = options.n_threads_batch = THREADS
        options.flash_attn_type = int(settings.flash_attention)
        options.kv_unified = settings.unified_kv
        context = self.api.llama_init_from_model(self.models[settings.weights], options)
        if not context:
            sys.exit(f"llama.cpp refuses these settings: {settings}")
        yield context
        self.api.llama_free(context)

    def decode(self, context: Any, streams: list[list[int]], position: int) -> float:
        """Gives each stream its tokens, with logits for the last. Returns the seconds that llama.cpp took."""
        rows = [(stream, i, token) for stream, tokens in enumerate(streams) for i, token in enumerate(tokens)]
        batch = self.api.llama_batch_init(len(rows), 0, 1)
        batch.n_tokens = len(rows)
        for row, (stream, i, token) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.logits[row] = token, position + i, i + 1 == len(streams[stream])
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
        start = time.perf_counter()
        if self.api.llama_decode(context, batch) != 0:
            sys.exit("llama_decode failed")
        self.api.llama_synchronize(context)
        seconds = time.perf_counter() - start
        self.api.llama_batch_free(batch)
        return seconds

    def time(self, work: Workload, settings: Settings) -> float:
        """As in llama-bench, the tokens are random and nothing is sampled."""

        def draw(count: int) -> list[list[int]]:
            return [random.choices(range(self.vocabulary), k=count) for _ in range(work.streams)]

        with self.context(settings, work.streams, work.prompt_tokens + work.steps) as context:
            if work.steps == 0:
                self.decode(context, draw(work.prompt_tokens), 0)  # Touches the new context's buffers.
                self.api.llama_memory_clear(self.api.llama_get_memory(context), False)
            prefill = self.decode(context, draw(work.prompt_tokens), 0)
            steps = [self.decode(context, draw(1), work.prompt_tokens + step) for step in range(work.steps)]
        return sum(steps) if steps else prefill

    def tune(self, work: Workload) -> Settings:
        """Changes one setting at a time, and keeps what is faster."""
        changes: list[dict[str, Any]] = [{"weights": "bf16"}, {"flash_attention": False}]
        if work.streams > 1:
            changes.append({"unified_kv": True})
        seconds = functools.cache(functools.partial(self.time, work))
        best = Settings()
        for change in changes:
            best = min(best, dataclasses.replace(best, **change), key=seconds)
        return best

    def score(self, settings: Settings, prompt: list[int], tokens: list[int]) -> list[float]:
        logprobs = []
        with self.context(settings, 1, len(prompt) + len(tokens)) as context:
            self.decode(context, [prompt], 0)
            for i, token in enumerate(tokens):
                logits = numpy.ctypeslib.as_array(self.api.llama_get_logits_ith(context, -1), (self.vocabulary,))
                logprobs.append(float(logits[token] - numpy.logaddexp.reduce(logits.astype(numpy.float64))))
                self.decode(context, [[token]], len(prompt) + i)
        return logprobs

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if "score" in request:
            return {"logprobs": [self.score(s, request["prompt"], request["score"]) for s in set(self.best.values())]}
        work = Workload(**request)
        if work not in self.best:
            self.best[work] = self.tune(work)
        return {"seconds": self.time(work, self.best[work]), "settings": str(self.best[work])}


def main() -> None:
    # The peer gets huge pages for its weights, as Baton does. glibc reads this setting only when a process starts.
    if "GLIBC_TUNABLES" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("turns", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()

    # Whatever the libraries print must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    with arguments.turns.open() as requests:
        peer = Peer(arguments.model, arguments.turns.parent)
        print(f"llama-cpp-python {peer.api.__version__}", file=replies, flush=True)
        for request in requests:
            print(json.dumps(peer.answer(json.loads(request))), file=replies, flush=True)


if __name__ == "__main__":
    main()
