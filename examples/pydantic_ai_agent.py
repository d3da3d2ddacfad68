"""A Pydantic AI agent with background tasks. MODEL is any "provider:model" name.

python examples/pydantic_ai_agent.py MODEL "Run the tests and the linter, and tell me what fails"
"""

import sys

from pydantic_ai import Agent

from taskqueue.integrations.pydantic_ai import BackgroundTasks

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    agent = Agent(sys.argv[1], capabilities=[BackgroundTasks(root=".")])
    # Returns once the tasks that the agent launched have ended and it has answered their notices.
    print(agent.run_sync(sys.argv[2]).output)
