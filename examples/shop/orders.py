def orders_of(db, user_id):
    return db.execute("SELECT product_id, quantity FROM orders WHERE user_id = ?", (user_id,)).fetchall()


def total_of(db, user_id):
    total = 0
    for product_id, quantity in orders_of(db, user_id):
        (price,) = db.execute("SELECT price FROM products WHERE id = ?", (product_id,)).fetchone()
        total = price * quantity
    return total
