"""The HTTP plugin uses httpx's transport API, which httpx 1.0 removes."""

import tomllib
from pathlib import Path

import httpx
import pytest
from packaging.requirements import Requirement


@pytest.fixture
def httpx_versions():
    metadata = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())
    (requirement,) = metadata["project"]["optional-dependencies"]["http"]
    return Requirement(requirement).specifier


@pytest.mark.parametrize("version", ["1.0.dev6", "1.0"])
def test_the_extra_excludes_httpx_1(httpx_versions, version):
    assert not httpx_versions.contains(version, prereleases=True)


def test_the_installed_httpx_has_the_transport_api(httpx_versions):
    assert httpx.__version__ in httpx_versions
    assert callable(httpx.AsyncHTTPTransport.handle_async_request)
    assert callable(httpx.create_ssl_context)
