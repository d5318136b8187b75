"""The `manage.py taskqueue` command."""
