"""A trainer whose whole state is the list of the batches that it has been given, so a lost or doubled one shows.

It publishes the job's model unchanged. At a moment named MOMENT-UPDATE, it takes a file of that name out of
$BATON_FAULT_POINTS, if there is one, and runs the Python in it.
"""

import os
import pickle
import shutil
import signal  # noqa: F401
import sys
import time
from pathlib import Path

import baton

if "RANK" in os.environ:
    import torch.distributed

    torch.distributed.init_process_group("gloo", init_method=sys.argv[1], rank=int(os.environ["RANK"]), world_size=2)

RANK = os.environ.get("RANK", "0")
POINTS = Path(os.environ["BATON_FAULT_POINTS"])
tally = []


def wait_for(name):
    """Shows as the file NAME.waiting, and goes on once the test has removed that."""
    (POINTS / f"{name}.waiting").write_text(str(os.getpid()))
    while (POINTS / f"{name}.waiting").exists():
        time.sleep(0.01)


def moment(name, folder=None):
    path = POINTS / f"{name}-{len(tally)}{'' if RANK == '0' else '-rank-' + RANK}"
    if path.exists():
        action = path.read_text()
        path.unlink()
        exec(action)


def save_weights(folder):
    if RANK == "0":
        shutil.copy(trainer.settings.model_folder / "model.safetensors", folder)
    moment("weights", folder)


def save_state(folder):
    (folder / f"tally-{RANK}").write_bytes(pickle.dumps(tally))
    moment("state", folder)


def load(folder):
    tally[:] = pickle.loads((folder / f"tally-{RANK}").read_bytes())
    print("loaded", len(tally), flush=True)


with baton.Trainer() as trainer:
    for batch in trainer.batches(save_weights=save_weights, save_state=save_state, load=load):
        tally.append(batch)
        moment("applied")
        trainer.commit({"mine/tally": len(tally), "step": -1, "reward_mean": -1}, loss=0.5)
        moment("committed")
moment("over")
print("the loop has ended")
