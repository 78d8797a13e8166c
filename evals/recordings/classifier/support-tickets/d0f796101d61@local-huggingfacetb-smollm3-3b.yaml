# Written by `deepagent test --record`.
inputs: 562fd43c3de4
built_in: 435bad0b8bda
models:
  local:HuggingFaceTB/SmolLM3-3B:
    label: local:HuggingFaceTB/SmolLM3-3B
    context_tokens: 4096
    small: true
agents:
  classifier d79375:
    model: local:HuggingFaceTB/SmolLM3-3B
    system: You sort items. Read the item and choose the one label that fits it best.
    tools:
    - '{"name":"submit_result","description":"Give your final answer by calling this.","parameters":{"type":"object","properties":{"label":{"enum":["bug","billing","shipping","account"]}},"required":["label"]}}'
steps:
- key: cb6dbe2db33c6a79391afb62
  agent: classifier d79375
  sent:
  - user: |-
      Item: The app closes by itself when I open my basket.

      Which of these labels fits the item best?
      - bug
      - billing
      - shipping
      - account
  got:
    calls:
    - name: submit_result
      args:
        label: bug
    input_tokens: 74
    output_tokens: 2
    cost: 0.0
