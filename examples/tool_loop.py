"""A plain tool-calling loop, for any OpenAI-compatible server.

export OPENAI_API_KEY=...        # and OPENAI_BASE_URL for a server of your own
python examples/tool_loop.py MODEL "Run the tests and the linter, and tell me what fails"
"""

import sys
import uuid
from typing import Any

from openai import OpenAI

from taskqueue import Client
from taskqueue.tools import Tools


def converse(tq: Client, model: str, prompt: str) -> None:
    provider, tools = OpenAI(), Tools(tq, root=".")
    schemas: Any = tools.schemas("openai")
    messages: list[Any] = [{"role": "system", "content": tools.system_prompt}, {"role": "user", "content": prompt}]
    news = tq.notifications()
    while True:
        tq.start_turn()
        if news:
            messages.append({"role": "user", "content": news.text})
        reply = provider.chat.completions.create(model=model, messages=messages, tools=schemas).choices[0].message
        news.ack()  # Only now has the model read them. A crash before this line loses nothing.
        messages.append(reply.model_dump(exclude_none=True))
        if reply.content:
            print(reply.content, flush=True)
        for call in reply.tool_calls or []:
            answer = tools.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": answer})

        news = tq.notifications()
        if not reply.tool_calls:
            tq.end_turn()
            while not news and news.outstanding:  # Waiting costs no tokens.
                news = tq.notifications(timeout=60)
            if not news:
                return


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with Client(session=f"tool-loop-{uuid.uuid4().hex[:8]}") as client:
        try:
            converse(client, *sys.argv[1:])
        finally:
            client.end_session()
