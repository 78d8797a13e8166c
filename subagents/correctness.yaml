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
files: ["*.{py,js,jsx,mjs,ts,tsx,go,rs,java,kt,scala,rb,php,cs,c,h,cc,cpp,hpp,swift,sql,sh}"]
