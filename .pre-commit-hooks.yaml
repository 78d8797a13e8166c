- id: deepagent-validate
  name: deepagent validate
  description: Checks agents.yaml, subagents, prompts and workflows.
  entry: deepagent validate
  language: python
  pass_filenames: false
  # Subagents may be in any folder, and a deleted prompt file is a fault too.
  always_run: true
