"""Makes other people's text safe to store and to show."""

import re

from taskqueue.text.terminal import without_escapes

# Kept as source: `re` compiles and caches each on first use, so importing this module costs nothing.
_SURROGATE = "[\ud800-\udfff]"
_INVISIBLE = "[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]"
_PROMPT = r"""(?xi)
    (?: [?？：❯›»]
      | [^\W\d][^:]{0,80}: | >:
      | (?: ^ | \s ) >{1,3} | ^[^<]*(?:[\w)\]*]|\w[=-])> | ^\.\.\.(?=\ )
      | (?: ^ | [\w~/\])=] [ ]? ) (?<!\#\ ) [$\#] (?=\ )
      | [\[(] \s* (?: y | yes | n | no ) (?: \s*[/,|]\s* \[? [\w?]+ \]? )+ \s* [\])] [ :.]*
      | [?:] \s* (?: \[ (?! [\s\d.]+[%/] ) [^\[\]=\#]{0,40} \] | \( [^()%]{0,40} \) ) :?
      | ^\( (?: i?pdb\+* | gdb | lldb | cmd | dlv | byebug | end ) \)
      | \b (?: press | hit ) \s+ (?: any\ key | \W? (?: enter | return ) \b ) .*
      | --more-- .*
      | ^\?\ \w .*
    ) \s* \Z
"""


def valid_text(s: str) -> str:
    """Drop NULs and replace lone surrogates, so that the text can be encoded and stored anywhere."""
    s = s.replace("\0", "")
    if s.isascii() or not re.search(_SURROGATE, s):
        return s
    return s.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def one_line(s: str, max_chars: int) -> str:
    """Return the text as one line that cannot act on a terminal or reorder what is around it."""
    if not s.isprintable():
        s = re.sub(_INVISIBLE, "", without_escapes(valid_text(s).encode()).decode(errors="replace"))
    s = " ".join(s.split(maxsplit=max(0, max_chars))[: max_chars + 1])
    if len(s) <= max_chars:
        return s
    return s[: max_chars - 1].rstrip() + "…" if max_chars > 0 else ""


def looks_like_prompt(line: str) -> bool:
    """Tell whether an unfinished line of clean text seems to ask for input."""
    return re.search(_PROMPT, line[-200:]) is not None
