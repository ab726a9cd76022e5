from urllib.error import URLError

import pytest


@pytest.fixture(autouse=True)
def keras_cache(tmp_path_factory, monkeypatch):
    """An empty one, and no network to fill it from."""

    def offline(*_, **__):
        raise URLError("the tests are offline")

    home = tmp_path_factory.mktemp("keras")
    monkeypatch.setenv("KERAS_HOME", str(home))
    monkeypatch.setattr("urllib.request.urlopen", offline)
    (home / "models").mkdir()
    return home / "models"
