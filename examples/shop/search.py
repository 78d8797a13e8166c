def search_products(db, request):
    term = request["q"]
    return db.execute(f"SELECT name, price FROM products WHERE name LIKE '%{term}%'").fetchall()
