"""Django: a task that commits or rolls back with its order. Mail goes to the worker's console.

python manage.py migrate
python manage.py createsuperuser
python manage.py runserver
python manage.py taskqueue work
curl 127.0.0.1:8000/orders -d email=ada@example.com -d item=teapot
python manage.py test

The dashboard is at http://127.0.0.1:8000/tasks/.
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
    execute_from_command_line()
