# yaml-language-server: $schema=../../schemas/agents.schema.json
agent:
  system_prompt: |
    You answer questions from a library of documents. Plan your searches as todos, and search once for each.
    Before you report, read your plan again and check that each item is covered. Name the source of every fact.
  tools: [search]
interpreter: false
subagents: false
tools:
  search: {python: "library:search"}
