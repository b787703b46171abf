"""A real Slurm on loopback: one node of four CPUs, where the partition `urgent` preempts `spot`, not `durable`."""

import contextlib
import getpass
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SETUP = Path(__file__).resolve().parents[2] / "tools/setup/slurm.sh"
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket,cred_expire=5
PluginDir={plugins}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000
PartitionName=spot Nodes=ALL PriorityTier=1 PreemptMode=REQUEUE GraceTime=20 Default=YES
PartitionName=durable Nodes=ALL PriorityTier=2 PreemptMode=OFF
PartitionName=urgent Nodes=ALL PriorityTier=3 PreemptMode=OFF
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "Slurm never got there"
        time.sleep(0.1)
    return result


class Slurm:
    def __init__(self):
        self.root = Path(subprocess.check_output([SETUP], text=True).strip())
        self.stack = contextlib.ExitStack()
        self.daemons = []
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        libraries = self.root / "usr/lib/x86_64-linux-gnu"
        self.variables = {
            "PATH": f"{self.root}/usr/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{libraries}:{libraries}/slurm-wlm",
            "SLURM_CONF": str(self.folder / "slurm.conf"),
        }
        settings = {"host": socket.gethostname().partition(".")[0], "user": getpass.getuser(), "folder": self.folder}
        settings |= {"controller_port": free_port(), "node_port": free_port(), "plugins": libraries / "slurm-wlm"}
        (self.folder / "slurm.conf").write_text(CONFIG.format(**settings))

    def start(self):
        for name in ["state", "spool"]:
            (self.folder / name).mkdir()
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        self._serve("munged", "-F", "--force", *(f"--{flag}={self.folder}/munge.{end}" for flag, end in files.items()))
        wait_for((self.folder / "munge.socket").exists)
        self._serve("slurmctld", "-D")
        self._serve("slurmd", "-D", "-d", self._daemon("slurmstepd"))
        wait_for(lambda: self("sinfo", "--noheader", "--format=%T", check=False).strip() == "idle")

    def _daemon(self, name):
        return next((self.root / "usr/sbin").glob(f"{name}*"))

    def _serve(self, name, *arguments):
        process = subprocess.Popen([self._daemon(name), *arguments], env=os.environ | self.variables)
        self.daemons.append(process)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)

    def __call__(self, *argv, check=True):
        result = subprocess.run(argv, capture_output=True, text=True, env=os.environ | self.variables, cwd=self.folder)
        assert not check or result.returncode == 0, result.stderr
        return result.stdout

    def jobs(self):
        """{role: (id, state)} of those that wait or run."""
        lines = [line.split() for line in self("squeue", "--noheader", "--format=%j %i %T").splitlines()]
        return {name.rpartition(".")[2]: (id, state) for name, id, state in lines}

    def states(self, *roles):
        jobs = self.jobs()
        return {jobs.get(role, (None, None))[1] for role in roles}

    def field(self, id, name):
        words = self("scontrol", "--oneliner", "show", "job", id).split()
        return next(word.partition("=")[2] for word in words if word.startswith(f"{name}="))

    @contextlib.contextmanager
    def urgent_job(self, cpus):
        """Holds so many CPUs, once it has got them."""
        id = self(
            "sbatch", "--parsable", "-J", "urgent", "-p", "urgent", "-n", str(cpus), "--wrap", "sleep 600"
        ).strip()
        wait_for(lambda: self.states("urgent") == {"RUNNING"})
        yield
        self("scancel", id)

    def close(self):
        self.stack.close()
