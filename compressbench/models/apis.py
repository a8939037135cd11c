"""The three model APIs, by the name of their message form."""

from compressbench.models.anthropic import AnthropicMessages
from compressbench.models.openai_chat import OpenAIChat
from compressbench.models.openai_responses import OpenAIResponses
from compressbench.models.served import ServedModel
from compressbench.wire.history import Form

APIS: dict[Form, type[ServedModel]] = {
    "chat": OpenAIChat,
    "responses": OpenAIResponses,
    "anthropic": AnthropicMessages,
}


def in_form(model: ServedModel, form: Form) -> ServedModel | None:
    """The model through another API at the same address, unless its maker is known to have none."""
    return APIS[form](**model.settings()) if model.may_serve(form) else None
