"""From the outbox to the topic: one routine, set off by the table's stream or by a poll of its index."""
