# yaml-language-server: $schema=../schemas/cases.schema.json
subagent: editor
cases:
  - name: it edits the file that it is asked to
    tags: [easy]
    input: In greet.py, make greet() say Hello in place of Hi.
    files:
      greet.py: |
        def greet(name):
            return "Hi " + name
    expect:
      - file: greet.py
        contains: '"Hello " + name'
