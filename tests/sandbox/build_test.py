"""`baton image build`"""

import contextlib
import json
import random
import signal
import subprocess
import tarfile
import uuid

import pytest

from tests.sandbox.image_files import Blobs, Images, Link, compress, tar_of, write_tree
from tests.sandbox.machines import machine  # noqa: F401
from tests.sandbox.registries import Registries, serve


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Shared, so that baton/base is stored once."""
    return tmp_path_factory.mktemp("builds")


class Builds(Images):
    def arguments(self, dockerfile, files=None):
        write_tree(self.folder / "context", {"Dockerfile": dockerfile, **(files or {})})
        self.name = uuid.uuid4().hex
        return ["build", "context", "-t", self.name]

    def build(self, dockerfile, *options, files=None):
        return self(*self.arguments(dockerfile, files), *options)

    def variables(self, dockerfile, *options):
        return dict(entry.split("=", 1) for entry in self.build(dockerfile, *options)["environment"])


@pytest.fixture
def builds(programs, tmp_path, store):
    return Builds(programs, tmp_path, store)


def test_run_in_each_form(builds):
    dockerfile = r"""# syntax=docker/dockerfile:1
ARG BASE=baton/base FLAVOUR=plain
FROM --platform=$BUILDPLATFORM ${BASE}
LABEL a=b
EXPOSE 80
VOLUME /data
HEALTHCHECK --interval=5s CMD true
USER nobody
ARG FLAVOUR
ARG SIZE=small HIDDEN=argument
ENV HIDDEN=variable
WORKDIR /data
workdir in
run echo "$FLAVOUR $SIZE $HIDDEN [$BASE] $PWD" \
  # A comment, and then an empty line.

  $((1 << 2)) > ../shell
RUN ["python3", "-c", "import sys; open('../exec', 'w').write(sys.argv[1])", "$SIZE"]
RUN <<EOF
# Not a comment of the Dockerfile.
echo $SIZE > ../script
EOF
RUN --mount=type=cache,target=/cache/pip cat <<-'A' > ../one && cat << B > /cache/pip/two && mv /cache/pip/two ..
	$SIZE
	A
$SIZE
B
RUN <<EOF
#!/usr/bin/env python3
open("../python", "w").write("yes")
EOF
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN false | true; echo -n $? > ../bash; rm /usr/bin/git; sleep 1000 &
CMD ["dropped"]
CMD serve $PORT
ENTRYPOINT ["tini", "--"]
"""
    built = builds.build(dockerfile, "--build-arg", "SIZE=large")
    assert builds.tree(builds.name) == {
        "in": None,
        "shell": "plain large variable [] /data/in 4\n",
        "exec": "$SIZE",
        "script": "large\n",
        "one": "$SIZE\n",
        "two": "large\n",
        "python": "yes",
        "bash": "1",
    }
    assert (built["folder"], built["environment"], built["entry_point"]) == (
        "/data/in",
        ["HIDDEN=variable"],
        ["tini", "--"],
    )
    assert built["command"] == ["/bin/bash", "-o", "pipefail", "-c", "serve $PORT"]
    builds.baton("sandbox", "run", "--image", builds.name, "--", "git", status=127)


def test_a_step_is_run_again_only_if_what_it_rests_on_changes(builds):
    dockerfile = "FROM baton/base\nRUN date +%N > /0\nCOPY *.txt /data/\nARG A\nRUN date +%N > /1\n"

    def cached(*options, text=dockerfile, **files):
        built = builds.build(text, *options, files={f"{name}.txt": content for name, content in files.items()})
        ids.append(built["id"])
        return [step["cached"] for step in built["steps"]]

    ids = []
    assert cached(a="1") == [False, False, False]
    (builds.folder / "context/other").write_text("not copied")
    windows = ("# A comment\n" + dockerfile).replace("\n", "\r\n").encode("utf-16")
    assert cached("--build-arg", "http_proxy=http://127.0.0.1:1", text=windows, a="1") == [True, True, True]
    assert ids[0] == ids[1]
    assert cached("--build-arg", "A=1") == [True, True, False]
    assert cached(a="2") == [True, False, False]
    (builds.folder / "context/a.txt").chmod(0o755)
    assert cached() == [True, False, False]
    assert cached("--no-cache") == [False, False, False]


def test_stages(builds):
    dockerfile = """
FROM baton/base AS Maker
ENV KEPT=1
RUN mkdir -p /out/old && echo -n 1 > /out/gone && echo -n 2 > /out/old/a && ln -s /out/made /link
FROM absent.invalid/never-fetched AS unused
RUN --mount=type=secret,id=x false
FROM maker AS second
RUN rm -r /out/gone /out/old && mkdir /out/old && echo -n $KEPT > /out/made
FROM scratch
COPY --from=second /out /data/second
COPY --from=0 out/g* /link* /data/first/
COPY --from=second /link /lib/os-release /data/
"""
    assert builds.build(dockerfile)["environment"] == []
    tree = builds.tree(builds.name)
    assert "NAME=" in tree.pop("os-release")
    assert tree == {
        "second": None,
        "second/old": None,
        "second/made": "1",
        "first": None,
        "first/gone": "1",
        "link": "1",
    }
    built = builds.build(dockerfile, "--target", "maker")
    assert (built["environment"], [step["cached"] for step in built["steps"]]) == (["KEPT=1"], [True])


def test_copy_and_add(builds):
    archive = tar_of({"é/a": "1", "b": Link("é/a", tarfile.LNKTYPE), "up": Link("../../.."), "up/data/through": "2"})
    files = {"a.txt": "a", "b c.txt": "b", "src/in/x": "x", "src/l": Link("in/x"), "t.tgz": compress(archive, "gzip")}
    dockerfile = """FROM scratch
WORKDIR /data
ARG WHO=me
COPY *.txt absent* globbed/
COPY --chown=1:1 --link ["b c.txt", "renamed $WHO"]
COPY a.txt globbed/../globbed
COPY src tree
COPY src/l .
ADD t.tgz unpacked
ADD a.txt ./added
COPY <<one <<-"two" here/
"$WHO" \\$WHO \\n
one
\t$WHO
two
COPY --chmod=750 a.txt /modes/octal
COPY --chmod=u=rwX,go= src /modes/letters
"""
    builds.build(dockerfile, files=files)
    assert {path: content for path, content in builds.tree(builds.name).items() if content is not None} == {
        "globbed/a.txt": "a",
        "globbed/b c.txt": "b",
        "renamed me": "b",
        "tree/in/x": "x",
        "tree/l": "-> in/x",
        "l": "x",
        "unpacked/é/a": "1",
        "unpacked/b": "1",
        "unpacked/up": "-> ../../..",
        "through": "2",
        "added": "a",
        "here/one": '"me" $WHO \\n\n',
        "here/two": "$WHO\n",
    }
    assert builds.shell(builds.name, "cd /modes; stat -c %a octal letters/in letters/in/x").split() == [
        "750",
        "700",
        "600",
    ]


def test_a_destination_follows_the_links_of_the_image(builds):
    files = {"tool": "#!/bin/sh\ncat /usr/lib/a /usr/lib/b /usr/sbin/c", "a": "a", "root/lib/b": "b"}
    steps = "COPY --chmod=+x tool /bin/\nCOPY a /lib\nCOPY root /\nADD c.tar /\nCOPY a /root/\nWORKDIR /lib/w"
    builds.build("FROM baton/base\n" + steps, files=files | {"c.tar": tar_of({"sbin/c": "c"})})
    output = builds.shell(builds.name, "tool; readlink /bin /lib /sbin; stat -c %a /root /usr/lib/w")
    assert output.split() == ["abcusr/bin", "usr/lib", "usr/sbin", "700", "755"]


def test_dockerignore(builds):
    rules = (
        "# keep\n/secret\n**/*.pyc\n*.md\n!README*.md\nREADME-secret.md\nbuild\n!build/**/keep\ndocs/**\n./a/../t?p/\n"
    )
    shown = ["README.md", "in/secret", "in/x.md", "build/deep/keep", "# keep"]
    hidden = ["secret", "x.pyc", "in/deep/y.pyc", "x.md", "README-secret.md", "build/other/x", "docs/a/b", "tmp/x"]
    files = dict.fromkeys(shown + hidden, "") | {
        ".dockerignore": "\ufeff" + rules.replace("\n", "\r\n") + "Dockerfile\n.d*"
    }
    builds.build("FROM scratch\nCOPY . /data", files=files)
    assert set(builds.tree(builds.name)) == {*shown, "in", "in/deep", "build", "build/deep", "docs"}
    assert "line 2: secret is not in the context" in builds.error(*builds.arguments("FROM scratch\nCOPY secret /"))
    write_tree(builds.folder, {"own": "FROM scratch\nCOPY . /data", "own.dockerignore": "*\n!secret"})
    builds.build("", "-f", "own")
    assert builds.tree(builds.name) == {"secret": ""}


def test_nothing_outside_the_context_is_read(builds, tmp_path):
    outside = write_tree(tmp_path / "outside", {"secret": "hush"})
    links = {"absolute": Link(f"{outside}/secret"), "relative": Link("../outside"), "loop": Link("loop")}
    write_tree(tmp_path / "context", {f"links/{name}": link for name, link in links.items()} | links)
    for source in ("../outside/secret", f"{outside}/secret", "absolute", "relative/secret", "relative"):
        assert "is not in the context" in builds.error(*builds.arguments(f"FROM scratch\nCOPY {source} /data/"))
    assert "too many links" in builds.error(*builds.arguments("FROM scratch\nCOPY loop /"))
    for dockerfile in (f"FROM {outside}", f"FROM scratch\nCOPY --from={outside} secret /"):
        assert "is not an image's name" in builds.error(*builds.arguments(dockerfile))
    builds.build("FROM scratch\nCOPY links relative/* ../outside/* /data/")
    assert builds.tree(builds.name) == {name: f"-> {link.target}" for name, link in links.items()}


def test_variables_expand_as_in_bash(builds):
    draw = random.Random(5)

    def word(depth):
        name, pattern = (
            draw.choice(["FULL", "EMPTY", "UNSET"]),
            draw.choice(["a", "*a", "b*", "?", "*.", r"\*", "[ab]"]),
        )
        forms = ["x", "'$FULL '", r"\$", f'"${name} \\" "', f"${name}-", f"${{{name}}}"]
        forms += [f"${{FULL{sign}{pattern}}}" for sign in ("#", "##", "%", "%%")]
        forms += [f"${{FULL{sign}{pattern}/z}}" for sign in ("/", "//")]
        if depth:
            forms += [f"${{{name}{sign}{word(depth - 1)}}}" for sign in ("-", ":-", "+", ":+")]
        return "".join(draw.choices(forms, k=draw.randint(1, 3)))

    settings = ["FULL='ab.a*b a.'", "EMPTY="] + [f"V{index}={word(2)}" for index in range(300)]
    script = "set -a\n" + "\n".join(settings) + "\nexec env"
    expected = dict(
        line.split("=", 1) for line in subprocess.check_output(["bash", "-c", script], env={}, text=True).splitlines()
    )
    ours = builds.variables("FROM scratch\n" + "".join(f"ENV {setting}\n" for setting in settings))
    assert len(ours) == 302 and ours == {name: expected[name] for name in ours}


def test_forms_of_env(builds):
    dockerfile = "# escape=`\nFROM scratch\nARG TARGETARCH\nENV A=1\nENV A=2 B=$A `\n C=c:\\d` e\n"
    dockerfile += "ENV D two  'w'ords $TARGETARCH\n"
    variables = builds.variables(dockerfile + "ENV PATH=/kit:$PATH\nENV PATH=/more:${PATH} E=$PATH")
    assert variables.pop("E").startswith("/kit:/usr/local/sbin:")
    assert variables == {"A": "2", "B": "1", "C": "c:\\d e", "D": "two  words amd64", "PATH": "/more:/kit:$PATH"}


def test_from_a_registry_once(builds, tmp_path):
    blobs = Blobs()
    with contextlib.ExitStack() as stack:
        registries = Registries(write_tree(tmp_path / "registry", {}), stack)
        top = blobs.image({"data/a": "1"}, Env=["PATH=/own"], WorkingDir="/data", Cmd=["inherited"])
        registries.push("app:1", blobs, top)
        dockerfile = f'FROM {registries.open}/app:1@{top["digest"]}\nENV PATH=$PATH:/more\nCOPY b .\nENTRYPOINT ["e"]'
        first = builds.build(dockerfile, files={"b": "2"})
    assert builds.build(dockerfile)["id"] == first["id"]
    assert (first["environment"], first["command"]) == (["PATH=/own:/more"], [])
    assert builds.tree(builds.name) == {"a": "1", "b": "2"}


def test_the_network_of_run(builds):
    with serve(lambda _: (200, {}, b"")) as server:
        connect = f"bash -c ': >/dev/tcp/{server.host.replace(':', '/')}'"
        for flag, options in [("", []), ("", ["--no-network"]), ("--network=none", ["--allow", server.host])]:
            arguments = builds.arguments(f"FROM baton/base\nRUN {flag} {connect}")
            assert "Connection refused" in builds.error(*arguments, *options, status=1)
        builds.build(f"FROM baton/base\nRUN {connect}", "--allow", server.host)


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["docker", "cluster"], indirect=True)
def test_without_privileges(machine):  # noqa: F811
    dockerfile = """FROM baton/base
RUN rm -r /var/lib /etc/hosts; mkdir /var/lib
WORKDIR /var/lib/made
RUN <<EOF
#!/bin/sh
printf 1 > a; chmod 0 a
EOF
FROM baton/base
COPY --from=0 --chmod=a+r /var/lib /etc/hosts* /dev/shm* /data/
"""
    write_tree(machine.folder, {"context/Dockerfile": dockerfile})
    progress = machine("image", "build", "context", "-t", "own").stderr
    assert ("Sandboxes have no network" in progress) == (machine.kind == ["docker"])
    assert machine.bash("find /data -type f; cat /data/made/a", "--image", "own") == "/data/made/a\n1"


def test_a_failed_or_interrupted_step_leaves_no_image(builds):
    error = builds.error(*builds.arguments("FROM baton/base\n\nRUN printf 'out\\033[2J'; exit 3"), status=1)
    assert "\nout\\x1b[2J\n" in error and "Dockerfile: line 3: the command ended with status 3" in error
    assert "cannot run absent" in builds.error(*builds.arguments('FROM baton/base\nRUN ["absent"]'), status=1)
    argv = [builds.program, "image", *builds.arguments("FROM baton/base\nRUN echo begun; sleep 1000")]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, cwd=builds.folder, env=builds.environment, text=True) as build:
        assert "begun\n" in build.stderr
        build.send_signal(signal.SIGTERM)
        assert (build.wait(60), build.stderr.read()) == (1, "baton: interrupted\n")
    assert f"{builds.name}:latest" not in builds.names()


@pytest.mark.parametrize(
    ("dockerfile", "cause"),
    [
        ("# nothing", "it has no FROM"),
        ("RUN true", "line 1: only ARG"),
        ("FROM --platform=linux/arm64 python", "line 1: --platform=linux/arm64 is not supported"),
        ("FROM $ABSENT", "line 1: the image's name is empty"),
        ("FROM scratch\n\n# x\nCOPI a \\\n b", "line 4: there is no instruction COPI; the nearest is COPY"),
        ("FROM baton/base\nRUN echo ran\nONBUILD RUN true", "line 3: ONBUILD is not supported"),
        ("FROM scratch\nRUN --mount=type=secret,id=a true", "line 2: RUN --mount=type=secret is not supported"),
        ("FROM scratch\nCOPY --parents a b", "line 2: COPY --parents is not supported"),
        ("FROM scratch\nADD http://127.0.0.1:1/a /", "line 2: a source on the network"),
        ("FROM scratch\nRUN <<EOF\ntrue", 'line 2: no line "EOF"'),
        ("FROM scratch\nRUN true", "line 2: there is nothing to run it with"),
        ("FROM scratch\nCOPY --from=later a /\nFROM scratch AS later\nCOPY --from=0 a /", "line 2: --from=later"),
        ("FROM scratch AS a\nFROM scratch AS A", "line 2: there is a stage"),
        ("FROM scratch\nCOPY a Dockerfile /b", "line 2: with several sources"),
        ("FROM scratch\nCOPY a /a\nCOPY a /a/b/c", "line 3: /a is a file"),
        ("FROM scratch\nCOPY a /.wh.etc", "line 2: a layer cannot hold"),
        ("FROM scratch\nCOPY --chmod=99 a /", "line 2: --chmod=99"),
        ("FROM scratch\nENV A='b", "line 2: a ' is not closed"),
        ("FROM scratch\nENV A=${B:?'say what'}", "line 2: B: say what"),
        ("FROM scratch\nENV A=" + "${A:-" * 10_000, "nested more than"),
        ("FROM scratch\nENV A=x\n" + "ENV A=$A$A\n" * 60, "exceed 100000 bytes"),
        ("FROM scratch\nSHELL bash", "line 2: SHELL takes a JSON array"),
        ("# syntax=example.com/other\nFROM scratch", "line 1: no syntax but"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_with_its_line(builds, dockerfile, cause):
    error = builds.error(*builds.arguments(dockerfile, {"a": ""}))
    assert "baton: context/Dockerfile: " in error and cause in error and "\nran\n" not in error


def test_at_most_128_layers(builds, tmp_path):
    blobs = Blobs()
    builds("import", write_tree(tmp_path / "tall", blobs.layout({"tall:127": blobs.image(*[{"a": ""}] * 127)})))
    error = builds.error(*builds.arguments("FROM tall:127\nWORKDIR /one\nWORKDIR /two"))
    assert "line 3: an image has at most 128 layers" in error


def test_mangled_dockerfiles_end_in_a_result(builds):
    draw = random.Random(9)
    pieces = [
        "\\\n",
        "\n",
        " ",
        "'",
        '"',
        "$",
        "${A",
        "}",
        "/",
        "#",
        "<<",
        "<<-A",
        "A",
        "=",
        "[",
        json.dumps(["a", ""]),
        "*",
        "..",
        "--",
    ]
    for _ in range(20):
        lines = [draw.choice(["ENV", "ARG", "COPY", "WORKDIR", "CMD"]) + " " + "".join(draw.choices(pieces, k=6))]
        argv = [
            builds.program,
            "image",
            *builds.arguments("\n".join(["FROM scratch", *lines, "A"][: draw.randint(2, 3)])),
        ]
        result = subprocess.run(argv, capture_output=True, cwd=builds.folder, env=builds.environment, timeout=120)
        assert result.returncode in (0, 2), (lines, result.stderr)
