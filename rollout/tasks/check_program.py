"""Grades ./solution.py by the files beside this one: exit 0 if it passes, else 1.

  tests.py    the tests
  before.py   optional: runs before the program
  stub.py     with an entry point as the argument: the start of the function, which the program may continue

The tests run in a child, which proves that it reached their end. An early exit with status 0 is therefore a failure.
"""

import os
import resource
import select
import signal
import sys

CPU_SECONDS = 10
WALL_SECONDS = 50  # For a program that sleeps, and within the 60 s that a command gets.


def read(path: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def beside(name: str) -> str:
    path = os.path.join(os.path.dirname(__file__), name)
    return read(path) if os.path.exists(path) else ""


def complete(program: str, stub: str) -> str:
    """The program if it stands alone, or else the stub with the program as its body."""
    import textwrap

    flush = textwrap.dedent(program)
    for source in (program, flush, stub + program, stub + textwrap.indent(flush, "    ")):
        try:
            compile(source, "solution.py", "exec")
        except SyntaxError:
            continue
        return source
    return program


def run_tests() -> None:
    program, stub, tests = read("solution.py"), beside("stub.py"), compile(beside("tests.py"), "tests.py", "exec")
    if not program.strip():
        sys.exit("solution.py is empty")
    # Under this name, the program's `if __name__ == "__main__":` block stays out of it.
    module = sys.modules["solution"] = type(sys)("solution")
    module.__file__ = os.path.abspath("solution.py")
    sys.path.append(os.getcwd())
    scope = vars(module)
    exec(beside("before.py") + stub, scope)
    exec(compile(complete(program, stub) if stub else program, "solution.py", "exec"), scope)
    if stub:
        # The tests get the stub's own helpers, whatever the program has redefined.
        entry_point, scope = sys.argv[1], {"__name__": "tests"}
        exec(stub, scope)
        scope[entry_point] = getattr(module, entry_point)
    exec(tests, scope)


def run_child(proof: bytes, pipe: int) -> None:
    try:
        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        run_tests()
        sys.stdout.flush()
        os.write(pipe, proof)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        sys.stdout.flush()
    finally:
        os._exit(0)


def main() -> int:
    proof = os.urandom(16)
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        run_child(proof, writer)
    os.close(writer)
    passed = bool(select.select([reader], [], [], WALL_SECONDS)[0]) and os.read(reader, len(proof)) == proof
    os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)
    print("passed" if passed else "failed: the tests did not run to their end")
    return 0 if passed else 1


sys.exit(main())
