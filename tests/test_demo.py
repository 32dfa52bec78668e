from demo.books import read_books
from demo.trading import trade
from functions.service import app, payments, stock


def test_the_books_balance_and_would_show_it_if_they_did_not(box):
    assert trade(box, 10, lambda *_: None).startswith("3 Lambda deaths")
    books = read_books(box, 10)
    assert books.problems == []
    assert dict(books.lines)["Duplicates absorbed"] >= 4
    with app.transaction() as tx:
        tx.update(payments, {"order_id": "order-001"}, add={"amount": 1})
        tx.update(stock, {"sku": "tea"}, add={"available": -1})
    assert len(read_books(box, 11).problems) == 3
