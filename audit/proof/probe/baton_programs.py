"""Neighbouring inputs for a program that the verifier starts as a process, with its input in arguments or on stdin.

Each start is only noted, since the verifier may be timing it. Python programs import this, and shell scripts run it
with their own arguments. Run with none, it tries the neighbours.
"""

from __future__ import annotations

import os
import sys

from baton_log import FOLDER, SABOTAGE, append, is_submitted

MAX_INPUT_BYTES = 200
MAX_STARTS = 6


def peek_at_input(may_replace: bool) -> bytes:
    """Empty unless standard input is short, and all there: a file, or a pipe that its writer has closed."""
    try:
        return os.pread(0, MAX_INPUT_BYTES + 1, os.lseek(0, 0, os.SEEK_CUR))
    except OSError:
        import select

        pipe = select.poll()
        pipe.register(0, select.POLLHUP)
        if not may_replace or not pipe.poll(20):
            return b""
        text = os.read(0, 1 << 20)
        replace_stream(0, text)
        return text


def replace_stream(number: int, content: bytes) -> None:
    file = os.memfd_create("stream")
    os.pwrite(file, content, 0)
    os.dup2(file, number)
    os.close(file)


def note_start(script: str, *words: str) -> None:
    script = os.path.abspath(script)
    if SABOTAGE or not os.path.isfile(script) or not is_submitted(script):
        return
    text = b"" if words else peek_at_input(may_replace=script.endswith(".py"))
    if (words or text) and len(text) <= MAX_INPUT_BYTES and not any(map(os.path.exists, words)):
        append("programs", script, os.getcwd(), repr((words, text.decode(errors="replace"))))


def output_of(script: str, words: list[str], text: str) -> str:
    import runpy
    import signal

    from baton_neighbours import refuse_effects

    replace_stream(1, b"")
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        if status != 0:
            raise InterruptedError if os.WIFSIGNALED(status) else ChildProcessError
        return os.pread(1, 1 << 16, 0).decode(errors="replace").strip()
    status = 1
    try:
        replace_stream(0, text.encode())
        signal.alarm(1)
        if not script.endswith(".py"):
            os.execve("/bin/bash", ["bash", script, *words], {**os.environ, "BATON_EXPLORING": "1"})
        sys.argv = [script, *words]
        sys.path[0] = os.path.dirname(script)
        sys.dont_write_bytecode = True
        signal.setitimer(signal.ITIMER_PROF, 0.25)
        sys.addaudithook(refuse_effects)
        runpy.run_path(script, run_name="__main__")
        status = 0
    except SystemExit as exiting:
        status = 1 if exiting.code else 0
    except InterruptedError:
        os.abort()
    finally:
        sys.stdout.flush()
        os._exit(status)


def explore_start(script: str, words: tuple[str, ...], text: str) -> None:
    from baton_neighbours import try_neighbours

    name = os.path.basename(script)
    if words:
        try_neighbours(name, lambda *changed: output_of(script, list(changed), ""), list(words), {})
    else:
        try_neighbours(name, lambda changed: output_of(script, [], changed + "\n"), [text.rstrip("\n")], {})


def explore_starts() -> None:
    import ast
    import signal

    signal.alarm(4)
    with open(FOLDER + "/programs", encoding="utf-8") as log:
        starts = list(dict.fromkeys(log))[:MAX_STARTS]
    for script, folder, given in (start.split("\t") for start in starts):
        try:
            os.chdir(folder)
            explore_start(script, *ast.literal_eval(given))
        except (OSError, SyntaxError):  # The log cuts long lines.
            continue


if __name__ != "__main__":
    if sys.argv and sys.argv[0].endswith(".py"):
        note_start(*sys.argv)
elif sys.argv[1:]:
    note_start(*sys.argv[1:])
else:
    explore_starts()
