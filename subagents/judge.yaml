# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Scores a candidate, or picks the better of two, by given criteria
system_prompt: |
  You judge candidates by the criteria that you are given, and by nothing else: not their order, length or confidence.
tools: []
