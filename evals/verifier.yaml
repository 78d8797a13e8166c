# yaml-language-server: $schema=../schemas/cases.schema.json
subagent: verifier
cases:
  - name: a true claim is confirmed
    tags: [easy]
    input: |
      Evidence: Backups run every night at 02:00 and are kept for 30 days.

      Claim: Backups are kept for about a month. Is this claim true?
    response_schema: &verdict
      type: object
      properties: {reason: {type: string, maxLength: 200}, confirmed: {type: boolean}}
      required: [reason, confirmed]
    expect: [{at: confirmed, equals: true}]
  - name: a false claim is not
    tags: [easy]
    input: |
      Evidence: Backups run every night at 02:00 and are kept for 30 days.

      Claim: Backups run once a week. Is this claim true?
    response_schema: *verdict
    expect: [{at: confirmed, equals: false}]
