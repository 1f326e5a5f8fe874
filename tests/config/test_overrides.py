import pytest

from trainer.config.overrides import parse_override, quote


@pytest.mark.parametrize("text", ["keep", "NA", "a-b/c.d", "null", "True", "no", "inf", "1e3", "a b", "a,b", "猫", ""])
def test_text_is_quoted_only_where_it_must_be(text):
    assert (quote(text) == text) == (text in ("keep", "NA", "a-b/c.d"))
    assert parse_override(f"key=[{quote(text)}]").value == [text]
    assert parse_override(f'key={{{quote(text)}: 1, "x y": 2}}').value == {text: 1, "x y": 2}
