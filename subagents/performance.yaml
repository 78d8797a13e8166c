# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Finds code that gets slow or large as its input grows
prompt_file: reviewer.md.j2
vars:
  focus: waste that matters at real sizes
  checks:
    - a query or request inside a loop
    - quadratic work
    - unbounded memory
    - blocking calls in async code
tags: [reviewer]
files: ["*.{py,js,jsx,mjs,ts,tsx,go,rs,java,kt,scala,rb,php,cs,c,h,cc,cpp,hpp,swift,sql,sh}"]
