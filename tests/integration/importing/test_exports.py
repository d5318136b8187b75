"""Files that a database server writes."""

from dataclasses import astuple, dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest


@dataclass
class Order:
    id: int
    price: Decimal
    express: bool
    day: date
    created_at: datetime
    delay: timedelta
    note: str | None


CREATED_AT = datetime(2027, 2, 1, 9, 30, tzinfo=UTC)
ORDERS = [
    Order(1, Decimal("2.50"), True, date(2027, 2, 1), CREATED_AT, timedelta(hours=26), None),
    Order(2, Decimal("-1"), False, date(2027, 1, 31), CREATED_AT, timedelta(0), '"a"\t\r\n\\N'),
]


@pytest.mark.only("postgresql", reason="COPY is PostgreSQL's")
@pytest.mark.parametrize(
    ("copy_options", "options"),
    [
        ("FORMAT csv, HEADER", []),
        ("FORMAT csv, HEADER, DELIMITER ';', FORCE_QUOTE *", []),
        ("FORMAT text", ["--columns", "id,price,express,day,created_at,delay,note"]),
    ],
)
def test_copy_output_round_trips(importer, engine, copy_options, options):
    with engine.begin() as connection:
        cursor = connection.connection.cursor()
        cursor.execute(
            "CREATE TABLE orders (id int, price numeric, express boolean, day date, "
            "created_at timestamptz, delay interval, note text)"
        )
        insert = "INSERT INTO orders VALUES (%s, %s, %s, %s, %s, %s, %s)"
        cursor.executemany(insert, [astuple(order) for order in ORDERS])
        with cursor.copy(f"COPY orders TO STDOUT ({copy_options})") as copy:
            content = b"".join(map(bytes, copy))
    assert importer.import_payloads(Order, content, *options) == ORDERS


def test_mariadb_batch_output_is_read(importer):
    content = b'id\tnote\n1\t"a"\\tb\r\\nc\n2\tNULL\n'
    options = ["--backslash-escapes", "--null", "NULL"]
    assert importer.import_payloads(dict, content, *options) == [
        {"id": "1", "note": '"a"\tb\r\nc'},
        {"id": "2", "note": None},
    ]
