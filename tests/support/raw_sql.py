"""SQL that a test executes directly, bypassing the queue."""

import sqlalchemy as sa


def fetch_rows(engine, query):
    with engine.connect() as connection:
        return connection.execute(sa.text(query)).all()


def run_script(engine, script):
    """Run a file of statements through the driver, as the database's own client would."""
    with engine.connect() as connection:
        dbapi_connection = connection.connection.dbapi_connection
        if engine.name == "sqlite":
            dbapi_connection.executescript(script)
        else:
            for statement in filter(str.strip, script.split(";\n")):
                dbapi_connection.cursor().execute(statement)
        dbapi_connection.commit()
