from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from taskqueue._model.durations import format_duration, parse_duration
from taskqueue._model.errors import InvalidSetting


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("30d", 2_592_000),
        ("2w", 1_209_600),
        ("500ms", 0.5),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("10 min", 600),
        (" 1 Hour 30 MINUTES\n", 5400),
        ("10\N{NO-BREAK SPACE}M", 600),
        ("45", 45),
        ("0.25", 0.25),
        ("0", 0),
        ("36525d", 3_155_760_000),
    ],
)
def test_parse_duration(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "soon", "m", "-5s", "1h30", "1,5h", "1.2.3s", "1mo", "1y", "1e3", "nan", "1:30"]
)
def test_parse_error_includes_text_and_examples(text):
    with pytest.raises(InvalidSetting, match="1h30m") as raised:
        parse_duration(text)
    assert repr(text) in str(raised.value)


@pytest.mark.parametrize("text", ["36526d", "9" * 70, "5000w5000w"])
def test_more_than_a_century_is_rejected(text):
    with pytest.raises(InvalidSetting, match="100 years"):
        parse_duration(text)


def test_parse_error_truncates_long_text():
    with pytest.raises(InvalidSetting) as raised:
        parse_duration("9" * 10_000_000)
    assert len(str(raised.value)) < 300


@given(st.text() | st.text("0123456789. mshdw"))
def test_any_text_parses_or_raises_invalid_setting(text):
    try:
        assert parse_duration(text) >= timedelta(0)
    except InvalidSetting as error:
        assert "duration" in str(error)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0 s"),
        (0.0002, "<1 ms"),
        (0.012, "12 ms"),
        (0.9999, "1 s"),
        (3.21, "3.2 s"),
        (9.99, "10 s"),
        (42.4, "42 s"),
        (59.9, "1 min"),
        (90, "1 min 30 s"),
        (300, "5 min"),
        (3599.9, "1 h"),
        (7510, "2 h 5 min"),
        (86_399, "1 d"),
        (259_200, "3 d"),
        (273_600, "3 d 4 h"),
        (-90, "-1 min 30 s"),
    ],
)
def test_format_duration(seconds, text):
    assert format_duration(seconds) == text


@given(st.floats(1, 3e9))
def test_formatted_duration_parses_to_approximately_same_value(seconds):
    parsed = parse_duration(format_duration(seconds))
    assert parsed.total_seconds() == pytest.approx(seconds, rel=0.05)
