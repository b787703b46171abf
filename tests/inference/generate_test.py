"""`baton model generate` and `baton-worker`, as a user runs them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from tokenizers import Tokenizer

TINY = Path(__file__).resolve().parents[2] / "model/testdata/tiny-v41"


@pytest.fixture
def run(programs):
    def run_generate(*options, model=TINY):
        command = [programs / "baton-model", "model", "generate", model, *options]
        return subprocess.run(command, capture_output=True, text=True)

    return run_generate


@pytest.fixture
def generate(run):
    def generate_json(*options, model=TINY):
        result = run(*options, "--json", model=model)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return generate_json


def joined(ids):
    return ",".join(map(str, ids))


@pytest.mark.parametrize(("mode", "options"), [("kv", []), ("exact", ["--kv", "exact"])])
def test_greedy_tokens_are_golden(generate, mode, options):
    golden = json.loads((TINY / "expected.json").read_text())
    prompt = ["--ids", joined(golden["input_ids"])]
    output = generate(*prompt, "--max-tokens", "24", "--temperature", "0", "--ignore-eos", *options)
    assert output["ids"] == golden[mode]["greedy_ids"]
    assert output["logprobs"] == pytest.approx(golden[mode]["greedy_logprob"], abs=2e-4)
    assert output["finish"] == "length"


def test_a_prompt_is_its_token_ids_and_the_seed_picks_the_sample(generate):
    tokenizer = Tokenizer.from_file(str(TINY / "tokenizer.json"))
    prompt = "héllo, wörld"
    ids = joined(tokenizer.encode(prompt, add_special_tokens=False).ids)
    options = ["--max-tokens", "12", "--top-p", "0.9", "--ignore-eos"]
    output = generate("--prompt", prompt, "--seed", "1", *options)
    assert output["text"] == tokenizer.decode(output["ids"], skip_special_tokens=False)
    assert generate("--ids", ids, "--seed", "1", *options)["ids"] == output["ids"]
    assert generate("--ids", ids, "--seed", "2", *options)["ids"] != output["ids"]


def test_an_end_token_stops_it_unless_ignored(generate, run, tmp_path):
    options = ["--ids", "5,6,7", "--max-tokens", "6", "--temperature", "0"]
    ids = generate(*options, "--ignore-eos")["ids"]
    model = shutil.copytree(TINY, tmp_path / "model")
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": ids[2]}))
    stopped = generate(*options, model=model)
    assert (stopped["ids"], stopped["finish"]) == (ids[: ids.index(ids[2]) + 1], "stop")
    assert run(*options, "--ignore-eos", model=model).stdout == joined(ids) + "\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "either --ids or --prompt"),
        (["--ids", "1", "--prompt", "a"], "either --ids or --prompt"),
        (["--ids", "1,300"], "300"),
        (["--prompt", ""], "no tokens"),
        (["--prompt", b"a\xff"], "not UTF-8 at byte 2"),
        (["--prompt", "\x01" * 17000], "the context holds 16384"),
        (["--ids", "1", "--temperature", "nan"], "temperature"),
        (["--ids", "1", "--top-p", "0"], "top-p"),
        (["--ids", "1", "--max-tokens", "-1"], "--max-tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(run, options, cause):
    result = run(*options, "--json")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("options", [[], ["--coordinator", "x"], ["--coordinator", "unix:absent", "--roles", "critic"]])
def test_the_worker_refuses_bad_usage(programs, tmp_path, options):
    result = subprocess.run([programs / "baton-worker", *options], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "--" in result.stderr


@pytest.mark.slow
def test_the_benchmark_runs_the_same_model_on_both_sides(programs, pytestconfig):
    """It compiles llama.cpp on first use. Nothing here says anything about speed."""
    command = [programs / "baton-bench", "bench", "inference", "--json", "--rounds=1"]
    environment = os.environ | {"BATON_ROOT": str(pytestconfig.rootpath)}
    result = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    rows = {row["name"]: row for row in json.loads(result.stdout)["rows"]}
    for name in ("prefill", "decode_1", "decode_32"):
        assert (rows[name]["unit"], rows[f"{name}_of_limit"]["unit"]) == ("tokens/s", "%")
        assert rows[name]["ratio"] == pytest.approx(rows[name]["ours"] / rows[name]["peer"])
        assert rows[name]["ratio"] == pytest.approx(rows[f"{name}_of_limit"]["ratio"])
    assert 0 < rows["logprob_gap"]["ours"] <= 0.15
