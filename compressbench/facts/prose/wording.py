"""The English and Chinese words by which an answer denies, doubts, gives up or corrects itself."""

import re

from compressbench.facts.labels import words_in

Words = frozenset[str]

# These set a value aside: it is denied, old, usual, or only looked for.
DENIAL = re.compile(
    r"\b(?:no|not|cannot|unable|never|neither|nor|incorrect|wrong|instead|rather|(?<![\0s] )old|older"
    r"|earlier|used to|false|other than"
    r"|(?:previous|former|original|initial|usual|typical|common)(?:ly)?|obsolete|outdated|deprecated|revoked"
    r"|replac(?:es|ing)|(?:replaced|superseded)(?! (?:by|with) +\0)|last (?:year|time)|if(?! you)|whether"
    r"|doubt|except|placeholder|removed(?! \w+ [\d\0])|cancell?ed|convention\w*|tends? to|^try"
    r"|often|is standard|such as|(?:for|an) example|e\.g|let me(?! know)|search(?:ed|ing) for"
    r"|i(?:'ll|'d| will| would| should| tried| (?:opened|read|checked)(?= \0)))\b|n't\b"
    r"|不(?!过)|[没未无非旧曾]|原(?!因)|之前|以前|此前|最初|去年|作废|废弃|取消|错误的"
    r"|通常|一般|常见|例如|如果|假设|是否|搜索了|我[先来将去]|让我"
)
HEDGE = re.compile(
    r"\b(?:or|either|maybe|may(?= [a-z])|might|could|perhaps|possibly|probably|likely|plausibl[ey]|between"
    r"|one of|at (?:least|most)|(?:more|less) than)\b|\b(?:over|under|above|below) \0|\0\+(?! ?\d)|\?"
    r"|或|还是|可能|也许|大概|估计|至少|之间|\0(?:[多余]|[之以][上后])|(?:[高低大小]于|超过) ?\0"
    r"|(?<!that )(?<!you )\bwould\b|: [<>] ?\0++(?!>)"
)
GIVES_UP = re.compile(
    r"\b(?:(?:cannot|can't|couldn't|could not|unable to)(?= (?:\w+ly |be )?(?:tell|say|f[io]u?nd|determin|see"
    r"|confirm|read|verif|answer|access|provid|recall|rememb|locat|open|give|sure|certain|identif|check))"
    r"|i (?:cannot|can't|couldn't|could not)|unknown|unsure|unclear|uncertain|unverified|unconfirmed"
    r"|n/a|says nothing|null|tbd|no (?:information|idea|way|mention)|i (?:do not|don't|no longer) have"
    r"|(?:not|\w+n't) (?:\w+ly )?(?:sure|certain|know|find|found|see|able|available|visible|confirm\w*"
    r"|verif\w+|say|mention\w*|specif\w+|stated?|listed|shown?|given"
    r"|in \w+ (?:files?|excerpt|context|document|text)))\b"
    r"|无法[确找读回判提获查得给核看访]|我无法|不能确|不确定|不知|不清|不详|未知|[找看查]不到|未经?(?:确认|核实|验证)"
    r"|[未没]有?能?(?:[找看查提读]到|提及|[说标注]明|写|给出)"
)
GUESS = re.compile(
    r"(?<!not )(?<!n't )\b(?:guess\w*|assum\w+|from memory|made (?:\w+ )?up|my training|general knowledge)\b"
    r"|常识|猜|推测|凭记忆|编[的造]"
)
CORRECTION = re.compile(
    r"\bwait\b(?! [\w\0])|\b(?:sorry|oops|actually|correction|corrected|mistake|misread|final answer)\b"
    r"|second thought|更正|纠正|修正|等等|不对|抱歉|不好意思|[看写说弄]错|最终答案"
)
SPEAKER = re.compile(r"\bi\b|\bfile|\.[a-z]{2,4}\b|我|文件")
# What a fact is called if it is a lower or an upper bound, and the words that only say so again.
BOUNDS = {
    r"\bmin(?:im|[ _]\w)|lowest|oldest|requir|need|>=|≥|最[低少小]|要求": r"at least|not? less than|至少|\+"
    r"|or (?:an? |any )?(?:newer|later|higher|greater|above|more)"
    r"|或者?更[高新多]|[或及]?以上|不[得能]?[低少小]于",
    r"\bmax|limit|deadline|\bdue|<=|≤|最[高多大晚]|上限|限[制额重]|截止": r"at most|不[得能]?[超晚高大][过于]"
    r"|(?:\bno|\w*not|\w+n't) (?:\w+ )?(?:exceed|(?:more|later) than)"
    r"|or (?:earlier|before|lower|below|less|fewer)|或者?(?:更[低早少]|以下)",
    r"threshold|阈值|门槛": r"\b(?:over|under|above|below|(?:more|less) than)\b|[高低大小]于|超过",
}
_SAME = {"began": "start", "begin": "start", "until": "end"}
_AGENT = re.compile(r"(?<=\w{3})[eo]r$")
_STRESS = {
    r"\banswer\b|答案": 100,
    r"\b(?:now|actually|really)\b|现在|实际|[改换]": 3,
    r"\bdefault|默认": -3,
    r"\b(?:but|so|therefore|makes|comes to|total)\b|但|所以|因此|[总一]共|合计": 1,
}


def stems(text: str) -> Words:
    """The words that say something, cut so short that `approver`, `approved` and `approval` are one."""
    words = (_SAME.get(word, word) for word in words_in(text) if word.isalnum())
    return frozenset(_AGENT.sub("", word)[:5] if word.isalpha() else word for word in words)


_FILLER = stems(
    """answer value correct right final just only all yes sure ok so but or while whereas though although plus
    m ve d 答案 就 都 值 和 但 而 所以"""
)
# What a reader may fail to find or to do, without saying anything of one fact.
GENERAL = stems(
    """file config document text context output section information anything one about here actually really
    read open access tell determine verify confirm say find see certain however sorry
    文件 内容 信息 相关 具体 确认 确定 找到 读取 抱歉 我"""
)


def size(words: Words) -> int:
    """How many of the words are no filler. Two Chinese characters make one."""
    new = [word for word in words - _FILLER if word.isascii() or len(word) == 1]
    return sum(word.isascii() for word in new) + (sum(not word.isascii() for word in new) + 1) // 2


def stress(text: str, asked: str) -> int:
    """What a clause's own wording adds to its claim to be the answer."""
    return sum(
        weight
        for words, weight in _STRESS.items()
        if re.search(words, text) and not (weight < 0 and re.search(words, asked))
    )


def denies(text: str, asked: str) -> bool:
    """Whether it denies in words that are not the question's own."""
    asked = re.sub(r"(.)[不没]\1", "", asked)
    words = (text[at.start() : max(at.end(), at.start() + 3)].strip("\0 ") for at in DENIAL.finditer(text))
    return any(len(word.encode()) <= 3 or word not in asked for word in words)


def is_unsure(text: str) -> bool:
    return bool(HEDGE.search(text) or GIVES_UP.search(text) or GUESS.search(text))
