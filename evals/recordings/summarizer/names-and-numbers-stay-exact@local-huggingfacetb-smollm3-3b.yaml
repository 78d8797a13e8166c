# Written by `deepagent test --record`.
inputs: e3e267ec51e3
built_in: 435bad0b8bda
models:
  local:HuggingFaceTB/SmolLM3-3B:
    label: local:HuggingFaceTB/SmolLM3-3B
    context_tokens: 4096
    small: true
agents:
  summarizer 512814:
    model: local:HuggingFaceTB/SmolLM3-3B
    system: You merge notes into one short answer, the most important first. Keep names, numbers and places exact, and add nothing that the notes do not say.
steps:
- key: 9e3f4e60f46e438179426c6a
  agent: summarizer 512814
  sent:
  - user: |
      Merge these notes into two sentences.
      - The server db-7 lost 412 writes on Tuesday.
      - The login page has a typo.
      - db-7 ran out of disk space that day.
  got:
    text: The server db-7 lost 412 writes on Tuesday and ran out of disk space. The login page also has a typo.
    input_tokens: 122
    output_tokens: 27
    cost: 0.0
