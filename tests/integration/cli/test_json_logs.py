"""`--log-format json`."""

import json

import pytest

from tests.support.project import Project

MODULE = """
    import logging, warnings

    @queue.handler(max_retries=0)
    def noisy(payload):
        extra = {"ratio": float("nan"), "keys": {(1, 2): 3}, "order": 7}
        logging.getLogger("shop").warning("two\\nlines \\x1b[0m", extra=extra)
        warnings.warn("deprecated")
        raise ValueError("refused")
"""


@pytest.mark.parametrize("configuration", ["", "logging.basicConfig(format='text %(message)s')"])
def test_every_line_is_a_json_record_of_the_task(tmp_path, configuration):
    with Project(tmp_path) as project:
        project.write_module(f"{MODULE}    {configuration}\n")
        task_id = project.queue.add_task("noisy")
        output = project.run_process_command("--log-format", "json")
    own, warning, failure = records = [json.loads(line) for line in output.splitlines()]
    assert {(record["task_id"], record["task_name"]) for record in records} == {(task_id, "noisy")}
    expected = {"logger": "shop", "message": "two\nlines \x1b[0m", "order": 7, "ratio": "nan"}
    assert expected.items() <= own.items()
    assert "deprecated" in warning["message"]
    assert (failure["level"], failure["attempt"]) == ("ERROR", 1)
    assert failure["exception"].endswith("ValueError: refused")


def test_records_of_the_import_and_of_later_log_handlers_are_json(tmp_path):
    with Project(tmp_path) as project:
        project.write_module("""
            import logging, warnings

            logging.getLogger("taskqueue").addHandler(logging.StreamHandler())
            logging.getLogger("shop").warning("importing")

            @queue.handler
            def configure(payload):
                logger = logging.getLogger("library")
                logger.addHandler(logging.StreamHandler())
                logger.addHandler(logging.FileHandler("library.log"))
                logger.warning("configured")
                warnings.warn("deprecated")
        """)
        project.queue.add_task("configure")
        output = project.run_process_command("--log-format", "json")
    logger_names = [json.loads(line)["logger"] for line in output.splitlines()]
    assert logger_names == ["shop", "shop", "library", "py.warnings"]  # Two processes import it.
    assert (tmp_path / "library.log").read_text() == "configured\n"
