"""What users declare: a service, its tables, its handlers and their options. Import from `postroom`."""
