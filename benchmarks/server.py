"""A chat completions server on loopback that plays a workload: `server.py WORKLOAD LATENCY`.

It prints its port. Its answer holds only the codes that it was sent, so a harness that cuts text scores less.
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

from workload import WORKLOADS

_PLAN = [("list", "."), *(("read", path) for path in WORKLOADS[sys.argv[1]].paths)]


def reply(request: bytes) -> bytes:
    results = request.count(b'"tool_call_id"')
    message: dict[str, object] = {"role": "assistant", "content": None}
    if results < len(_PLAN):
        name, path = _PLAN[results]
        function = {"name": name, "arguments": json.dumps({"path": path})}
        message["tool_calls"] = [{"id": f"call_{results}", "type": "function", "function": function}]
    else:
        message["content"] = b", ".join(re.findall(rb"Release code: ([\w-]{7})", request)).decode()
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    tokens = len(request) // 3
    usage = {"prompt_tokens": tokens, "completion_tokens": 20, "total_tokens": tokens + 20}
    frame = {"id": "1", "object": "chat.completion", "created": 0, "model": "m"}
    return json.dumps({**frame, "choices": [choice], "usage": usage}).encode()


async def serve(latency: float) -> None:
    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                body = reply(await reader.readexactly(int(length[1])))
                await asyncio.sleep(latency)
                head = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
                writer.write(head.encode() + b"\r\n\r\n" + body)
        writer.close()

    server = await asyncio.start_server(talk, "127.0.0.1", 0, backlog=256)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[2])))
