"""Real jobs that sample through stand-ins for vLLM and SGLang."""

import json
import os
import shlex
import signal
import sys
import threading

import pytest

from tests.engines.jobs import assert_trained_on_its_own_samples, engine_job
from tests.engines.stand_ins import Sglang, Vllm
from tests.jobs.command import EXAMPLES
from tests.jobs.counting import assert_nothing_was_lost

both_engines = pytest.mark.parametrize("kind", [Vllm, Sglang])


def job(baton, command, engines, *settings):
    urls = [engine.url for engine in engines]
    return engine_job(baton, command, engines[0].first_folder, engines[0].name, urls, *settings)


def sampled(rollout):
    return [token for token, version in zip(rollout["tokens"], rollout["weight_versions"], strict=True) if version]


@both_engines
def test_training_goes_on_through_aborts_restarts_and_failed_updates(baton, tiny_llama, kind):
    with kind(tiny_llama, key="sesame") as engine:
        engine.faults["update"] += [None, "failure_as_200", "error", "wrong_label", "restart", "stale_cache"]
        engine.faults["generate"] += ["abort", "hang_up", "abort_at_once"]

        restart_under = {"weights-000001", "weights-000002"}

        def restart_in_later_steps(generation):
            if generation.weights[:14] in restart_under:
                restart_under.discard(generation.weights[:14])
                engine.restart()

        engine.on_token = restart_in_later_steps
        baton.environment["ENGINE_KEY"] = "sesame"
        errors = baton(*job(baton, "run", [engine], "worker.key_variable=ENGINE_KEY")).stderr
    rollouts = assert_trained_on_its_own_samples(baton)
    assert not engine.faults["update"] and errors.count("did not load weight version 2") == 5
    assert "the transfer was cut short" in errors and "it has restarted" in errors

    # An aborted generation goes on from its recorded tokens.
    prompt = min(len(generation.prompt) for generation in engine.generations)
    for cut in engine.generations[:2]:
        if len(cut.tokens) == 2:
            assert any(later.prompt == cut.prompt + cut.tokens for later in engine.generations)
            assert any(rollout["tokens"][: prompt + 2] == cut.prompt + cut.tokens for rollout in rollouts)
    assert all(len(sampled(rollout)) <= 8 for rollout in rollouts)

    # No two sets of weights share a cache.
    salts = {}
    for generation in engine.generations:
        if generation.weights != tiny_llama.name:
            assert salts.setdefault(generation.salt, generation.weights) == generation.weights
    assert len(salts) >= 3 and None not in salts


@both_engines
def test_lora_adapters_replace_each_other_and_survive_a_restart(baton, tiny_llama, kind):
    with kind(tiny_llama) as first, kind(tiny_llama) as second:
        second.incremental = True

        def restart_once(generation):
            if generation.weights.startswith("weights-000001"):
                first.on_token = lambda generation: None
                first.restart()

        first.on_token = restart_once
        baton(*job(baton, "run", [first, second], "train.lora.rank=4"))
    assert_trained_on_its_own_samples(baton)
    assert len(first.adapters) <= 1 >= len(second.adapters) and first.generations and second.generations


@both_engines
def test_no_token_is_taken_from_an_engine_that_restarted_between_requests(baton, tiny_llama, kind):
    with kind(tiny_llama) as engine:
        engine.faults["generate"] += ["restart_unseen"]
        result = baton(*job(baton, "eval", [engine], "tasks.limit=1", "launcher.max_restarts=0"), status=1)
    assert "it has restarted, or another job uses it" in result.stderr
    assert engine.generations[0].tokens and sampled(baton.export()[0]) == []


def test_a_rollout_goes_on_under_new_weights_and_after_its_worker_is_killed(baton, tiny_llama):
    with Vllm(tiny_llama) as engine:
        held, release, killed = threading.Event(), threading.Event(), threading.Event()

        def hold_the_first(generation):
            if generation is engine.generations[0] and len(generation.tokens) == 1:
                held.set()
                release.wait()
            if generation.weights >= "weights-000002":
                killed.wait()

        engine.on_token = hold_the_first
        settings = ["train.max_staleness=2", "train.straggler_share=2", "train.learning_rate=0", "train.steps=5"]
        launcher = baton.start(*job(baton, "run", [engine], *settings))
        baton.wait_for_steps(2)
        seen = baton.export()
        os.kill(baton.processes()["worker"], signal.SIGKILL)
        killed.set()
        assert held.is_set() and launcher.wait() == 0
        release.set()
    assert baton.json("verify", baton.run)["violations"] == []
    assert_nothing_was_lost(seen, rollouts := baton.export())
    first = engine.generations[0]
    continued = [r for r in rollouts if r["tokens"][: len(first.prompt) + 1] == first.prompt + first.tokens[:1]]
    assert any(len(set(rollout["weight_versions"]) - {None}) > 1 for rollout in continued)


def test_weights_that_are_damaged_on_disk_never_reach_the_engine(baton, tiny_llama):
    with Sglang(tiny_llama) as engine:
        damaged = []

        def come_up_once_they_are_damaged(body, query):
            if not damaged:
                (path,) = baton.wait_until(lambda: list(baton.run.glob("checkpoints/weights-*[0-9]/model.safetensors")))
                path.write_bytes(path.read_bytes()[:-4] + b"oops")
                damaged.append(path.parent.name)
            return ""

        engine.get_health = come_up_once_they_are_damaged
        errors = baton(*job(baton, "run", [engine], "train.steps=2")).stderr
    assert_trained_on_its_own_samples(baton)
    assert "published weights were damaged" in errors and damaged and damaged[0] not in engine.updates


@pytest.mark.slow
def test_a_trainer_in_python_publishes_to_an_engine(baton, tiny_llama):
    baton.environment |= {"PYTHONPATH": str(EXAMPLES.parent / "python"), "OMP_NUM_THREADS": "1"}
    command = shlex.join([sys.executable, str(EXAMPLES / "external_trainer/train.py")])
    with Vllm(tiny_llama) as engine:
        baton(*job(baton, "run", [engine], f"trainer.command={json.dumps(command)}"))
    assert len(baton.metrics()) == 3 <= len(engine.updates) and baton.json("verify", baton.run)["ok"]
    assert all(line["logprob_gap_mean"] < 1e-3 for line in baton.metrics())


def test_a_server_joins_a_running_job(baton, tiny_llama):
    with Sglang(tiny_llama) as first, Sglang(tiny_llama) as second:

        def go_down(generation):
            first.down = True
            first.restart()

        first.on_token = go_down
        launcher = baton.start(*job(baton, "eval", [first], "worker.engine_timeout=30"))
        baton.wait_until(lambda: first.down)
        assert "--url" in baton("worker", baton.run, status=2).stderr
        assert baton.start("worker", baton.run, "--url", second.url).wait() == 0 == launcher.wait()
    assert all(rollout["state"] == "finished" for rollout in baton.export()) and second.updates == [tiny_llama.name]
    assert "worker.engine" in baton("resume", baton.run, "--set", "worker={engine='baton',urls=[]}", status=2).stderr


@both_engines
def test_an_evaluation_can_leave_the_weights_alone_and_counts_what_an_engine_gets_wrong(baton, tiny_llama, kind):
    with kind(tiny_llama) as engine:
        engine.dev_mode = False
        engine.faults["generate"] += ["nan"]
        result = baton.json(*job(baton, "eval", [engine], "worker.load_weights=false", "agent.top_p=0.5"))
    assert engine.updates == [] and result["infra_failures"] == 1 and len(result["results"]) == 4
    (failed,) = [rollout for rollout in baton.export() if rollout["state"] == "failed"]
    assert failed["reward"] is None and "finite log-probability" in failed["note"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logprobs_mode": "raw_logprobs"}, "--logprobs-mode processed_logprobs"),
        ({"dev_mode": False}, "VLLM_SERVER_DEV_MODE=1"),
        ({"context": 100}, "sequences of 100 tokens, but agent.max_context is 128"),
        ({"key": "sesame"}, "worker.key_variable"),
        ({"down": True}, "cannot reach vllm at http://127.0.0.1"),
    ],
)
def test_a_server_that_cannot_serve_the_job_is_named_with_the_remedy(baton, tiny_llama, change, message):
    with Vllm(tiny_llama) as engine:
        vars(engine).update(change)
        assert message in baton(*job(baton, "run", [engine]), status=2).stderr


def test_an_engine_that_aborts_everything_is_given_up_on(baton, tiny_llama):
    with Vllm(tiny_llama) as engine:
        engine.paused = True
        settings = ["worker.load_weights=false", "worker.engine_timeout=2", "launcher.max_restarts=0"]
        assert "The engine is paused" in baton(*job(baton, "eval", [engine], *settings), status=1).stderr
    assert all(rollout["state"] == "running" for rollout in baton.export())


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("agent.top_p=0.9", "agent.top_p = 1"),
        ("deterministic=true", "Baton's own engine"),
        ("worker.load_weights=false", "load_weights"),
        ("worker.engine=baton", "worker.urls needs worker.engine"),
        ("worker.urls=[]", "needs worker.urls"),
        ("worker.urls=['localhost:1']", "is no URL"),
        ("worker.urls=['http://127.0.0.1:1', 'http://127.0.0.1:1/v1/']", "twice"),
        ("worker.urls=['http://me:secret@127.0.0.1:1']", "cannot hold a password"),
        ("worker.key_variable=sk-secret", "not the key itself"),
        ("agent.max_image_bytes=1000", "images"),
    ],
)
def test_what_engines_cannot_do_is_refused_before_the_run_is_made(baton, tiny_llama, setting, message):
    errors = baton(*engine_job(baton, "run", tiny_llama, "vllm", ["http://127.0.0.1:1"], setting), status=2).stderr
    assert message in errors and "secret" not in errors and not baton.run.exists()
