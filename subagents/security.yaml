# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Finds injection, access-control and secret-handling faults
prompt_file: reviewer.md.j2
vars:
  focus: security faults
  checks:
    - outside input built into SQL, shell commands, paths or HTML
    - missing permission checks
    - secrets in code
    - unsafe deserialization or weak cryptography
tags: [reviewer]
files: ["!*.{md,markdown,rst,adoc,csv,tsv,jsonl,log,po,svg}", "!{LICENSE,NOTICE,COPYING,AUTHORS}{,.txt}"]
