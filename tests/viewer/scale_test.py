"""How long a person waits for the viewer on a run of 100,000 rollouts. `-m slow -s` prints the figures."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.jobs import counting
from tests.viewer.serving import serve


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def visit_every_page(browser, baton):
    rollouts = baton.status()["rollouts"]
    assert rollouts > 100_000

    def timed(name, route, selector, text=""):
        browser.visit("about:blank")
        start, cpu_start = time.monotonic(), cpu_seconds(viewer.pid)
        browser.visit(f"{viewer.url}#/{route}")
        browser.wait_for(selector, text)
        cpu = cpu_seconds(viewer.pid) - cpu_start
        print(f"{name:45} {time.monotonic() - start:6.2f} s, with {cpu:5.2f} s of the server's CPU time")

    start = time.monotonic()
    with serve(baton) as viewer:
        print(f"\n{'Start':45} {time.monotonic() - start:6.2f} s")
        timed("Curves", "curves", ".chart:has(path.line) h3", "Staleness")
        timed("Timeline", "timeline", "text.lane", "Training")
        timed("Newest rollouts", "rollouts", ".status", f"50 of {rollouts:,}")
        timed("A step's rollouts", "rollouts?step=3000", ".status", "16 rollouts found")
        timed("A rollout", "rollouts/50000", ".turn-0 .added")
        timed("Its tokens", "rollouts/50000?view=tokens", ".token")
        timed("A search for a common word", "rollouts?q=lines", ".status", "50 rollouts found")
        timed("A search that reads every rollout", "rollouts?q=nowhere", ".empty", "No rollout matches")
        timed("The first sort, which builds the index", "rollouts?sort=longest", ".status", "50 of")
        timed("A later sort", "rollouts?sort=best", ".status", "50 of")
        timed("A filter that nothing passes", "rollouts?end=task_error", ".empty", "No rollout matches")
        timed("The audit", "audit", ".empty", f"None of {rollouts:,}")
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{viewer.pid}/status").read_text())[1]
        print(f"{'Peak memory':45} {int(peak) / 1024:6.0f} MiB")
    start = time.monotonic()
    baton("diagnose", baton.run)
    print(f"{'baton diagnose':45} {time.monotonic() - start:6.2f} s")


@pytest.mark.slow
def test_a_run_of_100000_rollouts(browser, baton, counting_model, build):
    # Each command prints about 1 KB to a file, so that a search has that to read.
    job = counting.training_job(baton, counting_model, "train.steps=2", "train.group_size=8")
    tasks = [
        task | {"setup": task["setup"].replace("echo call", "seq 300 > /workspace/out; echo call")}
        for task in counting.tasks(12)
    ]
    baton.write_lines("tasks.jsonl", tasks)
    baton(*job)
    subprocess.run([build("//tools/bench/resume:grow_run"), baton.run, "100000"], check=True)
    visit_every_page(browser, baton)
