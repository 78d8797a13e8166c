SORT_COLUMNS = {"name": "name", "price": "price"}


def list_products(db, request):
    column = SORT_COLUMNS.get(request.get("sort"), "name")
    return db.execute(f"SELECT name, price FROM products ORDER BY {column}").fetchall()
