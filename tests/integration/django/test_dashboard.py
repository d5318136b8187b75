"""The dashboard in a copy of the example project. `dashboard_checks.py` has the assertions."""

import re
from pathlib import Path

from tests.support.django_shop import create_shop


def test_dashboard_under_wsgi_and_asgi(tmp_path):
    with create_shop(tmp_path / "shop") as shop:
        shop.append_source(
            "settings.py",
            """
            ALLOWED_HOSTS = ["testserver"]
            DATABASES["default"]["ATOMIC_REQUESTS"] = True
            MIDDLEWARE.append("django.contrib.auth.middleware.LoginRequiredMiddleware")
            TASKS["mail"] = {**TASKS["default"], "OPTIONS": {"app": "mail"}}
            """,
        )
        shop.append_source(
            "urls.py",
            """
            mail_urls = include("taskqueue.django.urls", namespace="mail")
            urlpatterns.append(path("büro/", mail_urls, {"backend": "mail", "read_only": True}))
            """,
        )
        output = shop.run_script(Path(__file__).with_name("dashboard_checks.py").read_text())
    assert re.findall("Checked (.*)", output) == ["Client", "AsyncClient"]
