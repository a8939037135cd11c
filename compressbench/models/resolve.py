"""From a model string, as typed in a notebook or the shell, to a `Model`."""

import pkgutil
import re

from compressbench.errors import ConfigError
from compressbench.models.base import Model

_AT_ADDRESS = re.compile(r"(.+?)@(https?://.*)", re.IGNORECASE | re.DOTALL)


def resolve_model(spec: str | Model) -> Model:
    """`"provider:name"`, `"NAME@http://host/v1"`, `"local"`, `"local:NAME"`, `"ideal"` or `"ideal:refetch"`.

    `"dsh:ROUTE/MODEL"` is a route in DeepSeek Harness's settings.

    No key is needed yet: `Model.check` says when one is missing.
    """
    if isinstance(spec, Model):
        return spec
    if not isinstance(spec, str):
        raise ConfigError(f"model must be a 'provider:name' string or a Model, not {type(spec).__name__}")
    prefix, _, name = (part.strip() for part in spec.partition(":"))
    if prefix.lower() == "ideal" and name in ("", "refetch"):
        from compressbench.models.ideal import IdealReader

        return IdealReader(refetch=bool(name))
    if prefix.lower() == "local":
        from compressbench.models.local import LocalModel

        return LocalModel(name) if name else LocalModel()
    if prefix.lower() == "dsh":  # that part is built on this one, so it is named as an entry point is
        model: Model = pkgutil.resolve_name("compressbench.dsh:model")(name)
        return model
    return _served(spec.strip())


def resolve_setting(name: str, spec: str | Model) -> Model:
    """The model that a reducer's setting holds. An error names the setting."""
    try:
        return resolve_model(spec)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None


def _served(spec: str) -> Model:
    # These load httpx, which a replay never needs.
    from compressbench.models.apis import APIS
    from compressbench.models.providers import PROVIDERS

    at = _AT_ADDRESS.fullmatch(spec)
    named, address = (at[1], at[2]) if at else (spec, None)
    prefix, _, name = (part.strip() for part in named.partition(":"))
    provider = prefix.lower()
    if provider in PROVIDERS and name:
        return APIS[PROVIDERS[provider].form](name, provider=provider, base_url=address)
    if address:
        return APIS["chat"](named.strip(), base_url=address)
    # What follows the prefix is not repeated: it may be an address with a password.
    problem = f"unknown model {prefix[:20]!r}" if spec else "the model's name is empty"
    if provider in PROVIDERS:
        problem = f"{prefix!r} needs a model's name"
    raise ConfigError(
        f"{problem}. Write PROVIDER:NAME with one of {', '.join(PROVIDERS)}; NAME@http://HOST/v1 for any "
        "OpenAI-compatible server; dsh:ROUTE/MODEL; local or local:NAME; or ideal or ideal:refetch."
    )
