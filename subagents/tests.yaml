# yaml-language-server: $schema=../schemas/subagent.schema.json
description: Finds tests that cannot fail, are flaky or miss their point
prompt_file: reviewer.md.j2
vars:
  focus: tests that do not protect what they claim to
  checks:
    - missing or always-true assertions
    - dependence on time, order or the network
    - mocks of the very thing under test
tags: [reviewer]
files: ["test_*.py", "*_test.*", "*.{test,spec}.*", "*Test.{java,kt,cs,php}", "*_spec.rb"]
