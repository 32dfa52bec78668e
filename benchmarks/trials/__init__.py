"""One measurement of one subject: set the stand-in up, run the subject, and check its work."""
