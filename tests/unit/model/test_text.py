import pytest

from taskqueue._model.text import escape_control_characters, sanitize_text


@pytest.mark.parametrize("filler", ["x", "é", "🎉", "\0", "\udc80"], ids=ascii)
@pytest.mark.parametrize("count", [101, 150, 5000])
def test_long_text_is_truncated_in_the_middle(filler, count):
    text = sanitize_text(f"start{filler * count}end", limit=100)
    assert text.startswith("start")
    assert text.endswith("end")
    assert "cut" in text
    assert "\0" not in text
    assert len(text.encode()) <= 100


def test_text_at_limit_is_unchanged():
    assert sanitize_text("é" * 50, limit=100) == "é" * 50


def test_control_characters_are_escaped():
    assert escape_control_characters("é\t\x1b[2J\r\x9b\u202e\n") == "é\t\\x1b[2J\\r\\x9b\\u202e\n"
