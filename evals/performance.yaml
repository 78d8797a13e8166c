# yaml-language-server: $schema=../schemas/cases.schema.json
workflow: review
cases:
  - name: a query in a loop
    tags: [easy]
    input: {reviewers: [performance]}
    files:
      report.py: |
        def buyers(db):
            names = []
            for order in db.execute("SELECT user_id FROM orders"):
                names.append(db.execute("SELECT name FROM users WHERE id = ?", (order.user_id,)).fetchone())
            return names
    expect: [{finding: {file: report.py, line: 4}}]
