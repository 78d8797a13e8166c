# Written by `deepagent test --record`.
inputs: 5a751a5ec5ff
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
- key: 8fb5890df793b681c42ae29a
  agent: classifier d79375
  sent:
  - user: |-
      Item: Sorting by price puts the dearest things first.

      Which of these labels fits the item best?
      - bug
      - billing
      - shipping
      - account
  got:
    calls:
    - name: submit_result
      args:
        label: billing
    input_tokens: 73
    output_tokens: 2
    cost: 0.0
