"""Images in prompts and in the output of commands, in real jobs."""

import base64
import contextlib
import json
import random
import shutil

import pytest

from tests.jobs.command import EXAMPLES, Baton
from tests.model import png

IMAGE_TOKEN = 388
SPAN = [IMAGE_TOKEN] * 8  # Two rows of two cells.
VISION = {
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "num_attention_heads": 2,
    "intermediate_size": 16,
    "patch_size": 4,
    "rope_theta": 10000,
    "downsample_ratio": 2,
    "max_image_tokens": 32,
    "min_pixels": 0,
}


def picture(seed, side=16):
    return png.encode(side, side, random.Random(seed).randbytes(side * side * 3))


def url(image):
    return "data:image/png;base64," + base64.b64encode(image).decode()


def task_with_file(image, **fields):
    return {"files": {"b64": base64.b64encode(image).decode()}, "setup": "base64 -d b64 > oak.txt", **fields}


def training_job(baton, model, *settings):
    """The tasks differ only in their images: one in the prompt, and one in the file that the model prints."""
    tasks = []
    for number in range(4):
        (baton.folder / f"{number}.png").write_bytes(picture(number))
        task = {"id": number, "prompt": "Sort oak.txt", "verify": "grep -qs ^pear $ANSWER_FILE"}
        tasks.append(task_with_file(picture(10 + number), images=f"{number}.png", **task))
    baton.write_lines("tasks.jsonl", tasks)
    (baton.folder / "job.toml").write_text(f"""
        model = {{path = {json.dumps(str(model))}, kv = "exact"}}
        tasks = [{{path = "tasks.jsonl"}}]
        agent = {{declare_tools = false, max_turns = 3, max_tokens = 30, max_context = 128, max_image_bytes = 9000}}
        train = {{steps = 3, prompts_per_step = 4, group_size = 4, learning_rate = 1e-4, max_staleness = 0}}
        worker = {{threads = 1, max_batch_tokens = 13}}
    """)
    return ["run", "job.toml", "--out", baton.run, *baton.overrides(*settings)]


def demonstrations():
    """Text of any length stands where the images will be, so that the model learns to pass over them."""
    dice = random.Random(0)
    call = {"type": "function", "function": {"name": "bash", "arguments": {"command": "cat oak.txt"}}}
    for _ in range(400):
        before, result = ("".join(dice.choices("0123456789#%&+=?@^~QXZ", k=dice.randint(4, 12))) for _ in range(2))
        asked = [{"role": "user", "content": before + "Sort oak.txt"}, {"role": "assistant", "tool_calls": [call]}]
        answer = {"role": "assistant", "content": dice.choice(["pear", "fig"])}
        yield {"messages": [*asked, {"role": "tool", "content": result}, answer]}


@pytest.fixture(scope="module")
def seeing_model(programs, tmp_path_factory):
    """A tiny V4.1 with a vision tower, which prints a file and then answers."""
    untrained = shutil.copytree(EXAMPLES / "quickstart/model", tmp_path_factory.mktemp("untrained") / "model")
    config = json.loads((untrained / "config.json").read_text())
    config["text_config"]["vocab_size"] = IMAGE_TOKEN + 1
    (untrained / "config.json").write_text(
        json.dumps(config | {"image_token_id": IMAGE_TOKEN, "vision_config": VISION})
    )
    with contextlib.closing(Baton(programs, tmp_path_factory.mktemp("seeing"))) as baton:
        baton.write_lines("demonstrations.jsonl", demonstrations())
        warm_start = "{path='demonstrations.jsonl', steps=60, batch_size=8, learning_rate=1e-2, schedule='linear'}"
        baton(*training_job(baton, untrained, "model.init=random", "train.steps=0", f"warm_start={warm_start}"))
        return (baton.run / "model").resolve()


@pytest.mark.slow
def test_a_killed_job_trains_on_its_images_to_the_same_bits(baton, seeing_model):
    from safetensors.numpy import load_file

    arguments = training_job(baton, seeing_model, "deterministic=true")
    baton(*arguments)
    expected = (baton.run / "model/model.safetensors").read_bytes()
    shutil.rmtree(baton.run)

    launcher = baton.start(*arguments, *baton.overrides("worker.max_batch_tokens=50"))
    baton.wait_for_steps(1)
    baton.kill(launcher.pid, *baton.processes().values())
    assert baton.status()["state"] != "finished"
    for image in baton.folder.glob("*.png"):
        image.unlink()
    baton("resume", baton.run)
    assert (baton.run / "model/model.safetensors").read_bytes() == expected
    assert max(line["logprob_gap_max"] for line in baton.metrics()) < 1e-3
    before, after = (load_file(folder / "model.safetensors") for folder in (seeing_model, baton.run / "model"))
    assert (before["vision.patch_embed.proj.weight"] != after["vision.patch_embed.proj.weight"]).any()

    baton.run = shutil.copytree(baton.run, baton.folder / "copy", symlinks=True)
    assert baton.json("verify", baton.run)["violations"] == []
    rollouts = baton.export()
    assert len(rollouts) == 48 and all(rollout["state"] == "finished" for rollout in rollouts)
    for rollout in rollouts:
        assert rollout["images"] == [url(picture(int(rollout["task"])))]
        assert all(rollout["tokens"][at : at + len(SPAN)] == SPAN for at in rollout["image_positions"])
    looked = [r for r in rollouts if r["turns"][0]["command"] == "cat oak.txt" and len(r["image_positions"]) == 2]
    assert len(looked) >= 8
    assert all(r["turns"][0]["image"] == url(picture(10 + int(r["task"]))) for r in looked)
    first_logprobs = {next(filter(None, r["logprobs"])) for r in looked if r["trained_at_step"] == 1}
    assert len(first_logprobs) > 1, "the model should notice that the prompts' images differ"
    assert baton.json("replay", baton.run, looked[0]["id"])["diverged_at"] is None


@pytest.mark.parametrize(
    "settings", [["train.checkpoint_activations=always"], ["train.lora.rank=2", "train.kl_weight=0.1"]]
)
def test_sampler_and_trainer_agree_with_replayed_routing(baton, seeing_model, settings):
    baton(*training_job(baton, seeing_model, "train.steps=2", "train.prompts_per_step=2", *settings))
    assert max(line["logprob_gap_max"] for line in baton.metrics()) < 1e-3
    assert any(len(rollout["image_positions"]) > 1 for rollout in baton.export())


def test_bad_and_large_images_are_messages_and_other_output_is_cut_as_ever(baton):
    commands = ["cat oak.txt", "head -c 200 oak.txt", "cat oak.txt /usr/bin/bash", "seq 500", "seq 50000", "echo 1"]
    cases = {"look": (task_with_file(picture(0), verify="true"), commands)}
    turns = baton.evaluate(cases, "max_output_bytes = 101\nmax_image_bytes = 5000")["look"]["turns"]
    assert baton.json("replay", baton.run, 0)["diverged_at"] is None
    assert [turn.get("image") for turn in turns] == [url(picture(0))] + [None] * 5
    assert turns[0]["output"].startswith("[image of 16x16 pixels")
    assert "truncated" in turns[1]["output"] and "the limit is 5000" in turns[2]["output"]
    shutil.rmtree(baton.run)
    plain = baton.evaluate(cases, "max_output_bytes = 101")["look"]["turns"]
    assert [turn["output"] for turn in turns[3:]] == [turn["output"] for turn in plain[3:]]


@pytest.mark.parametrize(
    ("images", "setting", "cause"),
    [
        (["0.png"], "seed=0", 'the task "a" of tasks has images, but the model'),
        ([url(picture(0))], "seed=0", "has no vision tower"),
        ([], "agent.max_image_bytes=1", "agent.max_image_bytes is set, but the model"),
        ([], "agent.max_image_bytes=100000000", "can be at most 67108864 with 16 rollouts"),
        (["0.png", "gone.png"], "seed=0", '"images[1]", gone.png: there is no such file'),
        (["job.toml"], "seed=0", "must be PNG or JPEG"),
        ([url(picture(0)[:300])], "seed=0", "truncated"),
        (["data:image/png;base64,*"], "seed=0", "valid Base64"),
    ],
    ids=range(8),
)
def test_unusable_images_are_refused_at_the_start(baton, images, setting, cause):
    arguments = training_job(
        baton, EXAMPLES / "quickstart/model", "model.init=random", "agent.max_image_bytes=0", setting
    )
    baton.write_lines("tasks.jsonl", [{"id": "a", "prompt": "Look.", "verify": "true", "images": images}])
    assert cause in baton(*arguments, status=2).stderr
    assert not baton.run.exists()
