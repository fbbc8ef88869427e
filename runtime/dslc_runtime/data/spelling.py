"""What one cell's text says, whatever table it stands in."""

import math
import re
import unicodedata

OTHER_MARK = {".": ",", ",": "."}
GAP_WORD = re.compile(r"[?.\-–—]+|#[A-Z/0]+[!?]?|(?i:n\.?[ad]\.?|none|nil|missing|unknown)")

_SPACES = " \t\r\n\xa0\u202f\u3000\u200b\x1a"
_SPACERS = " '’\xa0\u202f"
_CURRENCY = (
    r"[A-Z]{0,2}\$|[£¥￡￥฿\u20a0-\u20bf]|(?:kr|Kr|Fr|Rs|Rp)[. ]"
    r"|USD|EUR|GBP|JPY|CHF|CNY|INR|CAD|AUD|NZD|HKD|SGD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|KRW|RUB"
)
_OWED = re.compile(r"\((.*\d.*)\)|(\d.*[.,]\d+)-")
_EXPONENT = r"(?<=[a-zA-Z])[23](?=[a-z/])|(?<=\s[a-z]-)[123]"  # as in kWh/m2/yr and m s-1
_QUANTITY = re.compile(
    rf"""(?P<sign>[+−-]?) (?P<currency>{_CURRENCY})? \s*
    (?P<number>[+−-]? [.,]? \d (?:[\d.,{_SPACERS}]*\d)? (?:[eE][+-]?\d+)?) \s*
    (?P<unit>[^\d\s.,:_+-] (?:\D|(?<=[a-zA-Z]/)\d+|{_EXPONENT}){{0,19}} [23]?)?""",
    re.VERBOSE,
)


def _number_pattern(mark: str) -> re.Pattern[str]:
    apart = f"[{OTHER_MARK[mark]}{_SPACERS}]"
    grouped = rf"[1-9]\d{{0,2}}({apart}\d{{3}})+|[1-9]\d?({apart}\d\d)+{apart}\d{{3}}"  # or lakhs
    return re.compile(rf"[+−-]?((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")


_NUMBER = {mark: _number_pattern(mark) for mark in OTHER_MARK}
_TO_PYTHON = {
    mark: str.maketrans(f"−{mark}", "-.", other + _SPACERS) for mark, other in OTHER_MARK.items()
}


def trimmed(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip(_SPACES))


def folded(text: str) -> str:
    """What two spellings share when only case, width or spacing differs."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def marks_fitting(text: str) -> list[str]:
    """The decimal marks with which this text is a number."""
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def number_of(text: str, mark: str) -> float:
    """Infinity if the text is no number."""
    if _NUMBER[mark].fullmatch(text):
        return float(text.translate(_TO_PYTHON[mark]))
    return math.nan if text.lower().lstrip("+-") == "nan" else math.inf


def sign_first(text: str) -> str:
    """Accounts write -1.5 as (1.5) or 1.5-. A whole number such as 2- may be a grade."""
    found = _OWED.fullmatch(trimmed(text))
    return f"-{found[1] or found[2]}" if found else text


def split_unit(text: str) -> tuple[str, str]:
    """The number and the unit of `12 kg`, `40%` or `-$5`. Any other text has an empty unit."""
    found = _QUANTITY.fullmatch(sign_first(text) if text.endswith(")") else text)
    if not found or not (unit := (found["currency"] or "") + (found["unit"] or "")):
        return text, ""
    return found["sign"] + found["number"], unit.strip()


def singular(unit: str) -> str:
    """What `1 year` and `2 Years` share. Case counts only as in mW and MW, or kb and kB."""
    unit = "".join(unicodedata.normalize("NFKC", unit).split())
    unit = re.sub(r"(?!^[MP]|B)[A-Z]", lambda letter: letter[0].lower(), unit)
    return unit.removesuffix("s") if len(unit) > 2 else unit
