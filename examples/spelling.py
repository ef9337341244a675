"""Free text as words of the letters a to z, which are all that the pronunciation model reads."""

import re
import unicodedata

SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen""".split()  # noqa: SIM905
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
SCALES = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}

# What Unicode does not split into a plain letter and an accent. Apostrophes go, so that "don't" stays one word.
RESPELT = str.maketrans(
    {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "th", "þ": "th", "\N{LATIN SMALL LETTER DOTLESS I}": "i"}
    | {"'": "", "\N{RIGHT SINGLE QUOTATION MARK}": "", "\N{SOFT HYPHEN}": "", "&": " and ", "%": " percent "}
)
TOKEN = re.compile(r"(?P<whole>\d+(?:,\d{3}\b)*)(?:\.(?P<decimals>\d+)|(?P<ordinal>st|nd|rd|th)\b)?|[^\W\d_]+")


def english_words(text: str) -> tuple[list[str], list[str]]:
    """The words without capitals, accents or punctuation and with numbers spelt out; and those of other scripts."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    plain = "".join(character for character in decomposed if not unicodedata.combining(character)).translate(RESPELT)
    words, foreign = [], []
    for token in TOKEN.finditer(plain):
        if token["whole"]:
            words += _number(token["whole"].replace(",", ""), token["decimals"], bool(token["ordinal"]))
        elif token[0].isascii():
            words.append(token[0])
        else:
            foreign.append(token[0])
    return words, foreign


def _number(whole: str, decimals: str | None, ordinal: bool) -> list[str]:
    words = _digits(whole) if whole[0] == "0" or len(whole) > 15 else _cardinal(int(whole))
    if ordinal:
        words[-1] = ORDINALS.get(words[-1], re.sub("y$", "ie", words[-1]) + "th")
    return [*words, "point", *_digits(decimals)] if decimals else words


def _digits(digits: str) -> list[str]:
    return [SMALL[int(digit)] for digit in digits]


def _cardinal(number: int) -> list[str]:
    if number < 20:
        return [SMALL[number]]
    if number < 100:
        head, rest = [TENS[number // 10 - 2]], number % 10
    else:
        scale = next(scale for scale in SCALES if scale <= number)
        head, rest = [*_cardinal(number // scale), SCALES[scale]], number % scale
    return head + _cardinal(rest) if rest else head
