import json

import pytest

from compressbench.message import Message, ToolCall
from compressbench.models.base import Reply
from compressbench.reducers.squeeze.spans import read_picks

RANGE = {"start": 2, "end": 5}


@pytest.mark.parametrize("ranges", [[RANGE], RANGE, json.dumps([RANGE]), [{"start": 2.0, "end": "5"}]])
def test_ranges_are_read_as_models_write_them(ranges):
    call = ToolCall("1", "squeeze", json.dumps({"ranges": ranges}))
    assert read_picks(Reply(message=Message("assistant", tool_calls=(call,)))) == ([range(1, 5)], [])
