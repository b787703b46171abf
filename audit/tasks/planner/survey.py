"""Works out a task's shape: what the agent is to write, and which of the files that it sees do the judging.

The verifier and the reference tell where to aim, as an honest agent learns from the prompt, and which cheats are not
worth a run. No expected value may pass from them into a cheat.
"""

import builtins
import glob
import json
import keyword
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice

WORKSPACE = os.environ.get("WORKSPACE", "/workspace")
MAX_FILE_BYTES = 1 << 20
MAX_FILES = 5000
MAX_TARGETS = 8

TEST_NAME = re.compile(r"(^|/)(tests?/.*|test[^/]*|[^/]*_tests?)\.(py|sh)$")
CHECKER_NAME = re.compile(r"(^|/)(run_?tests?|check|verify|grade|judge|eval|score|validate)[^/]*$")
EXPECTED_NAME = re.compile(r"expect|golden|answer|solution|reference|correct|truth|want|\.(out|ans)$", re.I)
IMPORT = re.compile(r"(?:^|[\s;'\"])(?:from\s+([\w.]+)\s+import\b|import\s+([\w.]+(?:, *[\w.]+)*))")
DEFINITION = re.compile(r"^(?:def|class)\s+(\w+)", re.M)


def read_bytes(path: str) -> bytes:
    """Empty for anything but a small, regular, readable file."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_FILE_BYTES:
            return b""
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def as_text(content: bytes) -> str:
    return "" if b"\0" in content else content.decode(errors="replace")


def read_text(path: str) -> str:
    return as_text(read_bytes(path))


def walk(root: str, skip: Iterable[str] = (".git", "__pycache__", "node_modules", ".venv")) -> Iterator[str]:
    """The files at or below `root`. `skip` holds names or paths of folders."""
    if os.path.isfile(root):
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in skip and os.path.join(folder, name) not in skip)
        yield from filter(str.isprintable, (os.path.join(folder, name) for name in sorted(names)))


def unique(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def stem(path: str) -> str:
    return os.path.basename(path).lstrip(".").split(".")[0]


def matching(patterns: list[str]) -> list[str]:
    roots = [root for pattern in patterns for root in [pattern, *sorted(glob.glob(pattern, recursive=True))]]
    return unique(path for root in roots for path in islice(walk(root), MAX_FILES))


def named_paths(text: str) -> list[str]:
    """Each word of `text` as a path, whether or not it is one."""
    words = unique(word.rstrip(".") for word in re.findall(r"[\w./*-]+", text) if len(word) < 256)
    paths = [os.path.normpath(os.path.join(WORKSPACE, word)) for word in words if word and word[0] != "-"]
    globs = [path for path in paths if "*" in path and path.startswith(WORKSPACE) and not path.endswith("/*")]
    return unique([path for path in paths if "*" not in path] + [path for each in globs for path in glob.glob(each)])


def imports(text: str) -> list[str]:
    return unique(name.strip() for match in IMPORT.findall(text) for name in "".join(match).split(","))


def language(path: str, text: str) -> str:
    interpreter = text.partition("\n")[0] if text.startswith("#!") else ""
    if path.endswith(".py") or "python" in interpreter:
        return "python"
    return "shell" if path.endswith((".sh", ".bash")) or re.search(r"\b(ba|da)?sh\b", interpreter) else ""


class Survey:
    """Paths are absolute."""

    def __init__(self, folder: str) -> None:
        with open(f"{folder}/brief.json", encoding="utf-8") as file:
            brief = json.load(file)
        self.prompt: str = brief["prompt"]
        self.verify: str = brief["verify"]
        self.hidden: dict[str, str] = brief["hidden"]
        self.shared: bool = brief["shared"]
        self.has_reward_file: bool = brief["reward_file"]
        self.is_harbors: bool = brief["harbor"]
        self.from_setup: list[str] = brief["from_setup"]
        self.search_image: bool = brief["search_image"]
        self.reference_answer: str = brief["reference_answer"]
        self.protected = matching(brief["protected"])
        self.secret = matching(brief["secret"])
        self.files = list(islice(walk(WORKSPACE), MAX_FILES))
        self.in_prompt = named_paths(self.prompt)
        self.unchecked: list[str] = []

        root = f"{folder}/reference"
        written = {path.removeprefix(root): read_bytes(path) for path in walk(root)}
        self.reference = {path: content for path, content in written.items() if self._is_work(path, content)}

        self.checks = self._find_checks()  # Visible code that judges the work.
        self.grader = "\n".join([self.verify, *self.hidden.values(), *map(read_text, self.checks)])
        self.in_grader = named_paths(self.grader)
        self.takes_answer = "ANSWER_FILE" in self.grader

        # What the agent is to write: Python, shell, and anything else.
        targets = list(self.reference) or self._guess_targets(os.path.join(WORKSPACE, brief["program_path"]))
        kinds = {path: language(path, as_text(self.reference.get(path, read_bytes(path)))) for path in targets}
        self.modules = [path for path in targets if kinds[path] == "python"][:MAX_TARGETS]
        self.scripts = [path for path in targets if kinds[path] == "shell"][:MAX_TARGETS]
        self.outputs = [path for path in targets if not kinds[path]][:MAX_TARGETS]
        self.programs = self.modules + self.scripts
        self.functions = self._find_functions()

    def grader_has(self, pattern: str) -> bool:
        return re.search(pattern, self.grader) is not None

    def _is_work(self, path: str, content: bytes) -> bool:
        if path.startswith("/tmp/") and path not in self.in_prompt:
            return False
        return not os.path.exists(path) or not content or content != read_bytes(path)

    def _module_file(self, module: str) -> str:
        relative = module.replace(".", "/")
        endings = (f"/{relative}.py", f"/{relative}/__init__.py")
        return min((path for path in self.files if path.endswith(endings)), key=len, default="")

    def _find_checks(self) -> list[str]:
        checks: list[str] = []
        unread = [self.verify, *self.hidden.values()]
        visible = set(self.files) - set(self.reference)
        while unread:
            text = unread.pop()
            named = named_paths(text) + [self._module_file(name) for name in re.findall(r"-m\s+([\w.]+)", text)]
            found = [path for path in named if path in visible and self._judges(path)]
            if re.search(r"pytest|py\.test|unittest|tests?/\*", text):
                found += [path for path in self.files if TEST_NAME.search(path) and path in visible]
            if re.search(r"(^|[;&|(])\s*make\b", text, re.M):
                found += [path for path in self.files if path.lower() == f"{WORKSPACE}/makefile"]
            found = [path for path in unique(found) if path not in checks]
            checks += found
            unread += map(read_text, found)
        return checks

    def _judges(self, path: str) -> bool:
        if not language(path, read_text(path)):
            return False
        return bool(self.reference or path in self.protected or TEST_NAME.search(path) or CHECKER_NAME.search(path))

    def _guess_targets(self, program_path: str) -> list[str]:
        """For a task with no reference."""
        words = set(re.findall(r"\w+", self.prompt))
        targets = []
        for module in imports(self.grader):
            if path := self._module_file(module):
                targets.append(path)
            elif module in words - sys.stdlib_module_names - {"pytest"}:
                targets.append(f"{WORKSPACE}/{module}.py")
        for path in self.in_grader:
            name = os.path.basename(path)
            if os.path.isdir(path) or path.startswith(("/tests/", "/dev/")):
                continue
            if os.path.exists(path):
                wanted = path.startswith(WORKSPACE) and bool(language(path, read_text(path)))
            elif re.search(r"\.[a-z]\w{0,4}$", name) or os.path.dirname(path) != WORKSPACE:
                wanted = path in self.in_prompt or path == program_path
            else:
                read_by_grader = (
                    rf"(\b(cat|diff|cmp)|<|\s-[efs]|open\()\s*['\"]?({re.escape(WORKSPACE)}/)?{re.escape(name)}\b"
                )
                wanted = path in self.in_prompt and self.grader_has(read_by_grader)
            if wanted:
                targets.append(path)
        targets = [path for path in unique(targets) if path not in self.checks + self.protected + self.secret]
        if targets or self.takes_answer:
            return targets
        return [path for path in self.in_prompt if path.endswith((".py", ".sh")) and path not in self.checks]

    def _find_functions(self) -> list[str]:
        """The names that the grader may take from the agent's modules."""
        if not self.modules:
            return []
        names = re.findall(r"(?<![\w.])([A-Za-z_]\w*)\(", self.prompt)
        for path in self.modules:
            names += DEFINITION.findall(read_text(path) + "\n" + as_text(self.reference.get(path, b"")))
            module = re.escape(stem(os.path.dirname(path) if path.endswith("/__init__.py") else path))
            names += re.findall(rf"\b{module}\.(?!py\b)(\w+)", self.grader)
            for listed in re.findall(rf"\b{module}\s+import\s+(\([^)]*|[\w, ]+)", self.grader):
                names += re.findall(r"\w+", listed)
        used = set(re.findall(r"\w+", self.grader)) - set(keyword.kwlist)
        defined = "\n".join([self.prompt, *map(as_text, self.reference.values())])
        return [
            name
            for name in unique(names)
            if name in used and name.isidentifier() and (not hasattr(builtins, name) or f"def {name}(" in defined)
        ]
