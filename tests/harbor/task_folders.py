"""Writing Harbor task folders, and jobs for them."""

import json

APP = "FROM baton/base\nWORKDIR /app\n"


def rewards_if(condition):
    return f"#!/bin/bash\nif {condition}; then reward=1; else reward=0; fi\necho $reward > /logs/verifier/reward.txt\n"


def write_files(folder, files):
    """A text that starts with "#!" is executable, except for the scripts that Harbor makes so itself."""
    for name, content in files.items():
        path = folder / name
        if content is None:
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if isinstance(content, str) and content.startswith("#!") and path.name not in ("test.sh", "solve.sh"):
            path.chmod(0o755)


class Harbor:
    def __init__(self, baton):
        self.baton = baton
        self.folder = baton.folder / "tasks"

    def task(self, name, config="", dockerfile=APP, test=None, solve="touch done", files=None):
        """By default, the agent is to make /app/done. None leaves a file out."""
        standard = {
            "task.toml": config,
            "instruction.md": "Do it.\n",
            "environment/Dockerfile": dockerfile,
            "tests/test.sh": test or rewards_if("test -e done"),
            "solution/solve.sh": solve and f"#!/bin/bash\n{solve}\n",
        }
        write_files(self.folder / name, standard | (files or {}))
        return self.folder / name

    def job(self, kind="oracle", keys="", tables=""):
        (self.baton.folder / "job.toml").write_text(
            f'[[tasks]]\npath = "tasks"\n{keys}\n[agent]\nkind = "{kind}"\n{tables}\n'
        )
        return "job.toml"

    def evaluate(self, agent="oracle", keys="", tables=""):
        """`agent` is a kind, or {task: commands}. Returns each task's rollout, from a run of its own."""
        if isinstance(agent, dict):
            self.baton.write_lines("script.jsonl", [{"task": id, "commands": each} for id, each in agent.items()])
            agent, tables = "script", f'script = "script.jsonl"\n{tables}'
        self.baton.run = self.baton.folder / f"run-{len(list(self.baton.folder.glob('run-*')))}"
        self.baton("eval", self.job(agent, keys, tables), "--out", self.baton.run)
        return {rollout["task"]: rollout for rollout in self.baton.export()}

    def rewards(self, *arguments, **options):
        rollouts = self.evaluate(*arguments, **options)
        print(json.dumps({id: [one["turns"], one.get("verifier")] for id, one in rollouts.items()}, indent=1))
        return {id: rollout["reward"] for id, rollout in rollouts.items()}
