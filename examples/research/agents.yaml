# yaml-language-server: $schema=../../schemas/agents.schema.json
agent:
  system_prompt: |
    You answer questions from a library of documents. Run the research workflow with search: "search".
    Give its report as it is, with its sources, since code has checked its quotes.
  tools: [search]
tools:
  search: {python: "library:search"}
