"""The service and its tables."""

from postroom import Service

app = Service("shop")

orders = app.table("orders", partition_key="id")
stock = app.table("stock", partition_key="sku")
payments = app.table("payments", partition_key="order_id")
receipts = app.table("receipts", partition_key="order_id")
invoices = app.table("invoices", partition_key="order_id")
