import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import IntEnum
from typing import Literal, NotRequired, TypedDict

import msgspec
import pydantic
import pytest
from click.testing import CliRunner

from taskqueue._cli import cli


class Level(IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Person:
    id: int
    zip: str
    age: int | None
    vip: bool = False
    tags: list[str] = field(default_factory=list)


class PersonStruct(msgspec.Struct, rename={"number": "id"}):
    number: int
    zip: str
    age: int | None
    vip: bool = False
    tags: list[str] = []


class PersonDict(TypedDict):
    id: int
    zip: str
    age: int | None
    vip: NotRequired[bool]
    tags: NotRequired[list[str]]


class PersonModel(pydantic.BaseModel, strict=True):
    number: int = pydantic.Field(alias="id")
    zip: str
    age: int | None
    vip: bool = False
    tags: list[str] = []


PEOPLE = [Person, PersonStruct, PersonDict, PersonModel]


def register_handler(queue, annotation):
    @queue.handler
    def send(payload: annotation): ...


def run_import(text, *options, source=("-m", "shop")):
    return CliRunner().invoke(cli, ["import", "-", "--name", "send", *source, *options], input=text)


def get_payloads(queue):
    # As JSON, in which 1, 1.0 and true differ.
    return [json.dumps(task.payload) for task in queue.get_pending_tasks(None)]


def dump_rows(*rows):
    return [json.dumps(row) for row in rows]


def test_each_row_becomes_a_task_with_the_options(queue, url, tmp_path):
    file = tmp_path / "people.csv"
    file.write_text("People;\n\nzip;name\r\n01234;Zoë\r\n;\r\n7;\r\n", encoding="utf-16")
    options = ["--name", "send", "--type", "mail", "--priority", "5", "--lock-key", "smtp"]
    result = CliRunner().invoke(cli, ["import", str(file), "--url", url, *options])
    assert (result.exit_code, result.output) == (0, "Added 2 tasks.\n")
    assert get_payloads(queue) == dump_rows(
        {"zip": "01234", "name": "Zoë"}, {"zip": "7", "name": ""}
    )
    tasks = queue.get_pending_tasks()
    assert {(t.name, t.type, t.priority, t.lock_key) for t in tasks} == {
        ("send", "mail", 5, "smtp")
    }


def test_an_error_after_many_rows_adds_nothing(queue, url):
    result = run_import('{"n": 1}\n' * 12_000 + "oops\n", source=("--url", url))
    assert result.exit_code == 1
    assert result.stderr.startswith("Error: standard input, line 12001: this is not valid JSON")
    assert get_payloads(queue) == []


@pytest.mark.parametrize(("text", "line"), [("a,a\n1,2\n", 1), ("a,b\n1,2\n3\n", 3)])
def test_a_parse_error_names_the_file_once(shop, text, line):
    error = run_import(text).stderr
    assert error.startswith(f"Error: standard input, line {line}: the ")
    assert error.count("standard input") == error.count("Nothing was added") == 1


def test_json_lines_round_trip(shop):
    rows = [{"n": 2**64 + 1, "text": "\0 😀"}, {"nested": {"a": [1.5, None]}}]
    assert run_import("\n\n".join(dump_rows(*rows))).exit_code == 0
    assert get_payloads(shop) == dump_rows(*rows)


def test_reader_options_are_applied(shop):
    text = "a:title\nid:name\n{1}:Zoë\n".encode("cp1252")
    assert "--encoding" in run_import(text).stderr
    options = ["--encoding", "latin1", "--delimiter", ":", "--header-line", "2", "--format", "csv"]
    assert run_import(text, *options).output == "Added 1 task.\n"
    assert get_payloads(shop) == dump_rows({"id": "{1}", "name": "Zoë"})


@pytest.mark.parametrize("annotation", PEOPLE)
def test_cells_are_converted_by_the_annotation(shop, annotation):
    register_handler(shop, annotation)
    result = run_import(
        'id,zip,age,vip,tags,type\n007,01234,40.0,TRUE,"[""a""]",mail\n8,,, ,,mail\n'
    )
    assert result.output == "Added 2 tasks.\n"
    assert get_payloads(shop) == dump_rows(
        {"id": 7, "zip": "01234", "age": 40, "vip": True, "tags": ["a"], "type": "mail"},
        {"id": 8, "zip": "", "age": None, "type": "mail"},
    )
    assert shop.process_pending_tasks(only_type="mail").completed == 2


@pytest.mark.parametrize(
    ("value_type", "cell", "value"),
    [
        (int, str(2**64 + 1), 2**64 + 1),
        (float, " 1.5 ", 1.5),
        (int | float, "2", 2),
        (int | str, "02", "02"),
        (Decimal, "1.10", "1.10"),
        (date, "2030-01-31", "2030-01-31"),
        (Level, "2", 2),
        (Literal["1", "2"], "2", "2"),
        (bool, "no", False),
    ],
)
def test_cell_types(shop, value_type, cell, value):
    register_handler(shop, dict[str, value_type])
    run_import(f"a,b\n{cell},{cell}\n")
    assert get_payloads(shop) == dump_rows({"a": value, "b": value})


@pytest.mark.parametrize(
    ("value_type", "cell"),
    [(int, "1.000"), (int, ""), (float, "1,5,0"), (float, "nan"), (bool, "maybe")],
)
def test_a_cell_that_cannot_be_read_is_named(shop, value_type, cell):
    register_handler(shop, dict[str, value_type])
    result = run_import(f"a;b\n1;1\n\n1;{cell}\n")
    assert result.exit_code == 1
    assert "line 4: " in result.stderr
    assert f"Column 'b' contains {cell!r}. " in result.stderr
    assert result.stderr.endswith(" Nothing was added.\n")
    assert get_payloads(shop) == []


def test_validators_and_secrets_receive_the_unmodified_cell(shop):
    class Charge(pydantic.BaseModel):
        cents: int
        token: pydantic.SecretStr

        @pydantic.field_validator("cents")
        @classmethod
        def from_euros(cls, euros):
            return 100 * euros

    register_handler(shop, Charge)
    run_import("cents,token\n3,abc\n")
    assert get_payloads(shop) == dump_rows({"cents": 3, "token": "abc"})


@pytest.mark.parametrize("annotation", PEOPLE)
def test_json_lines_are_checked_against_the_annotation(shop, annotation):
    register_handler(shop, annotation)
    valid_row = {"id": 1, "zip": "1", "age": None}
    result = run_import("\n\n".join(dump_rows(valid_row, valid_row | {"age": "forty"})))
    assert "line 3: The payload doesn't fit" in result.stderr
    assert "age" in result.stderr
    assert result.stderr.count("\n") == 1
    assert get_payloads(shop) == []


@pytest.mark.parametrize("row", [{"type": "x" * 200}, {"deep": json.loads("[" * 150 + "]" * 150)}])
def test_an_add_tasks_error_names_the_line_and_no_index(shop, row):
    result = run_import("\n\n".join(dump_rows({}, row, {})))
    assert result.stderr.startswith("Error: standard input, line 3: ")
    assert "index" not in result.stderr


def test_an_annotation_that_cannot_read_cells_is_explained(shop):
    register_handler(shop, type("Opaque", (), {}))
    result = run_import("a,b\n1,2\n")
    assert result.exit_code == 1
    assert "Opaque" in result.stderr
    assert get_payloads(shop) == []


def test_a_name_without_a_handler_gets_a_warning(shop):
    shop.handler("other")(lambda payload: None)
    result = run_import("a,b\n1,2\n")
    assert "no handler here is named 'send'" in result.stderr
    assert result.stdout == "Added 1 task.\n"


def test_unique_key_option_is_rejected(shop):
    assert run_import("a,b\n1,2\n3,4\n", "--unique-key", "k").exit_code == 2


def test_an_empty_file_adds_nothing(shop):
    assert run_import("").output == "Added 0 tasks.\n"


def test_a_missing_schema_is_reported_before_the_file_is_read(tmp_path):
    assert (
        "not installed"
        in run_import("{oops", source=("--url", f"sqlite:///{tmp_path}/x.db")).stderr
    )


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a terminal")
def test_a_terminal_gets_a_progress_bar(shop, tmp_path):
    (tmp_path / "rows.jsonl").write_text("{}\n" * 2500)
    controller, terminal = os.openpty()
    command = ["import", "rows.jsonl", "--name", "send", "--url", "sqlite:///tasks.db"]
    with subprocess.Popen(
        [sys.executable, "-m", "taskqueue", *command],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    ) as child:
        os.close(terminal)
        output = b""
        with open(controller, "rb", buffering=0) as stream, contextlib.suppress(OSError):
            while chunk := stream.read(4096):
                output += chunk
        assert child.stdout.read() == b"Added 2,500 tasks.\n"
    assert b"Saving 2,500 tasks" in output
