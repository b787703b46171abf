"""Kills a job's processes at random, resumes it whenever it has to be, and checks the record after each kill."""

import collections
import contextlib
import json
import math
import time

from tests.jobs import counting

SCRIPTED_RECORDS = ["dispatched", "setup", "reply", "result", "stopped", "verdict", "settled", "progress", "evaluation"]
TRAINING_RECORDS = ["context", "sampled", "update", "weights"]
NODE_POINTS = [
    *("node-create-spawned", "node-create-done", "node-exec-before-send", "node-exec-sent"),
    *("node-exec-finished", "node-exec-recorded", "node-destroy"),
    *("node-create-stored", "node-exec-frozen", "node-destroy-killed"),
]
WORKER_POINTS = [
    *("trainer-step-computed", "trainer-step-committed", "trainer-weights-written", "trainer-weights-published"),
    *("trainer-checkpoint-partial", "trainer-checkpoint-written", "trainer-checkpoint-reported"),
    *("worker-weights-loaded", "worker-tokens-sent"),
]


def commit_points(records):
    return [f"{when}-commit-{record}" for record in records for when in ("before", "after")]


SCRIPTED_POINTS = [*commit_points(SCRIPTED_RECORDS), *NODE_POINTS]
TRAINING_POINTS = [*commit_points(TRAINING_RECORDS), *WORKER_POINTS]
# "all" is the job's processes at once. "machine" takes the sandboxes too, and "guest" one sandbox alone.
SCRIPTED_VICTIMS = ["launcher", "coordinator", "sandbox", "all", "machine", "guest"]
TRAINING_VICTIMS = [*SCRIPTED_VICTIMS, "worker", "trainer"]
LIMITS = ["launcher.max_restarts=1000"]


class Chaos:
    def __init__(self, baton, dice):
        self.baton = baton
        self.dice = dice
        self.kills = collections.Counter()
        self.launcher = None

    def commits(self):
        """Changes with each commit."""
        with contextlib.suppress(FileNotFoundError):
            return (self.baton.run / "ledger/COMMITTED").read_text()

    def wait(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not (met := condition()) and self.launcher.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return met

    def wait_for_a_random_instant(self, most_commits):
        """Counted in commits, so that a slow machine makes as much progress between kills as a fast one."""
        for _ in range(self.dice.randint(0, most_commits)):
            last = self.commits()
            assert self.wait(lambda last=last: self.commits() != last) or self.launcher.poll() is not None, "it hangs"
        time.sleep(self.dice.expovariate(50))

    def kill_at(self, point):
        trigger = self.baton.fault_points / point
        trigger.touch()
        self.wait(lambda: not trigger.exists())
        try:
            trigger.unlink()
        except FileNotFoundError:
            return True
        return False

    def kill(self, victim):
        if victim == "machine":
            self.baton.tree.kill_all()
            return True
        if victim == "guest":
            pids = self.baton.tree.named("baton-guest")
        else:
            listed = [{"role": "launcher", "pid": self.launcher.pid}]
            with contextlib.suppress(FileNotFoundError):
                listed += json.loads((self.baton.run / "processes.json").read_text())[1:]
            alive = self.baton.tree.alive()
            pids = [one["pid"] for one in listed if victim in (one["role"], "all") and one["pid"] in alive]
        if pids:
            self.baton.kill(*(pids if victim == "all" else [self.dice.choice(pids)]))
        return bool(pids)

    def run(self, job, faults, most_commits=12, most_kills=math.inf):
        """Runs `job` to its end, taking faults from the end of the list while it lasts. Returns the rollouts."""
        baton = self.baton
        self.launcher = baton.start(*job, *baton.overrides(*LIMITS))
        baton.wait_until(self.commits)
        seen = []
        while faults and self.kills.total() < most_kills and self.launcher.poll() != 0:
            if self.launcher.poll() is not None:
                assert self.launcher.returncode == -9, baton.status()
                self.launcher = baton.start("resume", baton.run)
            self.wait_for_a_random_instant(most_commits)
            fault = faults.pop()
            if self.dice.random() < 0.5:
                seen = self.look(seen)
            if self.kill(fault) if fault in TRAINING_VICTIMS else self.kill_at(fault):
                self.kills[fault] += 1
            seen = self.look(seen)
        if self.launcher.wait(timeout=300) != 0:
            assert self.launcher.returncode == -9, baton.status()
            baton("resume", baton.run)
        return counting.assert_finished_soundly(baton, seen)

    def look(self, seen):
        now = self.baton.export()
        counting.assert_nothing_was_lost(seen, now)
        return now
