"""The disk tier and speculation, in real jobs."""

import json
from pathlib import Path

GOLDEN = Path(__file__).resolve().parents[2] / "model/testdata/tiny-v41"


def test_blocks_outlive_a_worker_and_change_no_token(baton):
    prompt = " ".join(map(str, range(300)))
    baton.write_lines("tasks.jsonl", [{"id": "long", "prompt": prompt, "verify": "true"}])
    (baton.folder / "job.toml").write_text(f"""
        model = {{path = {json.dumps(str(GOLDEN))}}}
        tasks = [{{path = "tasks.jsonl"}}]
        agent = {{declare_tools = false, max_turns = 1, max_tokens = 20, max_context = 4096}}
    """)

    def sample(name, *settings):
        baton.run = baton.folder / name
        baton("eval", "job.toml", "--out", baton.run, *baton.overrides(*settings))
        (rollout,) = baton.export()
        return rollout["tokens"], rollout["logprobs"]

    expected = sample("plain", "worker.disk_cache_mb=0")
    folder = baton.folder / "blocks"
    shared = f"worker.disk_cache_folder={folder}"
    assert sample("writing", shared, "worker.draft_tokens=3") == expected
    damaged, *intact = blocks = sorted(folder.iterdir())
    assert len(blocks) == (len(expected[0]) - 1) // 256 > 2

    size, times = damaged.stat().st_size, [block.stat().st_mtime_ns for block in intact]
    damaged.write_bytes(bytes(size))
    assert sample("reading", shared) == expected
    assert any(damaged.read_bytes()), "the damaged block was not found and written again"
    assert [block.stat().st_mtime_ns for block in intact] == times


def test_resuming_from_blocks_with_drafts_changes_no_weight(baton):
    prompt = " ".join(map(str, range(160)))
    baton.write_lines("tasks.jsonl", [{"id": "long", "prompt": prompt, "verify": "wc -c <$ANSWER_FILE >$REWARD_FILE"}])
    (baton.folder / "job.toml").write_text(f"""
        deterministic = true
        model = {{path = {json.dumps(str(GOLDEN))}}}
        tasks = [{{path = "tasks.jsonl"}}]
        agent = {{kind = "reply", max_tokens = 24, max_context = 1024}}
        train = {{steps = 2, prompts_per_step = 1, group_size = 4, learning_rate = 1e-3}}
        worker = {{threads = 1}}
    """)
    baton("run", "job.toml", "--out", "plain", "--set", "worker.disk_cache_mb=0")
    blocks = baton.folder / "blocks"
    settings = baton.overrides(f"worker.disk_cache_folder={blocks}", "worker.draft_tokens=3")
    running = baton.start("run", "job.toml", "--out", baton.run, *settings)
    trigger = baton.fault_points / "worker-tokens-sent"
    for _ in range(3):
        trigger.touch()
        baton.wait_until(lambda: not trigger.exists())
        assert any(blocks.iterdir()), "the next worker has nothing to resume from"
    assert running.wait() == 0
    assert any(line["grad_norm"] > 0 for line in baton.metrics())
    weights = [(run / "model/model.safetensors").read_bytes() for run in (baton.run, baton.folder / "plain")]
    assert len(set(weights)) == 1
