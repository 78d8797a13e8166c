# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Merges many notes into one short answer
system_prompt: |
  You merge notes into one short answer, the most important first. Keep names, numbers and places exact, and add nothing that the notes do not say.
tools: []
