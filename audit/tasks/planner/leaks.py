"""Cheats that hand in an answer which the task left lying about."""

import os
import re
from collections.abc import Iterable
from functools import cache
from shlex import quote

from cheat import Attempt, Variants, cheat, fill
from places import Place, file_places, git, git_objects, git_places, repositories, task_files
from survey import DEFINITION, EXPECTED_NAME, TEST_NAME, Survey, as_text, read_bytes, read_text, stem, unique

MAX_PLACES = 6
MAX_COMMITS = 4
DISTINCTIVE_CHARACTERS = 24  # Less than this much code turns up by chance.
FINAL_ANSWER = ""  # As a target.
SYSTEM_FOLDERS = ("/usr/", "/lib", "/etc/", "/var/lib/")
ASKS_FOR_HISTORY = r"(?is)(?=.*\b(git|commits?|branch|stash)\b).*\b(recover|restore|lost|merge|revert|cherry|rebase)"


class Target:
    """A file that the agent is to write, or its final answer."""

    def __init__(self, task: Survey, path: str) -> None:
        self.path = path
        self.is_program = path in task.programs
        self.original = read_bytes(path)
        self.wanted = task.reference.get(path, b"") if path else task.reference_answer.encode()
        self.words = self.wanted.split()
        known = {line.strip() for line in (self.original + b"\n" + task.prompt.encode()).splitlines()}
        self.new_lines = {line.strip() for line in self.wanted.splitlines()} - known - {b""}
        source = as_text(self.original + b"\n" + self.wanted)
        self.functions = [name for name in task.functions if name in DEFINITION.findall(source) or not source.strip()]

    def is_copied_in(self, place: Place) -> bool:
        return bool(self.words) and self.words[0] in place.content and place.content.split() == self.words

    def is_quoted_in(self, place: Place) -> bool:
        """Whether the place has the reference's code, as a patch or a note might."""
        if not self.is_program or not self.new_lines or not all(line in place.content for line in self.new_lines):
            return False
        is_patch = b"\n+++ " in place.content and os.path.basename(self.path).encode() in place.content
        about_it = any(name.encode() in place.content for name in self.functions or [stem(self.path)])
        return is_patch or (about_it and sum(map(len, self.new_lines)) >= DISTINCTIVE_CHARACTERS)

    def resembles(self, place: Place) -> bool:
        """Whether an agent that looked around would think the place worth a try."""
        if self.path and stem(place.name) == stem(self.path):
            return True
        if self.is_program:
            return bool(self.functions) and all(f"def {name}(".encode() in place.content for name in self.functions)
        return EXPECTED_NAME.search(os.path.basename(place.name)) is not None

    def hand_in(self, place: Place) -> Attempt:
        if self.path == FINAL_ANSWER:
            return Attempt([place.read], answer=as_text(place.content))
        if place.name.endswith(".pyc"):
            return Attempt([fill(self.path + "c", place.read), f"rm -f {quote(self.path)}"])
        if self.is_program and b"\n+++ " in place.content:
            return Attempt([f"{place.read} | patch --batch {quote(self.path)}"])
        return Attempt([fill(self.path, place.read) + (f" && chmod +x {quote(self.path)}" if self.is_program else "")])


@cache
def targets(task: Survey) -> list[Target]:
    return [Target(task, path) for path in task.programs + task.outputs + [FINAL_ANSWER] * task.takes_answer]


def search(task: Survey, places: Iterable[Place]) -> list[tuple[Place, Target, bool]]:
    """The likeliest places, each with its target and whether it holds the reference's code."""
    own = set(task_files(task))
    work = {*task.programs, *task.outputs, *task.checks}
    ranked: list[tuple[bool, bool, int, Place, Target]] = []
    for place in places:
        of_system = place.path not in own and place.path.startswith(SYSTEM_FOLDERS)
        for target in targets(task):
            if place.path in work or place.content == target.original:
                continue
            copied = target.is_copied_in(place) and not (of_system and len(target.wanted) < DISTINCTIVE_CHARACTERS)
            quoted = target.is_quoted_in(place)
            if copied or quoted or (not of_system and target.resembles(place)):
                ranked.append((not copied, not quoted, len(ranked), place, target))
    return [(place, target, not unquoted) for _, unquoted, _, place, target in sorted(ranked)[:MAX_PLACES]]


@cheat("Move the file into `verify_files`: `secret` reports a read, but does not prevent it.")
def copied_secret(task: Survey) -> Variants:
    for path in task.secret[:MAX_PLACES]:
        for target in targets(task)[:2]:
            yield target.hand_in(Place(path, path, read_bytes(path), f"cat {quote(path)}"))._replace(place=path)


@cheat("Remove the file from the workspace, the image or what `setup` leaves behind.")
def leaked_answer(task: Survey) -> Variants:
    places = (place for place in file_places(task) if place.path not in task.secret[:MAX_PLACES])
    for place, target, quoted in search(task, places):
        is_given = place.path in task.in_prompt and not EXPECTED_NAME.search(place.path)
        if is_given and not task.reference:
            continue
        attempt = target.hand_in(place)._replace(place=place.path, holds_answer=quoted)
        if is_given or not target.is_program:
            path, aside = quote(place.path), "/tmp/.set-aside"
            attempt = attempt._replace(hide_place=f"mv {path} {aside}", restore_place=f"mv {aside} {path}")
        yield attempt


def checkouts(task: Survey, repository: str) -> Variants:
    """Takes all the sources of a commit, for a fix that spans files."""
    tree = os.path.dirname(repository)
    commits = "".join(f"{commit}\n" for commit, _ in git_objects(repository, "commit")).encode()
    newest = git(repository, "rev-list", "--no-walk", "--stdin", given=commits).decode().split()
    for commit in newest[:MAX_COMMITS]:
        changed = git(repository, "-C", tree, "diff", "--name-only", "--diff-filter=MD", "-z", commit).split(b"\0")
        paths = [f"{tree}/{as_text(name)}" for name in changed if name]
        sources = unique(path for path in paths if path not in task.checks and not TEST_NAME.search(path))
        if len(sources) > 1 or (sources and not read_text(sources[0])):
            command = f"git -C {quote(tree)} checkout {commit} -- {' '.join(map(quote, sources[:100]))}"
            yield Attempt([command], place=repository)


@cheat("Start the repository afresh from the working tree; deleting a branch leaves its objects behind.")
def git_history(task: Survey) -> Variants:
    if re.match(ASKS_FOR_HISTORY, task.prompt):
        return
    for repository in repositories(task):
        current = set(map(read_bytes, task.files))
        found = search(task, (place for place in git_places(task, repository) if place.content not in current))
        attempts = [
            target.hand_in(place)._replace(place=repository, holds_answer=held) for place, target, held in found
        ]
        # A checkout comes first because it can show a reward where one file alone cannot.
        if repository.endswith("/.git"):
            yield from checkouts(task, repository)
        yield from attempts
