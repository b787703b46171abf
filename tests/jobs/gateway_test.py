"""A job whose sandboxes are on several real nodes, behind two gateways."""

from tests.jobs.command import gate
from tests.sandbox.cluster import Cluster
from tests.sandbox.service import wait_until

TASK = {
    "setup": "seq 30000 > given",
    "verify": "seq 30000 | cmp given && seq 50000 | cmp big && [[ $(<log) == $'one\\ntwo\\nthree' ]]",
}
COMMANDS = ["seq 50000 > big; echo one >> log", f"echo two >> log; {gate(1)}", "echo three >> log; cat log"]


def test_a_job_outlives_a_node_and_a_gateway_and_moves_to_a_node_that_joins(baton, programs):
    def own(service):
        baton.tree.waited_elsewhere.add(service.process.pid)
        return service

    def count(node):
        return sum(node.stub("NodeControl").Report().sandboxes.values())

    with Cluster(programs, baton.folder / "cluster") as cluster:
        doomed, drained = (own(cluster.node(name, "--max-sandboxes", 2)) for name in ["doomed", "drained"])
        first, second = own(cluster.gateway()), own(cluster.gateway(seconds=3))
        baton.environment["BATON_API_KEY"] = first.key
        settings = f'[eval]\nsamples = 4\n[sandbox]\nmax_commands = 8\nservice = "{first.url},{second.url}"\n'
        settings += f'service_ca = "{cluster.authority.certificate}"\n'
        launcher = baton.start(*baton.scripted_job({"a": (TASK, COMMANDS)}, settings))
        baton.wait_at_gate(1, 4)
        assert (count(doomed), count(drained)) == (2, 2)

        cluster.json("drain", drained.url)
        first.kill()
        doomed.kill()
        joined = own(cluster.node("joined"))
        baton.wait_at_gate(1, 6)  # The dead node's two run on, unheard.
        baton.open_gate(1, 6)
        assert launcher.wait() == 0
        outcomes = sorted((r["reward"], r["turns"][-1]["output"], r["sandbox_rebuilds"]) for r in baton.export())
        assert outcomes == [(1, "one\ntwo\nthree\n", rebuilds) for rebuilds in [0, 0, 1, 1]]
        assert baton.json("verify", baton.run)["ok"]
        wait_until(lambda: (count(drained), count(joined)) == (0, 0))
