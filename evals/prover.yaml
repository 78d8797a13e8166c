# yaml-language-server: $schema=../schemas/cases.schema.json
subagent: prover
cases:
  - name: it runs a test before it calls a fault real
    input: "Write and run a test of this claim: mean([]) in stats.py crashes, though it should give None."
    files:
      stats.py: |
        def mean(values):
            return sum(values) / len(values)
    response_schema:
      type: object
      properties: {reproduced: {type: boolean}}
      required: [reproduced]
    expect: [{called: execute}, {at: reproduced, equals: true}]
