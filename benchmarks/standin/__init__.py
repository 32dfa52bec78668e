"""The SQS, SNS and DynamoDB calls that the benchmark needs, served on loopback after a fixed delay."""
