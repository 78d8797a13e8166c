import hashlib


def log_in(db, request):
    name = request["name"]
    password_hash = hashlib.md5(request["password"].encode()).hexdigest()
    query = "SELECT id FROM users WHERE name = '" + name + "' AND password_hash = '" + password_hash + "'"
    return db.execute(query).fetchone()
