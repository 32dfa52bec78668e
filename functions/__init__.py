"""A small shop: place an order, reserve its stock, take payment, then send a receipt and an invoice."""

from functions.service import app

app.discover(__name__)

__all__ = ["app"]
