import contextlib

import pytest

from tests.browser import firefox
from tests.jobs import counting
from tests.jobs.command import Baton
from tests.viewer.serving import CASES


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture(scope="session")
def evaluated(programs, tmp_path_factory):
    """The command, with a finished evaluation of CASES as its run."""
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("evaluated"))) as baton:
        baton(*baton.scripted_job(CASES))
    return baton


@pytest.fixture(scope="session")
def straggled(programs, counting_model, tmp_path_factory):
    """The same with asynchronous training, in which steps leave slow episodes behind and mask their first tokens."""
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("straggled"))) as baton:
        settings = ["train.max_staleness=1", "train.straggler_share=1", "train.steps=8", "worker.placement=apart"]
        job = counting.training_job(baton, counting_model, *settings, "eval.holdout=2", "train.learning_rate=1e-9")
        slow, *_ = counting.tasks(1, seconds=1.5)
        baton.write_lines("slow.jsonl", [slow | {"id": f"slow-{number}"} for number in range(3)])
        tasks = "tasks=[{path='slow.jsonl', weight=1}, {path='tasks.jsonl', weight=7}]"
        baton(*job, "--set", tasks)
    return baton
