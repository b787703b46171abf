import pytest

pytest.register_assert_rewrite("tests.harbor.task_folders")

from tests.harbor.task_folders import Harbor  # noqa: E402


@pytest.fixture(scope="session")
def shared_images(tmp_path_factory):
    """Storing and unpacking baton/base takes seconds, so the tests share it."""
    return tmp_path_factory.mktemp("harbor-images")


@pytest.fixture
def harbor(baton, shared_images):
    baton.environment["BATON_IMAGE_STORE"] = str(shared_images / "store")
    baton.environment["BATON_SCRATCH"] = str(shared_images / "scratch")
    return Harbor(baton)
