"""Puts Baton's protocol, compiled from ../proto, into the wheel and the source archive."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist


def add_protocol(root: str) -> None:
    descriptors = runpy.run_path(str(Path(__file__).parent / "baton/_descriptors.py"))
    (Path(root) / "baton" / descriptors["FILE_NAME"]).write_bytes(descriptors["load"]())


class BuildWithProtocol(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            add_protocol(self.build_lib)


class ArchiveWithProtocol(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        add_protocol(base_dir)


setup(cmdclass={"build_py": BuildWithProtocol, "sdist": ArchiveWithProtocol})
