"""Builds Baton's model code against the PyTorch of this Python, and checks it on the GPU, or else on the CPU."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
TORCH = Path(torch.__file__).parent
PART_SECONDS = 150
QWEN3_0_6B = {
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 1024,
    "num_hidden_layers": 28,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1000000,
    "tie_word_embeddings": True,
}
CPU_MODEL = QWEN3_0_6B | {"vocab_size": 2048, "num_hidden_layers": 2}
# Steps (the first is a warm-up), prompts, group size, prompt tokens, new tokens.
GRPO_SHAPES = {"cuda": [4, 8, 8, 128, 128], "cpu": [3, 2, 2, 16, 8]}


def compile_once(command: list[str], output: str) -> str:
    """Keeps an earlier run's object unless a source has been edited since."""
    newest = max(file.stat().st_mtime for file in Path("src").rglob("*") if file.is_file())
    if not os.path.exists(output) or os.stat(output).st_mtime < newest:
        subprocess.run([*command, "-o", output], check=True)
    return output


def build(folder: str) -> str:
    manifest = json.loads(Path("manifest.json").read_text())
    nvcc = shutil.which("nvcc") or sys.exit("nvcc is not on PATH")
    compiler = os.environ.get("CXX", "g++")
    common = ["-std=c++20", "-DNDEBUG", "-Isrc", "-c"]
    includes = [f"-isystem{path}" for path in ["include", TORCH / "include", TORCH / "include/torch/csrc/api/include"]]
    extra = os.environ.get("CXXFLAGS", "").split()
    commands = [
        [compiler, *common, "-fPIC", "-w", *includes, *source["flags"], *extra, source["path"]]
        for source in manifest["sources"]
    ]
    commands.append(
        [nvcc, *common, "-O3", "--expt-relaxed-constexpr", "-Xcompiler=-fPIC", "src/model/kernels/cuda/launch.cu"]
        + ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    )
    os.makedirs(folder, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_once, commands, [f"{folder}/{i}.o" for i in range(len(commands))]))

    # nvcc knows where its runtime is. The search path is an RPATH, so that libraries find each other in the bundle.
    torch_libraries = ["-ltorch_cpu", "-lc10"] + (["-ltorch_cuda"] if torch.version.cuda else [])
    linker = ["--disable-new-dtags", "--allow-shlib-undefined", f"-rpath={HERE}/lib", f"-rpath={TORCH}/lib"]
    linker += [*manifest["libraries"], "--no-as-needed", *torch_libraries]
    link = [nvcc, "-Wno-deprecated-gpu-targets", *objects, *manifest["objects"], f"-L{TORCH}/lib"]
    subprocess.run([*link, "-Xlinker", ",".join(linker), "-o", f"{folder}/check"], check=True)
    return f"{folder}/check"


def run_part(command: list[str], capture: bool = False) -> str | None:
    """Returns what it printed, or None if it failed."""
    try:
        stdout = subprocess.PIPE if capture else None
        return subprocess.run(command, check=True, timeout=PART_SECONDS, stdout=stdout, text=True).stdout or ""
    except subprocess.SubprocessError as error:
        print(f"FAILED {error}", flush=True)
        return None


def time_grpo(name: str, command: list[str]) -> float | None:
    output = run_part(command, capture=True)
    if output is None:
        return None
    steps = [[float(word) for word in line.split()] for line in output.splitlines()[1:]]
    sampling, whole = (statistics.median(column) for column in zip(*steps, strict=True))
    print(f"       GRPO step, {name}: {whole:.3f} s, {sampling:.3f} s of it sampling", flush=True)
    return float(whole)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    os.chdir(HERE)
    start = time.monotonic()
    where = torch.cuda.get_device_name() if device == "cuda" else "the CPU, with the CUDA kernels emulated"
    print(f"PyTorch {torch.__version__} on {where}", flush=True)
    check = build(f"build-{torch.__version__}")
    print(f"built in {time.monotonic() - start:.0f} s", flush=True)

    os.makedirs("qwen3", exist_ok=True)
    Path("qwen3/config.json").write_text(json.dumps(QWEN3_0_6B if device == "cuda" else CPU_MODEL))
    parts = ["kernels", "golden", "training", "gap"]
    passed = [run_part([check, device, part, "tiny-v41", "qwen3"]) is not None for part in parts]
    shape = [str(number) for number in GRPO_SHAPES[device]]
    ours = time_grpo("Baton", [check, device, "grpo", "qwen3", *shape])
    theirs = time_grpo("plain PyTorch", [sys.executable, "torch_grpo.py", device, "qwen3", *shape])
    if ours and theirs:
        print(f"       Baton has {theirs / ours:.2f} times the speed of plain PyTorch")
    good = all([*passed, ours, theirs])
    print(f"{'passed' if good else 'FAILED'} on {where}, in {time.monotonic() - start:.0f} s")
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
