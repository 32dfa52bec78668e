"""The store on PostgreSQL 15 or later. `schema`, `transaction` and `joining` must import without psycopg."""
