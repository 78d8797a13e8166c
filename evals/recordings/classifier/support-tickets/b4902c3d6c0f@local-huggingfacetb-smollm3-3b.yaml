# Written by `deepagent test --record`.
inputs: b1c441be8043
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
- key: e8f904d664f3efbca9fd717b
  agent: classifier d79375
  sent:
  - user: |-
      Item: Can the parcel be left with my neighbour?

      Which of these labels fits the item best?
      - bug
      - billing
      - shipping
      - account
  got:
    calls:
    - name: submit_result
      args:
        label: shipping
    input_tokens: 72
    output_tokens: 2
    cost: 0.0
