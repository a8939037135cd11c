"""A veto on credit for a restated answer, since a small model restates a denial or a guess as a plain value.

These words never give credit. Add none: no such list is complete, and the restating model does the reading.
"""

import re
from collections.abc import Iterable

from compressbench.facts.matching import Span

_CLAUSE_END = re.compile(
    r"[\n。;:,、()—]|[.!?](?!\S)|\b(?:and|but|while|so|which|because|although)\b|但|而|所以"
)
_UNSURE = (
    r"\b(?:if|whether|either|maybe|might|perhaps|possibly|guess\w*|assum\w+|usually|typically|unknown|unsure"
    r"|(?:cannot|can't|couldn't|don't|doesn't) (?:tell|say|find|know))\b|\?"
    r"|如果|可能|也许|猜|通常|一般|无法确|不确定|不知|[没未]有?(?:[找查提]到|写)"
)
_DOUBT = re.compile(
    rf"{_UNSURE}|\b(?:no(?! doubt)|not|cannot|never|neither|nor|false|incorrect|wrong|other than|instead of"
    r"|rather than|used to|previously|formerly|or|between|one of)\b|n't\b"
    r"|不(?!过)|[没未非曾]|原来|之前|以前|是否|或|还是"
)


def is_unsure(text: str) -> bool:
    """Whether folded text doubts anything. For a yes or no, a denial may be the answer itself."""
    return re.search(_UNSURE, text) is not None


def is_doubted(text: str, places: Iterable[Span], asked: str) -> bool:
    """Whether each place of a value in folded text is in a clause that denies or doubts.

    A word that is in `asked`, the fact's name and question, may only repeat those.
    """
    asked = re.sub(r"\?|\bor\b|是否|还是", "", asked)
    for start, end in places:
        before = _CLAUSE_END.split(text[max(0, start - 200) : start])[-1]
        after = text[end : end + 200]
        if stop := _CLAUSE_END.search(after):
            after = after[: stop.end()]
        doubts = _DOUBT.findall(f"{before} {after}")
        if all(re.search(rf"(?<![a-z]){re.escape(word)}(?![a-z])", asked) for word in doubts):
            return False
    return True
