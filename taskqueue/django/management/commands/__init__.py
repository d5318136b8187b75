"""The modules that Django loads as management commands."""
