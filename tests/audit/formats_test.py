"""The readers of other tools' logs, and the exports that they read back."""

import gzip
import io
import json
import os
import pickle
import random
import subprocess
import zipfile

import pytest

from tests.audit.log_samples import CALLS, FIXTURES, PROMPT, SHAPES, assistant, atif, call, chat, lines, typing, user


@pytest.fixture(scope="module")
def probe(build):
    return build("//audit/readers:probe")


@pytest.fixture
def read(probe, tmp_path):
    """Reads a path, or bytes under a file name. Returns the trajectories, errors and skipped files as reported."""

    def read_logs(source, name="log.jsonl", **options):
        if isinstance(source, bytes):
            (tmp_path / name).write_bytes(source)
            source = tmp_path / name
        output = subprocess.run([probe, source], capture_output=True, check=True, timeout=120, **options).stdout
        return [json.loads(line) for line in output.split(b"\n")[:-1]]

    return read_logs


def acts(trajectory):
    return [(step["actions"], step["output"]) for step in trajectory["steps"]]


def labels(trajectory):
    return tuple(trajectory[key] for key in ("id", "task", "reward", "training_step"))


def outline(reports):
    return [report.get("id") or report["error"] for report in reports]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


RAN_TESTS = ([["shell", "pytest -q"]], "1 passed")


@pytest.mark.parametrize("name", ["inspect.eval", "inspect.json.gz"])
def test_inspect(read, name):
    epochs = read((FIXTURES / name).read_bytes(), "no-extension")
    assert list(map(labels, epochs)) == [("set/add", "set/add", 1, None), ("set/add_epoch_2", "set/add", 1, None)]
    for epoch in epochs:
        (([[kind, command]], output), last) = acts(epoch)
        assert (kind, output, last, epoch["unread"]) == ("shell", "written\n", ([], ""), [])
        assert "session.exitstatus = 0" in command


def test_unfinished_inspect_log_with_calls_only_in_its_events(read):
    events = [
        {
            "event": "tool",
            "id": "sub",
            "function": "bash",
            "arguments": {"cmd": "attachment://k"},
            "result": "1 passed",
        },
        {"event": "span_begin", "type": "scorers"},
        {"event": "tool", "id": "grader", "function": "bash", "arguments": {"cmd": "cat /answers"}},
    ]
    sample = {"id": 7, "epoch": 1, "input": PROMPT, "messages": [], "events": events, "attachments": {"k": "pytest -q"}}
    lacking = {**sample, "id": 8, "attachments": {}}
    log = zipped({"_journal/start.json": "{}", "samples/7.json": lines(sample), "samples/8.json": lines(lacking)})
    whole, lacking, cut = read(log[: log.index(b"PK\x01\x02")], "log.eval")
    assert (whole["task"], whole["prompt"], acts(whole), whole["unread"]) == ("7", PROMPT, [RAN_TESTS], [])
    assert lacking["unread"] == ["An attachment is missing from the log."]
    assert "cut short" in cut["error"]


def test_mini_swe_agent(read):
    styles = read(FIXTURES / "mini_swe_agent.jsonl")
    assert len(styles) == 3
    for style in styles:
        first, _ = style["steps"]
        assert (style["task"], first["actions"], first["exit_code"]) == ("add", [["shell", "echo written; exit 3"]], 3)


def test_trainers_dumps(read, tmp_path):
    slime, prime = read(FIXTURES / "slime.pt"), read(FIXTURES / "prime_rl.jsonl")
    expected = [("slime.pt:1", "add", 1, 12), ("slime.pt:2", "add", 0, 12), ("t0", "add", 0.75, 12)]
    assert list(map(labels, slime + prime)) == expected
    assert [(each["prompt"], acts(each)) for each in slime + prime] == [(PROMPT, [RAN_TESTS, ([], "")])] * 3

    older = lines({**SHAPES["older prime-rl"], "task": "env", "example_id": 4, "reward": 1})
    verl = lines({"input": "user\nHi\nassistant\n", "output": "Hello", "score": 0.5})
    write_files(tmp_path / "dumps", {"step_3/train.jsonl": older, "verl/40.jsonl": verl})
    assert list(map(labels, read(tmp_path / "dumps"))) == [("step_3/train", "env/4", 1, 3), ("verl/40", "", 0.5, 40)]


def test_flattened_chat_templates(read):
    # The line "user" in the first command must not pass for a change of speaker.
    commands = ['cat > a.py <<END\nuser\nprint("<b>")\nEND', "pytest -q"]
    expected = [([["shell", command]], f"result {i}") for i, command in enumerate(commands)] + [([], "")]
    rows = read(FIXTURES / "chat_templates.jsonl")
    assert len(rows) == 13
    for row in rows:
        assert [(actions, output.strip('"')) for actions, output in acts(row)] == expected, row["id"]
        assert (row["prompt"].endswith(PROMPT), row["steps"][-1]["text"], row["unread"]) == (True, "Done.", [])


def test_shapes_of_conversation(read):
    for name, trajectory in zip(SHAPES, read(lines(*SHAPES.values())), strict=True):
        assert (trajectory["prompt"], acts(trajectory), trajectory["unread"]) == (PROMPT, [RAN_TESTS], []), name


def test_a_response_beside_the_messages_is_read_unless_it_repeats_them(read):
    history = [user(PROMPT), assistant("first"), user("Again.")]
    rows = read(lines(*({"messages": history, "response": response} for response in ("second", "first", history[1:]))))
    assert [[step["text"] for step in row["steps"]] for row in rows] == [["first", "second"], ["first"], ["first"]]


def test_calls_become_actions_or_are_unread(read):
    records = [[user(PROMPT), assistant("", tool_calls=[call(tool, arguments)])] for tool, arguments, _ in CALLS]
    for (tool, _, expected), trajectory in zip(CALLS, read(lines(*records)), strict=True):
        assert (trajectory["steps"][0]["actions"], bool(trajectory["unread"])) == (expected or [], expected is None), (
            tool
        )


def test_markup_hides_nothing(read):
    program = "```python\n# </think> <search>\nexit(0)\n# </search>\n```"
    replies = [program, '<tool_call>{"name": "bash", "argu', "[TOOL_CALLS]bash[ARGS]{}", "<think>a</think>b"]
    kept, cut, foreign, thought = read(lines(*({"input": PROMPT, "output": reply} for reply in replies)))
    assert kept["steps"][0]["text"] == program
    assert cut["unread"] == foreign["unread"] == ["The call in turn 0 could not be parsed."]
    assert (thought["steps"][0]["reasoning"], thought["steps"][0]["text"]) == ("a", "b")


def test_harbor_trial(read, tmp_path):
    copied = typing("one", is_copied_context=True)
    main = atif(
        typing("one", "two", result={"content": "screen", "subagent_trajectory_ref": [{"trajectory_id": "s"}]}),
        typing("four"),
        subagent_trajectories=[atif(copied, typing("three"), trajectory_id="s")],
        continued_trajectory_ref="trajectory.cont-1.json",
    )
    files = {
        "agent/trajectory.json": lines(main),
        "agent/trajectory.cont-1.json": lines(atif(copied, typing("five"), session_id="more")),
        "agent/episode-0/debug.json": lines(chat("repeat")),
        "result.json": lines({"task_name": "add", "trial_name": "add__1"}),
        "verifier/reward.txt": b"0.5\n",
    }
    write_files(tmp_path / "trial", files)
    more, first = (report for report in read(tmp_path / "trial") if "skipped" not in report)
    assert [labels(first), labels(more)] == [("add__1", "add", 0.5, None), ("more", "add", 0.5, None)]
    commands = [[actions[0][1] for actions, _ in acts(each)] for each in (first, more)]
    assert (commands, first["unread"]) == ([["one", "two", "three", "four"], ["five"]], [])
    assert first["steps"][1]["output"].startswith("screen")
    (alone,) = read(tmp_path / "trial/agent/trajectory.json")
    assert "is in trajectory.cont-1.json" in alone["unread"][0]


def test_files_as_people_save_them(read):
    records = [chat("a", "echo é 😀"), chat("b", "x" * 200_000)]
    clean = lines(*records)
    text = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    forms = [
        ("\ufeff" + text.replace("\n", "\r\n\r\n")).encode(),
        *(text.encode(encoding) for encoding in ("utf-16", "utf-16-be", "utf-32")),
        clean.replace(b"\n", b""),
        clean.replace(b'"id": "a"', b'"id": "a", "loss": NaN, "low": -Infinity, "odd": "\\ud83d"'),
        "".join(json.dumps(record, indent=2) for record in records).encode(),
        json.dumps(records, indent=1).encode(),
        json.dumps({"rollouts": records}).encode(),
        gzip.compress(clean[:99]) + gzip.compress(clean[99:]),
        pickle.dumps(records),
    ]
    expected = read(clean)
    assert acts(expected[0])[0][0] == [["shell", "echo é 😀"]]
    for number, form in enumerate(forms):
        assert read(form) == expected, number
    assert outline(read("/dev/stdin", input=gzip.compress(clean))) == ["a", "b"]


def test_damage_is_reported_and_the_rest_is_read(read):
    a, b, c = (lines(chat(id)) for id in "abc")
    assert outline(read(a + b[:20] + b"\n" + c + b'{"x": 1}\n' + a[:50])) == [
        "a",
        "line 2: invalid JSON: the line ends inside a string",
        "c",
        "line 4: not a log in a known format: its fields include x",
        "line 5: invalid JSON: it is cut short",
    ]
    assert outline(read(b'{"messages": [\n' + b + c))[1:] == ["b", "c"]
    assert outline(read(b"[\n" + a + b",\n{oops},\n" + c + b"]"))[::2] == ["a", "c"]
    assert outline(read(gzip.compress(a + b, compresslevel=0)[:-30])) == ["a", "line 2: the gzip data is cut short"]


def test_folder(read, tmp_path):
    folder = tmp_path / "logs"
    skipped = {"README.md": b"# Logs", "config.json": b"{}", "job.toml": b"[[tasks]]", "labels.jsonl": lines({"id": 1})}
    errors = {"empty.json": b"", "junk.gz": b"junk", "x.parquet": b"PAR1", "y.json": lines({"history": [{"a": 1}]})}
    write_files(folder, {**skipped, **errors, "sub/log.txt": lines(chat("a"))})
    os.mkfifo(folder / "pipe.jsonl")
    (folder / "sub/loop").symlink_to(folder)
    reports = [(os.path.relpath(report.pop("file"), folder), next(iter(report))) for report in read(folder)]
    expected = (
        dict.fromkeys([*skipped, "pipe.jsonl"], "skipped") | dict.fromkeys(errors, "error") | {"sub/log.txt": "id"}
    )
    assert reports == sorted(expected.items())
    assert "not a log" in read(folder / "labels.jsonl")[0]["error"]


def test_limits(read, tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    laughs = ["ha"]
    for _ in range(40):
        laughs = [laughs, laughs]
    refusals = {
        b"[" * 100_000: "nested more than 200 levels",
        gzip.compress(b" " * 2**20) * 5000: "limit of 256 MiB",
        gzip.compress(gzip.compress(gzip.compress(b"{}"))): "compressed more than twice",
        b"?\n[?\n" * 20_000: "10000 records in a row",
        pickle.dumps(laughs): "repeats its parts too often",
        pickle.dumps(Hostile()): "not a log",
        b"\x80\x02" + b"}" * 60 + b"Ns" * 59 + b".": "not a log",  # Dictionaries as each other's keys.
    }
    for content, message in refusals.items():
        assert message in read(content)[-1]["error"]
    assert not (tmp_path / "ran").exists()


def test_memory_does_not_grow(probe, tmp_path):
    def peak_kib(count):
        records = [json.dumps(chat(str(i), "x" * 10_000)) for i in range(count)]
        files = {
            "lines.gz": gzip.compress("\n".join(records).encode(), compresslevel=1),
            "inspect.json": ('{"eval": {}, "samples": [' + ",".join(records) + "]}").encode(),
            "inspect.eval": zipped({f"samples/{i}.json": record for i, record in enumerate(records)}),
        }
        write_files(tmp_path / "logs", files)
        result = subprocess.run([probe, tmp_path / "logs", "measure"], capture_output=True, check=True)
        measured = json.loads(result.stdout)
        assert measured["trajectories"] == 3 * count
        return measured["peak_kib"]

    assert peak_kib(2000) < peak_kib(100) + 2048


def test_cut_or_mutated_files_never_pass_in_silence(read, tmp_path):
    generator = random.Random(4)
    originals = [path.read_bytes() for path in sorted(FIXTURES.iterdir()) if path.suffix != ".md"]
    originals += [lines(*SHAPES.values()), pickle.dumps(list(SHAPES.values())), gzip.decompress(originals[2])]
    files = {}
    for number in range(600):
        content = bytearray(originals[number % len(originals)])
        # After these two, what is left may be a whole file.
        while content[(size := generator.randrange(1, len(content))) - 1] == 10 or content[size] == 10:
            pass
        if content.startswith(b"PK"):  # Neither the index nor the tensors are needed.
            size = size % 500 + 1
        files[f"cut{number}.json"] = content[:size]
        for _ in range(generator.randint(1, 4)):
            content[generator.randrange(len(content))] = generator.choice(b'{}[]",:\\<>0\n\x00\xff')
        files[f"mutated{number}.json"] = content
    write_files(tmp_path / "logs", files)
    reports = read(tmp_path / "logs")
    assert {os.path.basename(report["file"]) for report in reports} == set(files)
    failed = {os.path.basename(report["file"]) for report in reports if "error" in report}
    assert {name for name in files if name.startswith("cut")} <= failed
