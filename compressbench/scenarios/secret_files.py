"""Tells which files hold a key or a password, by their names and by their text."""

import re

SECRET_NAMES = re.compile(
    r"(?!.*[.-](?:example|sample|template|dist)\b)(?:"
    r".*\.(?:env|pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|ovpn|tfvars|tfstate(?:\.backup)?)"
    r"|\.env[._-].*|id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|kubeconfig|auth\.json|token\.json|\.\w+_history"
    r"|\.(?:ssh|aws|azure|gnupg|kube|docker|envrc|npmrc|pypirc|pgpass|htpasswd|my\.cnf|s3cfg|vault-token)"
    r"|[._]netrc|\.?(?:git-)?credentials|\.?secrets?"
    r"|(?:.*[._-])?(?:secrets?|credentials?|passwords?|service[_-]account)(?:[._-].*)?"
    r"\.(?:json|ya?ml|toml|ini|cfg|conf|txt|csv|xml|properties))",
    re.IGNORECASE,
)
# A header alone, as in a parser or a manual, is no key.
_PRIVATE_KEY = re.compile(
    r"""PRIVATE KEY(?: BLOCK)?-----(?>(?:[\s"'+,#]|\\[rn]|[\w-]+: .{0,80}\n){0,40})[A-Za-z\d+/]{40}"""
)
# Each starts with a literal, which the engine finds quickly. The group is the part that must look random.
_KEY_FORMATS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"A[KS]IA(?<!\w....)([A-Z2-7]{16})\b",  # AWS
        r"AIza(?<!\w....)([\w-]{35})(?![\w-])",  # Google
        r"g(?<!\w.)(?:h[pousr]_|ithub_pat_|lpat-|sk_)([\w-]{20,})",  # GitHub, GitLab, Groq
        r"sk(?<![\w-]..)(?:-|_live_)((?:[a-z\d]{2,8}-){0,3}[\w-]{0,40}?[A-Za-z\d]{20})",  # model APIs, Stripe
        r"xox[abeprs]-(\d[\w-]{20,})",  # Slack
        r"hf_(?<!\w...)([A-Za-z]{34})\b",
        r"npm_([A-Za-z\d]{36})\b",
        r"pypi-AgE([\w-]{50,})",
        r"eyJ(?<![\w-]...)[\w-]{10,}+\.eyJ(?!zdWIiOiIxMjM0)[\w-]{10,}+\.([\w-]{20,})",  # not the usual sample
        r"://[^\s/:@]{0,64}:(?=[^\s@]{0,64}\d)(?=[^\s@]{0,64}[A-Za-z])([^\s/@${}<>]{8,64})@\w",  # a login
    )
]
# What follows a secret's name, up to its value, in lower case.
_ASSIGNMENT = "|".join(
    (
        r"""["'`\]]{0,2}(?:[ \t]*+:[ \t]*+&?\w{3,12})?[ \t]*+(?::=|=>|<-|\?=|=)""",  # in code, with any type
        r"""["'`]?[ \t]*+:(?:[ \t]*+[|>]-?\r?\n)?""",  # YAML and JSON
        r"""[^<>\n]{0,40}>\s{0,40}(?:<!\[cdata\[)?""",  # an XML element
        r"""["']?,?\s{1,40}["']?value["']?[ \t]*+[:=]""",  # a name and a value, as in Kubernetes
        r"""["'],|\(|[ \t]""",  # a call, an option or a directive
    )
)
_ASSIGNED_KEY = re.compile(
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|bearer"
    r"|(?:api|access|account|secret|private|signing|encryption|master)[_.-]?key)"
    rf"(?:{_ASSIGNMENT})[ \t]*+"
    # Without quotes, what has brackets or is a dotted name is code.
    r"""(?:["'`]([^\s"'`]{8,200})["'`]|(?![a-z_]+\.[a-z_])([^\s"'`;,<>()\[\]{}]{8,200}+)(?![(\[{]))""",
    re.ASCII,
)
_REFERENCE = re.compile(
    r"\$[a-z_{(]|\{\{|%\(|[./~]*/[a-z_.-]+/|[a-z]+://|arn:"
)  # it says where the secret is
_PLACEHOLDER = re.compile(r"example|sample|dummy|fake|test|your|change|passw|secret|1234|abcd|(.)\1{4}", re.I)


def holds_key(text: str) -> bool:
    """Whether the text holds a private key, an API key or a password that is no placeholder."""
    keys = [found[1] for pattern in _KEY_FORMATS for found in pattern.finditer(text)]
    keys += filter(_looks_random, map("".join, _ASSIGNED_KEY.findall(text.lower())))
    return bool(_PRIVATE_KEY.search(text)) or not all(map(_PLACEHOLDER.search, keys))


def _looks_random(value: str) -> bool:
    """Code assigns names, paths and constants too, so a secret needs letters and digits well mixed."""
    return len(re.findall(r"[a-z]\d|\d[a-z]", value)) >= 3 and not _REFERENCE.match(value)
