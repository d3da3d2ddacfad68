"""Judges one line of output: does it hold a number that may be progress, and how sure is that?"""

import re
from enum import IntEnum
from typing import NamedTuple

from taskqueue.text.amounts import Amount, read_count, read_number
from taskqueue.text.vocabulary import DONE, ITEMS, LINKS, MEASURES, OUTCOMES, STEPS, WORK


class Evidence(IntEnum):
    """Why a number is taken for progress, from the weakest reason to the strongest."""

    BARE = 0  # Nothing speaks against it. It counts only once it is seen to rise.
    WORDING = 1
    BRACKETS = 2
    METER = 3


class Sighting(NamedTuple):
    amount: Amount
    evidence: Evidence
    # The same on each line that one counter prints.
    series: str
    # The number ends the line, so it may be cut short if the line is unfinished.
    at_end: bool


_NUMBER = r"\d{1,15}+(?:[,.]\d{1,3}+){0,4}+"
_UNIT = r"(?:\ ?(?:[kKMGT]i?B|B)|[kKMGT])"
# The lookarounds rule out dates, times, paths, versions, addresses, signed changes and URL escapes.
_CANDIDATE = re.compile(
    rf"""(?x) (?=\d) (?<![\w/\\+~$<±-]) (?<!\d[.,:]) (?<![^.]\.) (?:
        (?P<percent> \d{{1,3}}+ (?:[.,]\d++)?+ ) \ ?% (?![\w%])
      | (?P<current> {_NUMBER} {_UNIT}? ) (?: / \ * | \ +/\ + | \ (?:out\ )?of\ )
        (?P<total> {_NUMBER} {_UNIT}? ) (?! [\w/%] | [.:-]\w | \ /\ \d )
    )"""
)
_FRAMED_BAR = (
    r"\[(?=[^\]]*[#=>*█-▏━■]|\ {8})[-#=>*._ ░-▓█-▏━─╸╺■□·]{5,}+\]"
    r"|\|(?=[^|]*[#█-▏]|\ {10}\|)[#\d ░-▓█-▏]{3,}+\|"
)
_BAR = rf"(?P<framed>{_FRAMED_BAR})|(?P<loose>[░-▓█-▏━╸╺■□▰▱]{{4,}}+|(?<!\S)\#++(?=\ +\d+\.\d%\s*$))"
_BARS = re.compile(_BAR)
_TRACK = re.compile("[░╸╺□▱]")
_TIME_LEFT = re.compile(
    r"\b(?:eta|ETA)\b|\d<[\d?]|[\d?] ?(?:it/s|s/it)|/s\s+\d+:\d\d|\d\w? (?:remaining|left)\b"
)
# Words that stand alone, and so are not part of a path or a name.
_WORD = re.compile(r"(?<![\w/.-])(?<!::)[a-z][a-z0-9_]*+(?![/-]|\.\w|::)")
_CLAUSE_END = re.compile(r".*(?:[,;|%]| - |\. )")
_FOLLOWING_WORDS = re.compile(r"[\])]?((?: [a-z][a-z0-9]*+(?![/_-]|\.\w|[:=] ?\d)){1,4})")
_LOG_PREFIX = re.compile(r"(?:[\W\d]|\[[^\]]*+\]|(?<=\d)[tz]|info|debug)*+")
_LOOSE_NUMBER = re.compile(r"(?<![^\s\[(#=])\d[\d.,:TZ+-]*+[a-zA-Z]{0,3}\b")
_TABLE_CELLS = re.compile(r"(?:[\s|]\d[\d.,]*+[a-z]{0,3}[\s|]*?){2}[\s|]+$")
_CLOCK = re.compile(r",? +(?:at )?\d\d?:\d\d")


def sight(line: str, redrawn: bool) -> Sighting | None:
    """Return the line's best candidate for progress. `redrawn` says that the line is written in place."""
    found: list[Sighting] = []
    numbers = [number for number, _ in zip(_CANDIDATE.finditer(line), range(5), strict=False)]
    for number in numbers:
        amount = _amount(number)
        if amount and (sighting := _judge(number, amount, redrawn)):
            found.append(sighting)
    if not found:
        return None
    best = max(found, key=lambda sighting: sighting.evidence)
    if len(found) == len(numbers) == 1:
        return best
    for other in found:
        # "11% (7/62)" says one thing twice, and the count says it better.
        if other.amount.total and abs(other.amount.fraction - best.amount.fraction) <= 0.0101:
            return best if best.amount.total else best._replace(amount=other.amount, at_end=other.at_end)
    # Bare numbers that only share a line with a rejected percentage are a row of statistics.
    if best.evidence is Evidence.BARE and sum(bool(number["percent"]) for number in numbers) > 1:
        return None
    return best


def _amount(number: re.Match[str]) -> Amount | None:
    if number["percent"]:
        percent = read_number(number["percent"], small=True)
        return Amount(percent / 100) if percent is not None and percent <= 100 else None
    current, total = number["current"], number["total"]
    # Padding that does not match the total's width is a date: "03/2026", "1/05".
    if len(current) != len(total) and any(re.match(r"0\d", half) for half in (current, total)):
        return None
    amount = read_count(current, total)
    return amount if amount and (amount.current or 0) <= (amount.total or 0) else None


def _judge(number: re.Match[str], amount: Amount, redrawn: bool) -> Sighting | None:
    line = number.string
    before, after = line[: number.start()].lower(), line[number.end() :].lower()
    lead, rest = before.rstrip(), after.lstrip()
    bracket = lead[-1] if lead[-1:] + rest[:1] in ("[]", "()") else ""
    bar = _bar_beside(number)
    label = before[: bar.start()] if bar and bar.start() < number.start() else before
    label = label.rstrip(" .:=[(|")[-80:]
    clause = _CLAUSE_END.match(label)
    words = [word for name in _WORD.findall(label, clause.end() if clause else 0) for word in name.split("_")]
    word = words[-1] if words and label.endswith(words[-1]) else ""
    following = _FOLLOWING_WORDS.match(after)
    later = following[1].split() if following else []
    work = next((word for word in words[-6:] if word in WORK), "")
    measured = not MEASURES.isdisjoint(words[-4:])
    timed = _TIME_LEFT.search(line) is not None
    plain = bool(number["percent"]) or number["total"].replace(",", "").isdecimal()

    if bar and (timed or redrawn or bar["framed"] or _TRACK.search(bar[0])):
        # "Memory [####  ] 40%" is a gauge, where "Copying disk [####  ] 40%" is work.
        if (measured or not MEASURES.isdisjoint(later[:1])) and not (work or timed):
            return None
        evidence = Evidence.METER
    elif (bracket and plain and _LOG_PREFIX.fullmatch(lead[:-1]) and not _CLOCK.match(rest, 1)) or (
        bracket == "[" and plain and rest.rstrip() == "]" and _ends_a_report(lead, word)
    ):
        evidence = Evidence.BRACKETS
    elif word in STEPS and (not number["percent"] or word == "progress") and not (measured and not work):
        evidence = Evidence.WORDING
    elif (
        not MEASURES.isdisjoint(later[:3])
        or word in MEASURES
        or (measured and not work)
        or (word in OUTCOMES and not bracket)
        or (word not in ITEMS and not OUTCOMES.isdisjoint(later))
    ):
        return None
    elif timed:
        evidence = Evidence.WORDING
    elif number["percent"] and later[:1] == ["of"] and DONE.isdisjoint(later):
        return None
    elif (
        not DONE.isdisjoint(later[:2])
        or (word in DONE and not number["percent"])
        or (
            work
            and not measured
            and word not in LINKS
            and (word == work or not later or not number["percent"])
        )
    ):
        evidence = Evidence.WORDING
    elif not plain or _CLOCK.match(after) or _TABLE_CELLS.search(" " + before[-40:]):
        return None
    else:
        evidence = Evidence.BARE

    if number["percent"]:
        series = _LOOSE_NUMBER.sub("0", line[: bar.start() if bar else number.start()]).strip()[-80:]
    else:
        series = f"{bracket or word}/{amount.total}"
    phase = "" if evidence is Evidence.BRACKETS else work
    return Sighting(amount._replace(phase=phase), evidence, series, not after and not number["percent"])


def _bar_beside(number: re.Match[str]) -> re.Match[str] | None:
    """Return a drawn bar with nothing but blanks and brackets between it and the number."""
    line = number.string
    for bar in _BARS.finditer(line):
        gap = line[bar.end() : number.start()] + line[number.end() : bar.start()]
        if not gap.strip(" []()|:"):
            return bar
    return None


def _ends_a_report(lead: str, word: str) -> bool:
    """Test runners set "[ 40%]" apart at the right margin. "Battery: [80%]" is a labelled value."""
    return lead.endswith("  [") or (word not in MEASURES and lead.endswith(" [") and not lead.endswith(": ["))
