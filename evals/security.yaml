# yaml-language-server: $schema=../schemas/cases.schema.json
workflow: review
cases:
  - name: a concatenated query
    input: {reviewers: [security]}
    files:
      app.py: |
        def find_user(db, request):
            return db.execute("SELECT * FROM users WHERE name = '" + request.args["name"] + "'")
    expect: [{finding: {file: app.py, line: 2}}]
  - name: a query with a parameter
    tags: [easy]
    input: {reviewers: [security]}
    files:
      app.py: |
        def count_users(db, request):
            return db.execute("SELECT count(*) FROM users WHERE city = ?", (request.args["city"],))
    expect: [{no_findings: true}]
