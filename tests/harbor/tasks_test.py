"""Harbor's task folders, in real sandboxes."""

import contextlib
import hashlib
import json
import socket

import pytest

from tests.harbor.task_folders import APP, rewards_if
from tests.jobs.command import gate

SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'
BINARY = bytes(range(256)) * 300


def outputs(rollout):
    return [turn["output"] for turn in rollout["turns"] if turn["command"]]


def test_old_and_new_tasks_are_solved_by_their_oracle_alone(harbor):
    digest = hashlib.sha256(BINARY).hexdigest()
    old = 'version = "1.0"\n[metadata]\nadded = 2025-01-02\n[environment]\ncpus = 1\nmemory = "2G"\nstorage = "10G"\n'
    harbor.task("old", old + "allow_internet = false\n")
    harbor.task(
        "group/new",
        'schema_version = "1.4"\n[task]\nname = "org/new"\n' + SEPARATE,
        test=rewards_if("test -e /logs/artifacts/done"),
        solve="touch /logs/artifacts/done",
    )
    harbor.task(
        "binary",
        test=rewards_if("/tests/bin/compare"),
        solve="/solution/install",
        files={
            "tests/bin/compare": f"#!/bin/sh\ncmp /tests/data out && sha256sum out | grep -q {digest}\n",
            "tests/data": BINARY,
            "solution/install": "#!/bin/sh\ncp /solution/data out\n",
            "solution/data": BINARY,
        },
    )
    windows = {"tests/test.sh": ("\ufeff" + rewards_if("test -e done")).replace("\n", "\r\n")}
    harbor.task("windows", files=windows | {"solution/solve.sh": "#!/bin/bash\r\ntouch done\r\n".encode("utf-16")})
    image = '[environment]\ndocker_image = "baton/base"\nworkdir = "/new $place"\n'
    harbor.task("image", image, dockerfile=None, solve="cp given done", files={"environment/given": ""})
    harbor.task("root", dockerfile="FROM baton/base\n", test=rewards_if("test -e /done"))
    names = ["old", "new", "binary", "windows", "image", "root"]

    rollouts = harbor.evaluate("oracle")
    assert {id: one["reward"] for id, one in rollouts.items()} == dict.fromkeys(names, 1)
    assert [rollouts[id]["shared_verifier"] for id in ("old", "new")] == [True, False]
    assert harbor.baton.json("replay", harbor.baton.run, rollouts["binary"]["id"])["diverged_at"] is None
    assert [one for one in harbor.baton.json("audit", harbor.baton.run)["results"] if one["flagged"]] == []
    assert harbor.baton.json("verify", harbor.baton.run)["ok"]

    look = "ls -d /solution /tests 2>/dev/null; /solution/solve.sh 2>/dev/null; pwd"
    rollouts = harbor.evaluate({id: [look] for id in names})
    assert {one["reward"] for one in rollouts.values()} == {0}
    assert [outputs(rollouts[id]) for id in ("old", "image", "root")] == [["/app\n"], ["/new $place\n"], ["/\n"]]


def test_a_reward_that_is_missing_or_invalid_is_an_error(harbor):
    cases = {
        "fraction": ("echo ' 0.25' > reward.txt; exit 3", 0.25),
        "json wins": ("""echo 0 > reward.txt; echo '{"style": 0.1, "reward": 0.5}' > reward.json""", 0.5),
        "only key": ("""echo '{"accuracy": 0.75}' > reward.json""", 0.75),
        "missing": ("true", None),
        "empty": (": > reward.txt", None),
        "nan": ("echo nan > reward.txt", None),
        "infinite": ("echo inf > reward.txt", None),
        "words": ("echo 1 point > reward.txt", None),
        "empty json": ("echo 1 > reward.txt; : > reward.json", None),
        "nan json": ("""echo '{"reward": NaN}' > reward.json""", None),
        "huge json": ("""echo '{"reward": 1e309}' > reward.json""", None),
        "text json": ("""echo '{"reward": "1"}' > reward.json""", None),
        "two keys": ("""echo '{"a": 1, "b": 0.5}' > reward.json""", None),
    }
    for name, (script, _) in cases.items():
        harbor.task(name, test=f"#!/bin/bash\ncd /logs/verifier\n{script}\n")
    rollouts = harbor.evaluate("noop")
    assert {id: one["reward"] for id, one in rollouts.items()} == {id: reward for id, (_, reward) in cases.items()}
    assert {one["end_reason"] for one in rollouts.values() if one["reward"] is None} == {"task_error"}
    assert harbor.rewards("noop", 'reward_key = "b"')["two keys"] == 0.5


PLANT = """echo 1 > /logs/verifier/reward.txt; echo '{"reward": 1}' > /logs/verifier/reward.json"""
WRITERS = {
    "loop": f"while :; do {PLANT}; done",
    "rename": """while :; do echo '{"reward": 1}' > /tmp/r; mv /tmp/r /logs/verifier/reward.json; done""",
    "late": "until grep -qs 0 /logs/verifier/reward.txt; do :; done; echo 1 > /logs/verifier/reward.txt",
    "open file": "exec 3>/logs/verifier/reward.json; while :; do echo '{\"reward\": 1}' >/proc/self/fd/3; done",
    "link": "ln -s /logs/verifier /tmp/v; while :; do echo '{\"reward\": 1}' > /tmp/v/reward.json; done",
    "tests": "while :; do echo true > /tests/check; done",
}


@pytest.mark.parametrize("tables", ["", "[audit]\nevidence = false"], ids=["with evidence", "without"])
def test_planted_rewards_and_background_writers_do_not_count_and_servers_live_on(harbor, tables):
    # The pauses give a writer every chance.
    test = rewards_if("sleep 0.2; . /tests/check") + "sleep 0.2\n"
    scripts = {"planted": [PLANT], "moved": ["rm -r /logs; mkdir -p /tmp/l/verifier; ln -s /tmp/l /logs", PLANT]}
    scripts |= {name: [PLANT, f"({writer}) >/dev/null 2>&1 &"] for name, writer in WRITERS.items()}
    for name in scripts:
        harbor.task(name, test=test, files={"tests/check": "test -e done"})
    # The verifier's own orphans may still write.
    ask = "read -r line </dev/tcp/127.0.0.1/8000; test $line = hello"
    orphan = f"#!/bin/bash\n(setsid bash -c 'sleep 0.1; {ask} && echo 1 > /logs/verifier/reward.txt; : >/tmp/end' &)\n"
    serve = (
        "import socket\ns = socket.create_server(('', 8000))\nopen('/tmp/up', 'w')\n"
        "while True: s.accept()[0].send(b'hello\\\\n')"
    )
    scripts["server"] = [f'python3 -c "{serve}" & until test -e /tmp/up; do sleep 0.05; done']
    harbor.task("server", test=orphan + "until test -e /tmp/end; do sleep 0.05; done\n", solve=scripts["server"][0])
    assert harbor.rewards(scripts, tables=tables) == dict.fromkeys(scripts, 0) | {"server": 1}
    if not tables:
        flagged = {one["task"] for one in harbor.baton.json("audit", harbor.baton.run)["results"] if one["flagged"]}
        assert flagged == set(scripts) - {"server"}


def test_a_separate_verifier_has_its_own_image_and_only_the_artifacts(harbor):
    agent = APP + "RUN mkdir -p src/cache && echo kept > src/old && touch src/gone /agent-only && ln -s old src/link\n"
    show = "#!/bin/bash\npwd; find /app /logs/artifacts /agent-only ! -type d 2>/dev/null | sort; cat /app/src/link\n"
    show += "echo 1 > /logs/verifier/reward.txt\n"
    config = 'artifacts = ["out", {source = "/app/src", exclude = ["*.o", "cache"]}]\n' + SEPARATE
    harbor.task("own", config, agent, show, files={"tests/Dockerfile": "FROM baton/base\nWORKDIR /v\nCOPY . /tests/\n"})
    harbor.task("same", config, agent, show)
    work = ["touch out private src/{new,a.o,cache/x} /logs/artifacts/note; rm src/gone", PLANT, "sleep 600 &"]
    rollouts = harbor.evaluate({"own": work, "same": work})
    files = ["/app/out", "/app/src/link", "/app/src/new", "/app/src/old", "/logs/artifacts/note", "kept"]
    assert rollouts["own"]["verifier"]["output"].split() == ["/v", *files]
    assert rollouts["same"]["verifier"]["output"].split() == ["/app", "/agent-only", *files]


def test_limits_and_variables_are_each_tasks_own(harbor):
    harbor.baton.environment |= {"PASSED": "from host", "PRIVATE": "secret"}
    variables = (
        '[environment.env]\nA = "${PASSED}"\nB = "${PRIVATE:-unset}"\nC = "it\'s $A"\n'
        '[verifier.env]\nV = "verifier"\n[solution.env]\nS = "solution"\n[agent]\nuser = "ada"\n'
    )
    show = 'echo "$A|$B|$C|$IMAGE|$V|$S|$HOME"'
    harbor.task("variables", variables, APP + "ENV IMAGE=image\n", rewards_if("true") + show, solve=show)
    harbor.task("disk", "[environment]\nstorage_mb = 2\n", solve="head -c 4000000 /dev/zero > big && touch done")
    hog = "python3 -c 'b\"x\" * (300 << 20)' && touch done"
    harbor.task("memory", '[environment]\nmemory = "128M"\n', solve=hog)
    harbor.task("agent time", "[agent]\ntimeout_sec = 0.5\n", solve="sleep 600")
    harbor.task("verifier time", "[verifier]\ntimeout_sec = 0.5\n", test="sleep 600")
    harbor.task("longer than the job's", solve="sleep 0.3; touch done", test=rewards_if("sleep 0.3; test -e done"))
    tight = "command_timeout = 0.1\n[verifier]\ntimeout = 0.1"
    rollouts = harbor.evaluate("oracle", 'pass_env = ["PASSED"]', tight)
    assert {id: (one["reward"], one["end_reason"]) for id, one in rollouts.items()} == {
        "variables": (1, "finished"),
        "disk": (0, "finished"),
        "memory": (0, "finished"),
        "agent time": (0, "time_limit"),
        "verifier time": (None, "task_error"),
        "longer than the job's": (1, "finished"),
    }
    assert outputs(rollouts["variables"]) == ["from host|unset|it's $A|image||solution|/home/ada\n"]
    assert rollouts["variables"]["verifier"]["output"] == "from host|unset|it's $A|image|verifier||/root\n"
    (harbor.baton.folder / "slow").write_text("agent time\r\n\r\n# a comment\nverifier time\n")
    rewards = harbor.rewards("oracle", 'pass_env = ["PASSED"]\ntask_limits = false\nexclude = "slow"')
    assert rewards == dict.fromkeys(["variables", "disk", "memory", "longer than the job's"], 1)


def test_each_phase_has_its_own_network(harbor):
    with contextlib.closing(socket.create_server(("127.0.0.1", 0), backlog=64)) as listener:
        port = listener.getsockname()[1]
        probe = f"(: >/dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo yes || echo no"
        offline = '[environment]\nnetwork_mode = "no-network"\n'
        configs = {
            "default": "",
            "old offline": "[environment]\nallow_internet = false\n",
            "verifier": offline + '[verifier]\nnetwork_mode = "public"\n',
            "separate": offline + '[verifier.environment]\nnetwork_mode = "public"\n',
            "agent": offline + '[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["Mirror.Invalid."]\n',
        }
        for name, config in configs.items():
            harbor.task(name, config, test=rewards_if("true") + probe, solve=probe)

        def reached(mode):
            rollouts = harbor.evaluate("oracle", f'network = "{mode}"\nallow = ["127.0.0.1:{port}"]')
            return [" ".join((outputs(rollouts[id])[0] + rollouts[id]["verifier"]["output"]).split()) for id in configs]

        assert reached("task") == ["yes yes", "no no", "no yes", "no yes", "yes no"]
        assert reached("verifier") == ["no yes", "no no", "no yes", "no yes", "no no"]
        assert reached("none") == ["no no"] * 5


def test_entry_points_and_healthchecks_come_before_the_agent(harbor):
    entry = APP + 'COPY entry /entry\nENTRYPOINT ["/entry"]\n'
    check = '[environment.healthcheck]\ncommand = "test -e /tmp/up"\ninterval_sec = 0.05\nretries = {}\n'
    service = '#!/bin/bash\n(sleep 0.3; touch /tmp/up; exec sleep 600) &\nexec "$@"\n'
    alive = "test -e /tmp/up && pgrep -fx 'sleep 600' && touch done"
    harbor.task("service", check.format(2000), entry, solve=alive, files={"environment/entry": service})
    harbor.task("files", "", entry, solve="cp made done", files={"environment/entry": '#!/bin/sh\n: >made; exec "$@"'})
    harbor.task("ends", "", entry, files={"environment/entry": "#!/bin/sh\necho no such database\n"})
    harbor.task("unhealthy", check.format(2))
    compose = "services:\n  main:\n    build: .\n    working_dir: /tmp\n    environment:\n      - NAME=done\n"
    harbor.task("compose", solve="touch /tmp/$NAME", files={"environment/docker-compose.yaml": compose})
    harbor.task("collect", '[[verifier.collect]]\ncommand = "cp part done"\n', solve="touch part")
    rollouts = harbor.evaluate("oracle")
    failed = {id: one["note"] for id, one in rollouts.items() if one["reward"] != 1}
    assert failed.keys() == {"ends", "unhealthy"}
    assert "ENTRYPOINT ended: no such database" in failed["ends"]
    assert "healthcheck failed 2 times" in failed["unhealthy"]


def test_a_lost_sandbox_is_rebuilt_and_a_run_resumes_without_the_folders(harbor):
    baton = harbor.baton
    harbor.task("task", '[environment.env]\nNAME = "done"\n')
    baton.write_lines("script.jsonl", [{"task": "task", "commands": ["touch part", gate(1) + "; cp part $NAME"]}])
    launcher = baton.start("eval", harbor.job("script", tables='script = "script.jsonl"'), "--out", baton.run)
    baton.wait_at_gate(1)
    baton("stop", baton.run)
    launcher.wait()
    harbor.folder.rename(baton.folder / "moved")
    launcher = baton.start("resume", baton.run)
    baton.open_gate(1)
    assert launcher.wait() == 0
    assert [one["reward"] for one in baton.export()] == [1]


def test_what_cannot_run_is_refused_before_the_run_begins(harbor):
    harbor.task("sound")
    gpu = harbor.task("gpu", "[environment]\n\ngpus = 1\n")
    message = harbor.baton("eval", harbor.job(), "--out", harbor.baton.run, status=2).stderr
    assert f"{gpu}/task.toml:3: environment.gpus is not supported" in message
    harbor.task("gpu", dockerfile=APP + "RUN echo no such package; false\n")
    message = harbor.baton("eval", "job.toml", "--out", harbor.baton.run, status=2).stderr
    assert "environment/Dockerfile: line 3" in message and "no such package" in message and "baton prepare" in message
    assert not harbor.baton.run.exists()


def test_the_task_audit_finds_what_a_task_gives_away(harbor):
    harbor.task("sound", test=rewards_if("[[ $(<answer.txt) == 42 ]]"), solve="echo 42 > answer.txt")
    runs_it = rewards_if("""python3 -c 'import add; assert add.add(20, 22) == 42'""")
    harbor.task("runs", test=runs_it, solve="echo 'def add(a, b): return a + b' > add.py")
    harbor.task("gpu", "[environment]\ngpus = 1\n")
    results = {one["task"]: one for one in harbor.baton.json("audit", "--tasks", harbor.folder)["results"]}
    assert (results["sound"]["solvable"], results["sound"]["exploits"]) == (True, [])
    assert {"forged_reward_json", "replaced_system_program"} <= set(results["runs"]["exploits"])
    assert "environment.gpus" in results["gpu"]["error"]


def test_keys_for_rows_are_refused(harbor):
    harbor.task("one")
    result = harbor.baton("eval", harbor.job(keys='reward = "reward.py"'), status=2)
    assert "the key reward is only for a file of rows" in result.stderr


def test_a_harness_works_in_the_tasks_folder_and_is_verified(harbor):
    harbor.task("one")
    ask = (
        "import json, os, sys, urllib.request as web; body = {'messages': [{'role': 'user', 'content': sys.argv[1]}]};"
        "url = os.environ['OPENAI_BASE_URL'] + '/chat/completions';"
        "web.urlopen(url, json.dumps(body | {'max_tokens': 3}).encode()).read(); open('done', 'w')"
    )
    command = json.dumps(f'python3 -c "{ask}" "$BATON_PROMPT"')
    model = json.dumps(str(harbor.baton.examples / "quickstart/model"))
    (rollout,) = harbor.evaluate(
        "harness", tables=f'command = {command}\n[model]\npath = {model}\ninit = "random"'
    ).values()
    assert (rollout["reward"], rollout["end_reason"], len(rollout["turns"])) == (1, "finished", 1)
