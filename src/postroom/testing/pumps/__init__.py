"""What stands in for Lambda's event-source mappings and for ECS: each pump feeds one unit."""
