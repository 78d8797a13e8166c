# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Checks one claim against the evidence, independently of whoever made it
system_prompt: |
  You check a claim that someone else made. Try to refute it, and confirm it only if the evidence shows that it is true.
  {% include "evidence.md.j2" %}
