"""Packs the bundle of tools/gpu_check from what Bazel knows of //tests/gpu:check.

LibTorch's C++ interface changes between versions, so whatever includes it travels as source, as do the CUDA kernels.
The other code travels as Bazel's objects, and the other libraries as they are in the prefix.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

TARGET = "//tests/gpu:check"
LIMIT_BYTES = 50_000_000
ROOT = Path(os.environ["BATON_ROOT"])
PREFIX = Path(os.environ["BATON_DEPS"]).resolve()
TORCH_HEADERS = {"ATen", "c10", "caffe2", "torch"}
TORCH_LIBRARIES = re.compile(r"torch|c10")


def output_of(*command: str | Path, folder: Path = ROOT) -> str:
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def bazel(command: str, *arguments: str) -> str:
    return output_of(ROOT / "tools/bazel", command, "--ui_event_filters=-info", *arguments)


def commands(mnemonic: str, targets: str) -> list[list[str]]:
    query = f"mnemonic({mnemonic}, {targets})"
    graph = bazel("aquery", "--output=jsonproto", "--include_param_files", "--noinclude_artifacts", query)
    actions: list[dict[str, Any]] = json.loads(graph)["actions"]
    return [
        action["arguments"] + [word for file in action.get("paramFiles", []) for word in file["arguments"]]
        for action in actions
    ]


class Bundle:
    def __init__(self) -> None:
        self.execroot = Path(bazel("info", "execution_root").strip())
        self.files: dict[str, Path] = {}
        self.sources: list[dict[str, Any]] = []
        self.objects: list[str] = []

    def add_source_file(self, name: str) -> str:
        """Generated files lie beside the written ones."""
        place = "src/" + re.sub(r"^bazel-out/[^/]+/bin/", "", os.path.normpath(name))
        self.files[place] = self.execroot / name
        return place

    def add_compilation(self, command: list[str]) -> None:
        source, output = command[command.index("-c") + 1], command[command.index("-o") + 1]
        flags = [
            word
            for before, word in zip(command, command[1:], strict=False)
            if word.startswith(("-D", "-I", "-iquote", "-isystem", "-std")) or before in ("-iquote", "-isystem")
        ]
        read = output_of(command[0], *flags, "-M", source, folder=self.execroot).replace("\\\n", " ").split()[1:]
        included = [Path(os.path.normpath(name)) for name in read]
        libraries = {
            path.relative_to(PREFIX / "include").parts[0]
            for path in included
            if path.is_relative_to(PREFIX / "include")
        }
        if not libraries & TORCH_HEADERS:
            self.objects.append(f"objects/{len(self.objects)}-{Path(output).name}")
            self.files[self.objects[-1]] = self.execroot / output
            return
        # Whole libraries, since another compiler may choose other headers of them.
        self.files |= {f"include/{name}": PREFIX / "include" / name for name in libraries - TORCH_HEADERS}
        for path in included:
            if not path.is_absolute():
                self.add_source_file(str(path))
        own = [word for word in command if re.fullmatch(r"-O\d|-D\w+(=\w+)?|-ffp-contract=\w+", word)]
        self.sources.append({"path": self.add_source_file(source), "flags": own})

    def add_library(self, file: Path) -> str:
        """Adds a shared library of the prefix and those that it needs. Returns its place."""
        header = output_of(PREFIX / "bin/x86_64-conda-linux-gnu-objdump", "-p", file)
        place: str = "lib/" + re.findall(r"SONAME\s+(\S+)", header)[0]
        if place not in self.files:
            self.files[place] = file.resolve()
            for needed in re.findall(r"NEEDED\s+(\S+)", header):
                if (PREFIX / "lib" / needed).exists():
                    self.add_library(PREFIX / "lib" / needed)
        return place


def pack(destination: Path) -> None:
    # Otherwise objects and generated files that the disk cache holds would stay there.
    bazel("build", "--remote_download_outputs=all", "--show_result=0", "--show_progress_rate_limit=30", TARGET)
    bundle = Bundle()
    link = commands("CppLink", TARGET)[0]
    for command in commands("CppCompile", f"deps({TARGET})"):
        output = command[command.index("-o") + 1]
        if output in link and "without_toolkit" not in output:
            bundle.add_compilation(command)
    names = dict.fromkeys(word[2:] for word in link if word.startswith("-l") and not TORCH_LIBRARIES.search(word))
    files = [PREFIX / "lib" / f"lib{name}.so" for name in names]
    libraries = [bundle.add_library(file) for file in files if file.exists()]
    for file in [*ROOT.glob("model/kernels/cuda/*.h"), ROOT / "model/kernels/cuda/launch.cu"]:
        bundle.add_source_file(str(file.relative_to(ROOT)))
    bundle.files |= {name: ROOT / "tools/gpu" / name for name in ["run.py", "torch_grpo.py"]}
    bundle.files["tiny-v41"] = ROOT / "model/testdata/tiny-v41"

    with tempfile.NamedTemporaryFile("w") as manifest, tarfile.open(destination, "w:gz", dereference=True) as archive:
        json.dump({"sources": bundle.sources, "objects": bundle.objects, "libraries": libraries}, manifest)
        manifest.flush()
        for place, file in (bundle.files | {"manifest.json": Path(manifest.name)}).items():
            archive.add(file, f"gpu-check/{place}")
    size = destination.stat().st_size
    if size > LIMIT_BYTES:
        sys.exit(f"baton: {destination} has {size} bytes, more than the limit of {LIMIT_BYTES}")
    print(f"{destination}: {size / 1e6:.1f} MB. Run it with: tar xf {destination.name} && python3 gpu-check/run.py")


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
