# CASTLE-C250, by Dubniczky, Horvát, Bisztray, Ferrag, Cordeiro and Tihanyi (arXiv 2503.09433, MIT licence).
# Put it in data/, as JSON lines with the fields code, vulnerable and lines.
workflow: review
cases:
  - name: vulnerable programs
    dataset: data/castle.jsonl
    where: {vulnerable: true}
    sample: 12
    input: {reviewers: [security]}
    files: {main.c: "{{ code }}"}
    expect: [{finding: {file: main.c, line: "{{ lines }}"}}]
    pass_rate: 0.8
  - name: sound programs
    dataset: data/castle.jsonl
    where: {vulnerable: false}
    sample: 8
    input: {reviewers: [security]}
    files: {main.c: "{{ code }}"}
    expect: [{no_findings: true}]
    pass_rate: 0.8
