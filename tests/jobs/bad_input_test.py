"""Bad input exits 2 with its cause, before any work starts."""

import json
import shutil
from pathlib import Path

import pytest

TINY_MODEL = Path(__file__).resolve().parents[2] / "model/testdata/tiny-v41"
TASK = '{"id": "a", "prompt": "p", "verify": "true"}\n'
JOB = '[[tasks]]\npath = "tasks.jsonl"\n'


def refusal(baton, job, tasks=TASK, command="run"):
    (baton.folder / "job.toml").write_text(job)
    (baton.folder / "tasks.jsonl").write_text(tasks)
    result = baton(command, "job.toml", "--out", baton.run, "--json", status=2)
    assert result.stdout == ""
    assert not baton.run.exists()
    return result.stderr


@pytest.mark.parametrize(
    ("job", "tasks", "causes"),
    [
        (JOB + "[train]\nstep = 1", TASK, ["job.toml: line 4", '"train.steps"']),
        ('[[tasks]]\npath = "absent.jsonl"', TASK, ["absent.jsonl", "No such file"]),
        ('[[tasks]]\ncommand = "exit 3"', TASK, ["`exit 3` exited with status 3"]),
        (JOB, TASK + '{"id": "b", "prompt": "p"}', ["tasks.jsonl", "2", "verify"]),
        (JOB, TASK + '{"id": "b", "pro', ["tasks.jsonl", "2"]),
        (JOB, '{"id": "a", "prompt": "p", "verify": "true", "image": "ubuntu:24.04"}', ["task a", "ubuntu:24.04"]),
        (JOB + "[eval]\nholdout = 1", TASK, ["eval.holdout is 1"]),
        (JOB + '[model]\npath = "./absent"', TASK, ["absent"]),
        (JOB + '[agent]\nkind = "\\u001b[2J"', TASK, ["\\x1b[2J"]),
    ],
)
def test_a_bad_job_or_task_file(baton, job, tasks, causes):
    error = refusal(baton, job, tasks)
    assert all(cause in error for cause in causes), error


def cut_short(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1000])


def configured(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (config if "model_type" in changes else config["text_config"]).update(changes)
        (folder / "config.json").write_text(json.dumps(config))

    return change


@pytest.mark.parametrize(
    ("damage", "settings", "cause"),
    [
        (cut_short, "", "model.safetensors"),
        (configured(q_lora_rank=64), "", "shape"),
        (configured(model_type="mamba"), "", "mamba"),
        (configured(hidden_size=65536, moe_intermediate_size=65536), 'init = "random"', "memory"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "", "tokenizer.json"),
        (lambda folder: None, 'chat_format = "klingon"', "klingon"),
        (lambda folder: None, '[train.lora]\nrank = 2\ntargets = ["nope"]', "nope"),
    ],
)
def test_a_bad_checkpoint(baton, damage, settings, cause):
    damage(shutil.copytree(TINY_MODEL, baton.folder / "model"))
    assert cause in refusal(baton, f'{JOB}[model]\npath = "model"\n{settings}')


def test_a_run_is_never_overwritten(baton):
    arguments = baton.scripted_job({"a": ({"verify": "true"}, [])})
    baton(*arguments)
    before = baton.export()
    assert "already holds a run" in baton(*arguments, status=2).stderr
    assert baton.export() == before
    assert "is not empty" in baton("eval", "job.toml", "--out", ".", status=2).stderr
    assert "Not a directory" in baton("eval", "job.toml", "--out", "job.toml", status=2).stderr


@pytest.mark.parametrize("arguments", [[], ["fly"], ["run"], ["status", "."], ["resume", "absent"], ["export", "."]])
def test_bad_usage(baton, arguments):
    result = baton(*arguments, status=2)
    assert result.stderr and not result.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(baton, encoding):
    arguments = baton.scripted_job({"é": ({"verify": "test -e é\ntest -e é"}, ["touch é"])})
    for name in ["job.toml", "tasks.jsonl", "script.jsonl"]:
        text = (baton.folder / name).read_text().replace("\\u00e9", "é")
        (baton.folder / name).write_bytes(("\n" + text + "\n").replace("\n", "\r\n").encode(encoding))
    assert [(row["task"], row["reward"]) for row in baton.json(*arguments)["results"]] == [("é", 1)]
