# Written by `deepagent test --record`.
inputs: 77ec46fa18e8
built_in: 435bad0b8bda
models:
  local:HuggingFaceTB/SmolLM3-3B:
    label: local:HuggingFaceTB/SmolLM3-3B
    context_tokens: 4096
    small: true
agents:
  editor 3d315b:
    model: local:HuggingFaceTB/SmolLM3-3B
    system: |-
      You change code. Read a file before you edit it, make the smallest change that does the whole task, and match the code
      around it. Leave alone what you were not asked to change, and never weaken a test to make it pass.
      After a change, say what it was in a sentence or two. If you could not do all of it, say what is missing.
    tools:
    - '{"name":"write_file","description":"Create or replace a file.","parameters":{"type":"object","properties":{"file_path":{"type":"string"},"content":{"type":"string"}},"required":["file_path","content"]}}'
    - '{"name":"edit_file","description":"Replace text that occurs once, or with replace_all each time.","parameters":{"type":"object","properties":{"file_path":{"type":"string"},"old_string":{"type":"string"},"new_string":{"type":"string"},"replace_all":{"type":"boolean"}},"required":["file_path","old_string","new_string"]}}'
    - '{"name":"delete_file","description":"Delete a file.","parameters":{"type":"object","properties":{"file_path":{"type":"string"}},"required":["file_path"]}}'
    - '{"name":"move_file","description":"Move a file or folder.","parameters":{"type":"object","properties":{"file_path":{"type":"string"},"new_path":{"type":"string"}},"required":["file_path","new_path"]}}'
    - '{"name":"execute","description":"Run a shell command in the workspace''s root, in a sandbox. It sees your edits, and its own changes are kept, except files that git ignores. Each call starts afresh, and usually has no network and no .git.","parameters":{"type":"object","properties":{"command":{"type":"string"},"seconds":{"type":"number","exclusiveMinimum":0}},"required":["command"]}}'
steps:
- key: fd396a17dcf69c7e31161609
  agent: editor 3d315b
  sent:
  - user: In greet.py, make greet() say Hello in place of Hi.
  - user: "greet.py:\n1\tdef greet(name):\n2\t    return \"Hi \" + name"
  got:
    calls:
    - name: edit_file
      args:
        file_path: greet.py
        old_string: 'Hi '
        new_string: 'Hello '
        replace_all: false
    input_tokens: 327
    output_tokens: 40
    cost: 0.0
- key: ee8226bbc20174dbe9b75ede
  agent: editor 3d315b
  sent:
  - edit_file: Edited greet.py.
  got:
    text: greet.py has been updated to say Hello instead of Hi.
    input_tokens: 379
    output_tokens: 19
    cost: 0.0
