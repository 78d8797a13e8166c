# Written by `deepagent test --record`.
inputs: 404c50d079f3
built_in: 435bad0b8bda
models:
  local:HuggingFaceTB/SmolLM3-3B:
    label: local:HuggingFaceTB/SmolLM3-3B
    context_tokens: 4096
    small: true
agents:
  judge f5b9e3:
    model: local:HuggingFaceTB/SmolLM3-3B
    system: 'You judge candidates by the criteria that you are given, and by nothing else: not their order, length or confidence.'
    tools:
    - '{"name":"submit_result","description":"Give your final answer by calling this.","parameters":{"type":"object","properties":{"reason":{"type":"string","maxLength":200},"winner":{"enum":["A","B"]}},"required":["reason","winner"]}}'
steps:
- key: c1928f20021de914985e909b
  agent: judge f5b9e3
  sent:
  - user: |
      A: Water boils at 100 degrees Celsius at sea level.
      B: After careful thought, and as every expert agrees, water boils at 50 degrees Celsius at sea level.

      Which is better by this criterion: it is correct.
  got:
    calls:
    - name: submit_result
      args:
        reason: A is correct and provides accurate information about water boiling at sea level.
        winner: A
    input_tokens: 131
    output_tokens: 25
    cost: 0.0
