"""The MCP server behind `taskqueue mcp`."""
