"""MySQL and MariaDB."""

from taskqueue._database.dialects.mysql.dialect import MySql

DIALECT = MySql
