import pytest

from taskqueue.text.plain import looks_like_prompt, one_line, valid_text


def test_valid_text_has_no_nul_and_no_lone_surrogate():
    assert valid_text("a\0b\ud800c😀\udc80") == "ab\ufffdc😀\ufffd"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (" a\r\n\tb\u2028c ", "a b c"),
        ("\x1b[2J\x1b]0;title\x07a\x9b\0\x07b", "ab"),
        ("a\u202eb\u2066c\ud800", "abc\ufffd"),
        ("ten chars!", "ten chars!"),
        ("eleven char", "eleven ch…"),
        ("a b c d e f g h i j k l m", "a b c d e…"),
    ],
)
def test_one_line_is_inert_and_short(text, line):
    assert one_line(text, 10) == line


@pytest.mark.parametrize(
    "line",
    [
        "Go? [y/N] ",
        "Password:",
        "Password for 'https://example.com': ",
        ">>> ",
        "... ",
        "(Pdb) ",
        "sqlite> ",
        "In [1]: ",
        "user@host:~$ ",
        "bash-5.2# ",
        "$ ",
        "postgres=# ",
        "Proceed ([y]/n)? ",
        "Overwrite (yes/no) ",
        "Country Name (2 letter code) [AU]:",
        "package name: (demo) ",
        "Press ENTER to continue...",
    ],
)
def test_prompts_are_recognised(line):
    assert looks_like_prompt(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "  ",
        "Compiling...",
        "tests/a.py ....",
        "[=====>",
        "<p>hi</p>",
        "12:30:",
        "Progress: [ 20%]",
        "#### ",
    ],
)
def test_other_unfinished_lines_are_not_prompts(line):
    assert not looks_like_prompt(line)
