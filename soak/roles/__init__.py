"""What each child process does. Any of them may be killed at any moment, and is started afresh."""
