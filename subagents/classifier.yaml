# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Gives an item the one label that fits it best
system_prompt: |
  You sort items. Read the item and choose the one label that fits it best.
tools: []
