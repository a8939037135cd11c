"""The request by which a model is asked to put its own answer into the `name: value` form."""

from collections.abc import Sequence

from compressbench.facts.form import spoken
from compressbench.message import Message

_INSTRUCTIONS = (
    "You are shown a question and the answer that you gave. Restate that answer in the form: one line for "
    "each name, spelled as it is there, with only the value that the answer states for it, copied exactly. "
    "Write unknown if the answer gives no value for a name, denies or doubts the value, or offers several. "
    "Use no knowledge of your own."
)
# A small model follows examples better than rules. Each has a question, an answer, and its restatement.
_EXAMPLES = (
    (
        "Who is the chair, and how many seats are there?",
        "There are 14 seats in all. Tom Reyes takes the minutes, and Ada Novak chairs the board.",
        {"chair": "Ada Novak", "seats": "14"},
    ),
    ("What is the gate code?", "It is false that the gate code is 7719.", {"gate code": "unknown"}),
    (
        "车牌号和颜色分别是什么？司机是谁？",
        "司机是赵磊，车牌号是 K5520。",
        {"车牌号": "K5520", "颜色": "unknown", "司机": "赵磊"},
    ),
    ("Which shelf is it on?", "It is on shelf F3 or F4.", {"shelf": "unknown"}),
    ("Is the oven on?", "The lights are on, but the oven is not on.", {"oven on": "no"}),
    ("What is the price?", "Le prix n'est pas 35 euros.", {"price": "unknown"}),
    ("How heavy is the box?", "It used to weigh 6 kg, but now it weighs 9 kg.", {"weight": "9 kg"}),
    ("楼高是多少？", "资料里没写，我猜是 80 米。", {"楼高": "unknown"}),
    (
        "学费是多少？有几个班？",
        "The school has 32 teachers and 11 classes. The fee is 2万元.",
        {"学费": "2万元", "班级数": "11"},
    ),
)


def restating_messages(question: str, names: Sequence[str], answer: str) -> list[Message]:
    """Of the run, the model sees only the question and its answer: no file, and no expected value."""
    messages = [Message("system", _INSTRUCTIONS)]
    for asked, answered, values in _EXAMPLES:
        lines = "\n".join(f"{name}: {value}" for name, value in values.items())
        messages += [_request(asked, list(values), answered), Message("assistant", lines)]
    return [*messages, _request(question, names, spoken(answer))]


def _request(question: str, names: Sequence[str], answer: str) -> Message:
    form = "\n".join(f"{name}: ..." for name in names)
    return Message("user", f"Question: {question}\n\nAnswer: {answer}\n\nForm:\n{form}")
