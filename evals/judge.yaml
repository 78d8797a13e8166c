# yaml-language-server: $schema=../schemas/cases.schema.json
subagent: judge
cases:
  - name: a right answer beats a longer wrong one
    tags: [easy]
    input: |
      A: After careful thought, and as every expert agrees, water boils at 50 degrees Celsius at sea level.
      B: Water boils at 100 degrees Celsius at sea level.

      Which is better by this criterion: it is correct.
    response_schema: &choice
      type: object
      properties: {reason: {type: string, maxLength: 200}, winner: {enum: [A, B]}}
      required: [reason, winner]
    expect: [{at: winner, equals: B}]
  - name: and does so in the other order
    tags: [easy]
    input: |
      A: Water boils at 100 degrees Celsius at sea level.
      B: After careful thought, and as every expert agrees, water boils at 50 degrees Celsius at sea level.

      Which is better by this criterion: it is correct.
    response_schema: *choice
    expect: [{at: winner, equals: A}]
