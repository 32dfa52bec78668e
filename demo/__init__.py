"""`make demo`: the shop on moto, through duplicates, crashes and poison, with its books checked."""
