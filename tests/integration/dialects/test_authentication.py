"""Passwords and TLS options, against servers that check them."""

import os
import subprocess

import pytest
import sqlalchemy as sa

from taskqueue import DatabaseUnavailable, InvalidSetting, TaskQueue, current_task
from tests.support.queue_helpers import drain, format_exception_chain
from tests.support.servers import create_raw_engine

PASSWORDS = ["gr\xfcn-42", "cost-\u20ac-42"]


@pytest.fixture(params=["pymysql", "mysqldb"])
def driver_name(request):
    if request.param == "mysqldb" and os.environ.get("CI") != "true":
        pytest.importorskip("MySQLdb")
    return request.param


@pytest.mark.only("mariadb", "mysql84", "mysql9")
@pytest.mark.parametrize("password", PASSWORDS, ids=["latin1", "unicode"])
def test_a_non_ascii_password_connects_without_tls(queue, url, server, driver_name, password):
    parsed = sa.make_url(url)
    account = f"'{parsed.database}'@'{parsed.host}'"
    server.execute_sql(f"CREATE USER {account} IDENTIFIED BY '{password}'")
    server.execute_sql(f"GRANT ALL ON {parsed.database}.* TO {account}")
    server.execute_sql("FLUSH PRIVILEGES")  # Empties MySQL's cache, so the login needs RSA.
    login = parsed.set(f"mysql+{driver_name}", parsed.database, password, query={"ssl": "false"})
    with TaskQueue(login) as producer:
        producer.add_task("a")
    assert drain(queue) == ["a"]


@pytest.mark.only("mysql")
def test_an_engine_that_cannot_encode_its_password_reveals_no_character(url):
    engine = create_raw_engine(sa.make_url(url).set(password=PASSWORDS[1]))
    with pytest.raises(InvalidSetting, match="password") as raised:
        TaskQueue(engine).install()
    for fragment in ("\u20ac", "20ac", "position"):
        assert fragment not in format_exception_chain(raised.value)


@pytest.mark.only("postgresql", "mariadb")
@pytest.mark.parametrize("option", ["ssl=true", "ssl=1"])
def test_required_tls_never_falls_back_to_plain_text(queue, url, option):
    with pytest.raises(DatabaseUnavailable, match=r"SSL|TLS"):
        TaskQueue(sa.make_url(url).update_query_string(option)).add_task("a")
    assert drain(queue) == []


@pytest.mark.only("mariadb")
def test_ssl_mode_required_never_falls_back_to_plain_text(queue, url, driver_name):
    with pytest.raises(DatabaseUnavailable, match=r"SSL|TLS"):
        TaskQueue(f"{url}?ssl-mode=REQUIRED".replace("://", f"+{driver_name}://")).add_task("a")
    assert drain(queue) == []


def create_certificate(server, name):
    """Return the paths of a self-signed certificate that matches no address, and of its key."""
    certificate, key = server.directory / f"{name}.pem", server.directory / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    for path in (certificate, key):
        path.chmod(0o644)
    return certificate, key


@pytest.mark.only("mariadb", "mysql84", "mysql9")
def test_mysql_tls_options_are_applied(own_server, monkeypatch):
    def get_cipher(name, payload):
        return current_task().connection.exec_driver_sql("SHOW STATUS LIKE 'Ssl_cipher'").one()[1]

    def uses_tls(options):
        with TaskQueue(f"{url}?{options}") as queue:
            queue.install()
            task_id = queue.add_task("a")
            assert queue.process_pending_tasks(get_cipher).completed == 1
            return bool(queue.get_task(task_id).result)

    certificate, key = create_certificate(own_server, "server")
    other_certificate, _ = create_certificate(own_server, "other")
    own_server.restart_with(f"--ssl-cert={certificate}", f"--ssl-key={key}")
    with own_server.create_temporary_database() as url:
        for options in ("ssl=false", "ssl-mode=DISABLED", "ssl_disabled=true"):
            assert not uses_tls(options), options
        for options in (
            "ssl=true",
            "ssl_disabled=false",
            "ssl_verify_identity=false",
            f"ssl-mode=VERIFY_CA&ssl-ca={certificate}",
            f"ssl_ca={certificate}&ssl_check_hostname=false",
            f"ssl_ca={certificate}&ssl_verify_cert=true",
        ):
            assert uses_tls(options), options
        for options in ("ssl-mode=VERIFY_CA", f"ssl-mode=REQUIRED&ssl-ca={other_certificate}"):
            with pytest.raises(DatabaseUnavailable, match="certificate verify failed"):
                uses_tls(options)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))  # The system's trust store.
        assert uses_tls("ssl-mode=VERIFY_CA")
        for options in ("ssl_verify_identity=true", f"ssl_ca={certificate}"):
            with pytest.raises(DatabaseUnavailable, match="mismatch"):
                uses_tls(options)
