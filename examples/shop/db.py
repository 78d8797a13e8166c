import sqlite3


def connect(path="shop.db"):
    db = sqlite3.connect(path)
    db.execute("CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, name, password_hash)")
    db.execute("CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, name, price)")
    db.execute("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, user_id, product_id, quantity)")
    return db
