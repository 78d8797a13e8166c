# yaml-language-server: $schema=../schemas/cases.schema.json
subagent: classifier
cases:
  - name: support tickets
    tags: [easy]
    dataset: tickets.csv
    input: |
      Item: {{ text }}

      Which of these labels fits the item best?
      - bug
      - billing
      - shipping
      - account
    response_schema:
      type: object
      properties: {label: {enum: [bug, billing, shipping, account]}}
      required: [label]
    expect: [{at: label, equals: "{{ label }}"}]
    pass_rate: 0.85
