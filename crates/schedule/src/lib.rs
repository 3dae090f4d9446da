//! A durable schedule stored in Cassandra.
