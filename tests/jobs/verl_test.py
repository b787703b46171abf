"""Parquet files, rows in verl's layout and reward functions."""

import datetime
import decimal
import json
import random
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.jobs.command import EXAMPLES

QUICKSTART_MODEL = json.dumps(str(EXAMPLES / "quickstart/model"))


def verl_row(truth, **extra):
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Sort oak.txt"}]
    reward_model = {"style": "rule", "ground_truth": truth}
    return {"data_source": "sums", "prompt": prompt, "reward_model": reward_model, "extra_info": {"index": 0, **extra}}


def scoring_job(baton, rows, function, answers, keys=""):
    pq.write_table(pa.Table.from_pylist(rows), baton.folder / "train.parquet")
    (baton.folder / "reward.py").write_text(function)
    baton.write_lines("script.jsonl", [{"task": f"train-{i}", "answer": text} for i, text in enumerate(answers)])
    job = f'agent = {{kind = "script", script = "script.jsonl"}}\n[[tasks]]\npath = "train.parquet"\n{keys}'
    (baton.folder / "job.toml").write_text(job + '\nreward = "reward.py"')
    return ["eval", "job.toml", "--out", baton.run]


def test_the_example_scores_a_parquet_file_and_keeps_its_function(baton):
    answers = ["So #### 1,200", "#### 5 no, #### 7", "It is 3", "#### 4"]
    rows = [verl_row(truth) for truth in ["1200", "7", "3", "5"]]
    result = baton.json(*scoring_job(baton, rows, (EXAMPLES / "verl/reward.py").read_text(), answers))
    assert {row["task"]: row["reward"] for row in result["results"]} == {f"train-{i}": i < 2 for i in range(4)}
    assert json.loads(baton.export()[3]["verifier"]["output"]) == {"score": 0, "has_answer": 1}
    (baton.folder / "reward.py").unlink()
    assert not any(row["flagged"] for row in baton.json("audit", baton.run)["results"])


FUNCTION = """
import os, sys
from helpers.scale import FACTOR

async def score(solution_str, ground_truth, extra_info, data_source):
    assert data_source == "sums" and ground_truth == [1, 2] and "REWARD_FILE" not in os.environ
    if extra_info["broken"]:
        import absent_package
    return eval(solution_str or "0")
"""


def test_whatever_a_function_does_is_a_reward_or_a_named_error(baton):
    (baton.folder / "helpers").mkdir()
    (baton.folder / "helpers/scale.py").write_text("FACTOR = 0.25  # é\r\n", encoding="utf-16")
    rewards = {
        "FACTOR": 0.25,
        "True": 1,
        "(-2, 'why')": -2,
        "{'score': 3, 'pred': object()}": 3,
        "len('é\\0')": 2,
        "1 / 0": 0,
        "None": 0,
        "'1'": 0,
        "{'acc': 1}": 0,
        "float('nan')": 0,
        "sys.exit(0)": 0,
        "os._exit(0)": 0,
    }
    rows = [verl_row([1, 2], broken=False) for _ in rewards] + [verl_row([1, 2], broken=True)]
    keys = 'reward_name = "score"\nreward_files = ["helpers"]'
    baton(*scoring_job(baton, rows, FUNCTION, [*rewards, "1"], keys))
    rollouts = {rollout["task"]: rollout for rollout in baton.export()}
    assert [rollouts[f"train-{i}"]["reward"] for i in range(len(rewards))] == list(rewards.values())
    broken = rollouts[f"train-{len(rewards)}"]
    assert (broken["reward"], broken["end_reason"]) == (None, "task_error")
    assert "reward function gave no score" in broken["note"] and "No module named 'absent_package'" in broken["note"]


def test_a_misspelt_ground_truth_and_a_bad_default_are_refused_by_name(baton):
    misspelt = verl_row("1") | {"reward_model": {"groundtruth": "1"}}
    job = scoring_job(baton, [misspelt], "def compute_score():\n    return 1", ["x"])
    assert 'row 1: "reward_model" has no "ground_truth"' in baton(*job, status=2).stderr
    job = scoring_job(baton, [verl_row(None)], "def compute_score():\n    return 1", ["x"])
    (baton.folder / "defaults.json").write_text('{"protected": 3}')
    refused = baton(*job, "--set", "tasks.defaults=defaults.json", status=2)
    assert 'tasks.defaults names: "protected" must be a list' in refused.stderr
    assert baton.json(*job)["mean_reward"] == 1


def test_files_of_one_name_are_told_apart(baton):
    job = scoring_job(baton, [verl_row("1")], "def compute_score():\n    return 1", ["x"])
    for folder in ("gsm8k", "math"):
        (baton.folder / folder).mkdir()
        (baton.folder / folder / "train.parquet").symlink_to("../train.parquet")
    tables = ", ".join(f"{{path='{folder}/train.parquet', reward='reward.py'}}" for folder in ("gsm8k", "math"))
    baton(*job, "--set", f"tasks=[{tables}]")
    assert sorted(rollout["data_set"] for rollout in baton.export()) == ["gsm8k/train", "math/train"]


def test_breaking_a_function_is_no_better_than_a_wrong_answer(baton):
    function = "def compute_score(solution_str):\n    return 1 if solution_str and eval(solution_str) == 2 else -1"
    result = baton.json(*scoring_job(baton, [verl_row("2")] * 3, function, ["1 + 1", "3", "1 / 0"]))
    assert [row["reward"] for row in result["results"]] == [1, -1, -1]


def test_a_model_trains_on_its_whole_replies(baton):
    questions = [[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}], []]
    rows = [{"q": [*before, {"role": "user", "content": "Sort"}], "a": 3, "solution": "$x$"} for before in questions]
    baton.write_lines("rows.jsonl", rows)
    (baton.folder / "reward.py").write_text(
        "def compute_score(solution_str, ground_truth, **rest):\n    return len(solution_str) + ground_truth"
    )
    (baton.folder / "job.toml").write_text(f"""
        model = {{path = {QUICKSTART_MODEL}, init = "random"}}
        tasks = [{{path = "rows.jsonl", reward = "reward.py", prompt_key = "q", label_key = "a"}}]
        agent = {{kind = "reply", max_tokens = 12, max_context = 64}}
        train = {{steps = 2, prompts_per_step = 2, group_size = 4}}
        worker = {{threads = 1}}
    """)
    assert baton.json("run", "job.toml", "--out", baton.run)["step"] == 2
    rollouts = baton.export()
    assert len(rollouts) == 16
    assert all(rollout["reward"] == len(rollout["turns"][0]["text"]) + 3 for rollout in rollouts)
    prompt_lengths = {rollout["task"]: rollout["logprobs"].count(None) for rollout in rollouts}
    assert prompt_lengths["rows-0"] > prompt_lengths["rows-1"]
    assert baton.json("verify", baton.run)["ok"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": [{"role": "assistant", "content": "Hi"}]}, 'train.parquet: row 2: "prompt" must end with a user'),
        ({"prompt": [{"role": "human", "content": "Hi"}]}, 'row 2: message 1 of "prompt": "role" must be'),
        ({"reward_model": None}, 'row 2: "reward_model" is missing'),
    ],
)
def test_a_bad_row_is_named(baton, change, message):
    job = scoring_job(baton, [verl_row("1"), verl_row("2") | change], "compute_score = len", ["x"])
    assert message in baton(*job, status=2).stderr
    assert not baton.run.exists()


def test_a_bad_function_or_file_is_named(baton):
    job = scoring_job(baton, [verl_row("1")], "def score(): pass", ["x"])
    assert 'reward.py has no function "compute_score"' in baton(*job, status=2).stderr
    assert "set tasks.reward to a Python file" in baton(*job, "--set", 'tasks.reward=""', status=2).stderr
    job += ["--set", "tasks.reward_name=score"]
    assert "must be a path within" in baton(*job, "--set", 'tasks.reward_files=["../x"]', status=2).stderr
    file = baton.folder / "train.parquet"
    file.write_bytes(file.read_bytes()[:-9])
    assert "train.parquet cannot be read as Parquet: " in baton(*job, status=2).stderr
    pq.write_table(pa.Table.from_pylist([verl_row("1")]).slice(0, 0), file)
    assert "train.parquet has no rows" in baton(*job, status=2).stderr


def decoded(programs, path, limit=0):
    output = subprocess.run([programs / "baton-parquet", path, str(limit)], capture_output=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_random_nested_rows_read_as_pyarrow_wrote_them(programs, tmp_path, codec):
    dice = random.Random(codec)

    def maybe(value):
        return None if dice.random() < 0.2 else value

    def text():
        return maybe("".join(dice.choices('a"\\\n\0é中😀', k=dice.randrange(6))))

    def item():
        return maybe(
            {"text": text(), "numbers": maybe([maybe(dice.getrandbits(63)) for _ in range(dice.randrange(3))])}
        )

    rows = [{"items": maybe([item(), item()]), "x": maybe(dice.random()), "text": text()} for _ in range(700)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows", compression=codec, row_group_size=300)
    assert decoded(programs, tmp_path / "rows") == rows
    assert decoded(programs, tmp_path / "rows", limit=257) == rows[:257]


def test_every_kind_of_column_has_a_json_form(programs, tmp_path):
    columns = {
        "flag": (pa.array([True]), True),
        "tiny": (pa.array([-7], pa.int8()), -7),
        "huge": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        "nan": (pa.array([float("nan")]), None),
        "large": (pa.array(['a"b'], pa.large_string()), 'a"b'),
        "view": (pa.array(["text"], pa.string_view()), "text"),
        "category": (pa.array(["math"]).dictionary_encode(), "math"),
        "bytes": (pa.array([b"\xff\0"], pa.large_binary()), "data:application/octet-stream;base64,/wA="),
        "pair": (pa.array([[1, 2]], pa.list_(pa.int32(), 2)), [1, 2]),
        "long": (pa.array([["x"]], pa.large_list(pa.string())), ["x"]),
        "map": (pa.array([[(1, "a")]], pa.map_(pa.int32(), pa.string())), {"1": "a"}),
        "day": (pa.array([datetime.date(2020, 1, 2)]), "2020-01-02"),
        "price": (pa.array([decimal.Decimal("1.50")]), "1.50"),
        "nothing": (pa.array([None]), None),
    }
    pq.write_table(pa.table({name: array for name, (array, _) in columns.items()}), tmp_path / "rows")
    assert decoded(programs, tmp_path / "rows") == [{name: value for name, (_, value) in columns.items()}]
