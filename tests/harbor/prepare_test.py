"""`baton prepare`."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

from tests.harbor.task_folders import APP, rewards_if
from tests.sandbox.image_files import Blobs
from tests.sandbox.registries import Registries


def stages(report):
    return {entry["task"]: entry["stage"] for entry in report["broken"]}


def test_broken_tasks_are_listed_and_then_left_out(harbor):
    baton = harbor.baton
    harbor.task("sound")
    harbor.task("no solution", solve=None)
    harbor.task("steps", '[[steps]]\nname = "one"\n')
    harbor.task("fails", dockerfile=APP + "RUN echo no such package; false\n")
    harbor.task("hangs", "[environment]\nbuild_timeout_sec = 1\n", APP + "RUN sleep 600\n")
    harbor.task("free", test=rewards_if("true"))
    harbor.task("silent", test="echo pytest: not found")
    harbor.task("unsolved", solve="echo cannot do it")
    job = harbor.job(keys='exclude = "job.broken.jsonl"')
    report = baton.json("prepare", job, "--again")
    expected = {"steps": "load", "fails": "build", "hangs": "build", "free": "noop", "silent": "noop"}
    assert stages(report) == expected | {"unsolved": "oracle"}
    assert list(map(json.loads, (baton.folder / "job.broken.jsonl").read_text().splitlines())) == report["broken"]
    reasons = {entry["task"]: entry["reason"] for entry in report["broken"]}
    hints = {"fails": "no such package", "hangs": "build_timeout_sec", "silent": "not found", "unsolved": "cannot do"}
    assert all(hint in reasons[task] for task, hint in hints.items()), reasons
    rewards = {one["task"]: (one["noop_reward"], one["oracle_reward"]) for one in report["results"]}
    assert (rewards["sound"], rewards["no solution"], rewards["unsolved"]) == ((0, 1), (0, None), (0, 0))
    assert harbor.rewards("noop", 'exclude = "job.broken.jsonl"') == {"sound": 0, "no solution": 0}

    # A task that was mended leaves the list, and one that was changed is checked again.
    harbor.task("unsolved")
    harbor.task("hangs")
    harbor.task("no solution", solve="true")
    report = baton.json("prepare", job)
    assert stages(report).keys() == expected.keys() - {"hangs"} | {"no solution"}
    assert [one["task"] for one in report["results"] if one["checked_before"]] == ["sound"]
    baton.assert_nothing_is_left()


def test_no_file_of_the_users_is_replaced_and_a_job_with_no_sound_task_fails(harbor):
    harbor.task("free", test=rewards_if("true"))
    (harbor.baton.folder / "mine").write_text("free\n")
    assert "choose another --out" in harbor.baton("prepare", harbor.job(), "--out", "mine", status=2).stderr
    assert (harbor.baton.folder / "mine").read_text() == "free\n"
    assert "free: doing nothing earns 1" in harbor.baton("prepare", "job.toml", status=1).stdout


def test_builds_run_side_by_side_and_a_kill_loses_only_those_under_way(harbor):
    baton = harbor.baton
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(120)
        port = listener.getsockname()[1]
        wait = f"RUN bash -c 'read -r </dev/tcp/127.0.0.1/{port}'"
        for i in range(6):
            harbor.task(f"task-{i}", dockerfile=f"{APP}{wait} && echo {i} {baton.folder} > number\n")
        job = harbor.job(keys=f'allow = ["127.0.0.1:{port}"]')

        def release(connection):
            with connection:
                connection.sendall(b"go\n")

        preparing = baton.start("prepare", job, "--jobs", 2)
        for connection in [listener.accept()[0], listener.accept()[0]]:
            release(connection)
        with listener.accept()[0], listener.accept()[0]:  # The next two have begun, so the first two have ended.
            baton.tree.observe()
            preparing.send_signal(signal.SIGKILL)
            preparing.wait()
        with ThreadPoolExecutor() as pool:
            report = pool.submit(baton.json, "prepare", job)
            for _ in range(4):
                release(listener.accept()[0])
    assert report.result()["images"] == {"built": 4, "fetched": 0, "tasks_ready_before": 2, "tasks_left": 0}
    assert report.result()["broken"] == []
    baton.assert_nothing_is_left()


def test_the_estimate_comes_from_a_sample(harbor):
    first = harbor.task("first")
    harbor.baton("prepare", harbor.job(), "--no-check")
    shutil.rmtree(first)  # Its base stays in the store, and must not count as added.
    for i in range(12):
        harbor.task(f"task-{i}", dockerfile=APP + "COPY data .\n", files={"environment/data": f"{i:<100000}"})
    sampled = harbor.baton.json("prepare", "job.toml", "--estimate")
    assert (sampled["images"]["built"], sampled["images"]["tasks_left"]) == (8, 4)
    assert (sampled["disk"]["added_bytes"], sampled["disk"]["estimated_bytes"]) == (800_000, 1_200_000)
    assert harbor.baton.json("prepare", "job.toml", "--no-check")["disk"]["added_bytes"] == 400_000


def test_images_are_fetched_once_and_the_job_then_runs_offline(harbor):
    baton = harbor.baton
    (baton.folder / "registry").mkdir()
    with contextlib.ExitStack() as stack:
        registries = Registries(baton.folder / "registry", stack)
        for name in ("tool", "data"):
            blobs = Blobs()
            registries.push(f"{name}:1", blobs, blobs.image({f"opt/{name}": name}))
        tool, data, absent = (f"{registries.open}/{name}:1" for name in ("tool", "data", "absent"))
        for name in "ab":
            harbor.task(name, dockerfile=f"{APP}COPY --from={tool} /opt/tool {name}\n", solve=f"cp {name} done")
        harbor.task("absent", f'[environment]\ndocker_image = "{absent}"\n')
        row = {"prompt": "Say it.", "verify": "grep -q data $ANSWER_FILE", "solution": "cat /opt/data"}
        baton.write_lines("rows.jsonl", [{"id": "row", "layers": [data], **row}, {"id": 7, "image": absent, **row}])
        keys = 'exclude = "job.broken.jsonl"\n[[tasks]]\npath = "rows.jsonl"\nexclude = "job.broken.jsonl"'
        report = baton.json("prepare", harbor.job(keys=keys))
    assert report["images"]["fetched"] == 1
    assert stages(report) == {"absent": "build", "7": "build"}
    assert all("HTTP 404" in entry["reason"] for entry in report["broken"])
    assert harbor.rewards("oracle", keys) == {"a": 1, "b": 1, "row": 1}


def test_a_full_disk_is_no_tasks_fault(harbor):
    harbor.task("sound")
    (harbor.baton.folder / "small").mkdir()
    in_small_store = 'mount -t tmpfs -o size=1m small small && BATON_IMAGE_STORE=$PWD/small exec "$@"'
    argv = ["unshare", "-rm", "sh", "-c", in_small_store, "-", harbor.baton.program, "prepare", harbor.job()]
    result = subprocess.run(argv, capture_output=True, text=True, **harbor.baton.options)
    assert result.returncode == 1 and "has less than 256.0 MiB free" in result.stderr
    assert not (harbor.baton.folder / "job.broken.jsonl").exists()
