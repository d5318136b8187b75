import pytest

from tests.integration.django.django_project import DjangoProject


@pytest.fixture
def django_project(tmp_path, url):
    """A project that has no `tasks.py` yet, on a database that is not migrated."""
    with DjangoProject(tmp_path / "project", url) as project:
        yield project
