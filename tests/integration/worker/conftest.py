import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path, url):
    """A project on each engine."""
    with Project(tmp_path, url) as project:
        yield project


@pytest.fixture
def sqlite_project(tmp_path):
    """A project on a SQLite file, for behavior that does not depend on the database."""
    with Project(tmp_path) as project:
        yield project
