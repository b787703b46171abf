"""SandboxFusion's official client, unchanged, and verl's requests, against `baton sandbox serve`."""

import asyncio
import base64

import pytest

from tests.sandbox.clients import KEY, call, client
from tests.sandbox.service import Service


@pytest.fixture(scope="module")
def service(programs, tmp_path_factory):
    with Service(programs, tmp_path_factory.mktemp("fusion"), key=KEY) as service:
        yield service


@pytest.fixture(scope="module")
def fusion(service):
    with client("sandbox_fusion", service) as module:
        module.set_endpoint(f"{service.url}/key/{KEY}")
        yield module


def run(fusion, code, language="python", endpoint="", **fields):
    return fusion.run_code(fusion.RunCodeRequest(code=code, language=language, **fields), endpoint, max_attempts=1)


def test_success_failure_and_timeout(fusion):
    reply = run(fusion, "import sys; print(input()[::-1]); print('é', file=sys.stderr)", stdin="abc\n")
    assert (reply.status, reply.compile_result) == ("Success", None)
    result = reply.run_result
    assert (result.status, result.return_code, result.stdout, result.stderr) == ("Finished", 0, "cba\n", "é\n")

    reply = run(fusion, r"printf 'a\xff'; exit 3", "bash")
    assert (reply.status, reply.run_result.return_code, reply.run_result.stdout) == ("Failed", 3, "a\ufffd")
    reply = run(fusion, "import time; time.sleep(1000)", run_timeout=0.2)
    assert (reply.status, reply.run_result.status, reply.run_result.return_code) == (
        "Failed",
        "TimeLimitExceeded",
        None,
    )
    assert run(fusion, "def test_it(): assert 1 == 2", "pytest", run_timeout=60).run_result.return_code == 1


def test_files_go_in_and_out_and_nothing_stays(fusion):
    files = {"./d/in": base64.b64encode(b"\0\xff").decode(), "skipped": None}
    reply = run(fusion, "cat d/in d/in >out; touch /tmp/left", "bash", files=files, fetch_files=["out", "skipped"])
    assert reply.files == {"out": base64.b64encode(b"\0\xff" * 2).decode()}
    assert run(fusion, "test ! -e out -a ! -e /tmp/left", "bash").status == "Success"


def test_a_key_may_come_in_the_url(fusion, service):
    host = service.url.removeprefix("http://")
    for endpoint in (f"http://x:{KEY}@{host}", f"http://{KEY}:@{host}", f"{service.url}/key/{KEY}/image/baton/base"):
        assert run(fusion, "echo 1", "bash", endpoint).run_result.stdout == "1\n"
    for endpoint in (service.url, f"{service.url}/key/wrong", f"http://x:wrong@{host}"):
        with pytest.raises(Exception, match="code 401"):
            run(fusion, "echo 1", "bash", endpoint)


def test_the_async_client(fusion):
    async def run_all():
        requests = [fusion.RunCodeRequest(code=f"print({n} ** 2)", language="python") for n in range(16)]
        return await asyncio.gather(*(fusion.run_code_async(request, max_attempts=1) for request in requests))

    assert [int(reply.run_result.stdout) for reply in asyncio.run(run_all())] == [n**2 for n in range(16)]


def test_the_request_of_verl(service):
    request = {"compile_timeout": 60, "run_timeout": 60, "stdin": None, "memory_limit_MB": 128, "language": "python"}
    request |= {"files": {}, "fetch_files": []}
    headers = {"Accept": "application/json", "Authorization": f"Bearer {KEY}"}
    status, reply = call(service, "POST", "/run_code", request | {"code": "print(len(b'x' * 2**20))"}, headers)
    assert (status, reply["status"], reply["run_result"]["stdout"]) == (200, "Success", "1048576\n")
    assert reply["run_result"]["execution_time"] > 0
    status, reply = call(service, "POST", "/run_code", request | {"code": "b'x' * 2**28"}, headers)
    assert (status, reply["status"], reply["run_result"]["status"]) == (200, "Failed", "Finished")


@pytest.mark.parametrize(
    ("prefix", "fields", "cause"),
    [
        ("", {"code": None}, "code is required"),
        ("", {"language": "cobol"}, "cobol"),
        ("", {"run_timeout": -1}, "run_timeout must be a number"),
        ("", {"files": {"f": "not base64!"}}, "files.f must be base64"),
        ("", {"fetch_files": [1]}, "fetch_files must be an array of strings"),
        ("/image//", {}, "not the name or id of an image"),
        ("/image/absent", {}, "unknown image"),
    ],
)
def test_a_bad_request_names_its_cause(service, prefix, fields, cause):
    status, reply = call(service, "POST", f"{prefix}/run_code", {"code": "", "language": "python"} | fields)
    assert status == 400 and cause in reply["message"]
