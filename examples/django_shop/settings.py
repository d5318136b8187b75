import os
from pathlib import Path

from sqlalchemy import make_url

BASE_DIRECTORY = Path(__file__).resolve().parent
DATABASE_URL = make_url(os.environ.get("DATABASE_URL", f"sqlite:///{BASE_DIRECTORY}/shop.db"))
BACKENDS = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql"}
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{BACKENDS[DATABASE_URL.get_backend_name()]}",
        "NAME": DATABASE_URL.database,
        "USER": DATABASE_URL.username or "",
        "PASSWORD": DATABASE_URL.password or "",
        "HOST": DATABASE_URL.host or "",
        "PORT": DATABASE_URL.port or "",
        "OPTIONS": dict(DATABASE_URL.query),
    }
}
if DATABASE_URL.get_backend_name() == "sqlite":  # Wait for a worker's write, instead of failing.
    DATABASES["default"]["OPTIONS"]["transaction_mode"] = "IMMEDIATE"

TASKS = {"default": {"BACKEND": "taskqueue.django.Backend"}}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "taskqueue.django",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DEBUG = True
SECRET_KEY = "for this example only"
ROOT_URLCONF = "urls"
STATIC_URL = "static/"
MAILERS = {"default": {"BACKEND": "django.core.mail.backends.console.EmailBackend"}}
