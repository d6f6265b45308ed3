"""The MCP server. Each tool is a command of the command line, held to one folder and one allowance."""
