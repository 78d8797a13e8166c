# yaml-language-server: $schema=../schemas/cases.schema.json
subagent: summarizer
cases:
  - name: names and numbers stay exact
    tags: [easy]
    input: |
      Merge these notes into two sentences.
      - The server db-7 lost 412 writes on Tuesday.
      - The login page has a typo.
      - db-7 ran out of disk space that day.
    expect: [{contains: db-7}, {contains: "412"}, {matches: (?i)disk}]
