import pytest


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Node tests that come to one graph share a build, and no plan is left from an earlier run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRTCORE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
