"""The backend in a real project. The assertions are in `project_files`, to start few processes."""

from pathlib import Path

import pytest
import sqlalchemy as sa

FILES_DIRECTORY = Path(__file__).with_name("project_files")

pytestmark = pytest.mark.only("sqlite", "postgresql", "mariadb", reason="Django's own databases")


@pytest.fixture
def project(django_project):
    for name in "tasks", "tests":
        source = (FILES_DIRECTORY / f"shop_{name}.py").read_text()
        django_project.write_file(f"shop/{name}.py", source)
    return django_project


def test_backend_implements_the_tasks_api(project):
    project.write_settings('TASKS["default"]["QUEUES"] = ["default", "mail"]')
    path = str(FILES_DIRECTORY / "check_backend.py")
    output = project.run_script(f"""
        import sys
        sys.argv[1:] = [{project.url!r}]
        exec(compile(open({path!r}).read(), {path!r}, "exec"))
    """)
    assert "Workers will not run __main__.check_options" in output
    assert output.count("Workers will not run") == 1


def test_django_test_runner_uses_only_the_test_database(project, engine):
    output = project.run_manage("test", "shop.tests", "--noinput", "--parallel", 2)
    assert "Ran 14 tests" in output
    assert sa.inspect(engine).get_table_names() == []


@pytest.mark.only("sqlite")
def test_pytest_django_uses_only_the_test_database(project, engine):
    project.write_file(
        "test_functions.py",
        """
        import pytest
        from shop.tasks import create_order_async
        from taskqueue.django import get_queue
        from taskqueue.testing import run_all

        with pytest.raises(RuntimeError, match="Database access not allowed"):
            get_queue().admin.counts()  # During collection.

        def test_with_database(db):
            create_order_async.enqueue("a")
            assert run_all(get_queue()).completed == 2

        def test_without_database():
            with pytest.raises(RuntimeError, match="Database access not allowed"):
                create_order_async.enqueue("a")
    """,
    )
    output = project.start_python("-m", "pytest", "shop/tests.py", "test_functions.py").wait()
    assert "16 passed" in output
    assert sa.inspect(engine).get_table_names() == []


def test_data_migration_enqueues_on_a_new_database(django_project):
    django_project.write_file("shop/migrations/__init__.py", "")
    django_project.write_file(
        "shop/migrations/0001_backfill.py",
        """
        from django.db import migrations
        from shop.tasks import backfill

        class Migration(migrations.Migration):
            operations = [migrations.RunPython(lambda *_: backfill.enqueue())]
    """,
    )
    django_project.write_file(
        "shop/tasks.py",
        """
        from django.tasks import task
        from taskqueue import TaskQueueError

        @task
        def backfill(): ...

        try:
            backfill.enqueue()  # During django.setup(), and before migrate.
        except TaskQueueError as error:
            print(error)
    """,
    )
    output = django_project.run_script("""
        from django.core.management import call_command
        from taskqueue.django import get_queue

        call_command("migrate")
        assert get_queue().process_pending_tasks().completed == 1
    """)
    assert "Run `manage.py migrate`." in output
    assert output.count("RuntimeWarning: The task queue's database was accessed during") == 1


def test_own_connections_use_the_database_options(django_project, engine, server):
    options, sql, expected = {
        "sqlite": ({"init_command": "PRAGMA cache_size = 7;"}, "PRAGMA cache_size", 7),
        "postgresql": (
            {"options": "-c search_path=other", "assume_role": engine.url.username},
            "SELECT current_schema() || ' ' || current_setting('role')",
            f"other {engine.url.username}",
        ),
        "mysql": ({"init_command": "SET @marker = 7"}, "SELECT @marker", 7),
    }[server.family]
    if server.family == "postgresql":
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE SCHEMA other")
    django_project.write_settings(f"""
        DATABASES["queue"] = DATABASES["default"] | {{"OPTIONS": {options!r}}}
        DATABASES["default"] = {{}}
        TASKS["default"]["OPTIONS"] = {{"database": "queue", "imports": ["jobs"]}}
        USE_TZ = False
    """)
    django_project.write_file(
        "jobs.py",
        """
        from django.tasks import task
        from taskqueue import current_task

        @task
        def read_setting(sql):
            return current_task().connection.exec_driver_sql(sql).scalar()
    """,
    )
    output = django_project.run_script(f"""
        from django.core.management import call_command
        from datetime import datetime, timedelta
        from jobs import read_setting
        from taskqueue.django import get_queue

        call_command("migrate", database="queue")
        result = read_setting.using(run_after=datetime.now()).enqueue({sql!r})
        get_queue().process_pending_tasks()
        result.refresh()
        assert result.return_value == {expected!r}, result
        assert result.enqueued_at <= result.finished_at <= datetime.now() + timedelta(seconds=1)
    """)
    assert "Workers will not run" not in output


@pytest.mark.only("sqlite")
def test_system_checks_report_invalid_settings(django_project):
    django_project.write_settings("""
        import django.tasks

        class Router:
            def allow_migrate(self, db, app_label, **hints):
                return False

        INSTALLED_APPS = []
        DATABASE_ROUTERS = [Router()]
        DATABASES["default"]["OPTIONS"] = {}
        TASKS["typo"] = TASKS["default"] | {"OPTIONS": {"max_retry": 1}}
        TASKS["alias"] = TASKS["default"] | {"OPTIONS": {"database": "missing"}}
    """)
    output = django_project.run_manage("check", exit_code=1)
    for text in "E001", "W001", "W002", "Did you mean 'max_retries'", "must be an alias":
        assert text in output
