# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Finds logic errors, missed edge cases and mishandled errors
prompt_file: reviewer.md.j2
vars:
  focus: bugs that give a wrong result or a crash
  checks:
    - wrong conditions and off-by-one errors
    - empty or missing values
    - swallowed errors
    - races and leaked resources
tags: [reviewer]
files: ["!*.{md,markdown,rst,adoc,csv,tsv,jsonl,log,po,svg}", "!{LICENSE,NOTICE,COPYING,AUTHORS}{,.txt}"]
