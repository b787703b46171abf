"""A small job that samples through engines."""

import json

TASK = {"prompt": "Say something.", "verify": "test $(($(cksum < $ANSWER_FILE | cut -d' ' -f1) % 2)) = 0"}


def engine_job(baton, command, model, engine, urls, *settings):
    """Returns the arguments that start it."""
    baton.write_lines("tasks.jsonl", [TASK | {"id": f"task-{number}"} for number in range(4)])
    (baton.folder / "job.toml").write_text(f"""
        model = {{path = {json.dumps(str(model))}}}
        tasks = [{{path = "tasks.jsonl"}}]
        agent = {{declare_tools = false, max_tokens = 8, max_context = 128, temperature = 0.7}}
        train = {{steps = 3, prompts_per_step = 2, group_size = 4, learning_rate = 1e-2}}
        worker = {{engine = "{engine}", urls = {json.dumps(urls)}, threads = 1}}
        audit = {{action = "off"}}
    """)
    return [command, "job.toml", "--out", baton.run, *baton.overrides(*settings)]


def assert_trained_on_its_own_samples(baton, tolerance=1e-3):
    """Each step moves log-probabilities by far more than `tolerance`, so one token from other weights would show."""
    assert baton.json("verify", baton.run)["violations"] == []
    metrics = baton.metrics()
    assert len(metrics) == baton.status()["step"] > 1 and any(line["grad_norm"] > 0 for line in metrics[:-1])
    assert all(line["logprob_gap_max"] < tolerance and line["infra_failures"] == 0 for line in metrics), metrics
    baton.assert_nothing_is_left()
    return baton.export()
