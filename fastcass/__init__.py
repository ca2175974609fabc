"""Feed model training straight from Apache Cassandra."""
