"""The parsers to fuzz, each with valid samples to mutate."""

from tests.fuzz.parsers import api_arguments, dashboard, http_plugin, stored_values, text_formats

PARSERS = {
    name: parser
    for module in (text_formats, api_arguments, stored_values, dashboard, http_plugin)
    for name, parser in module.PARSERS.items()
}
