"""Transactions, the outbox and the inbox: the only code that knows DynamoDB."""
