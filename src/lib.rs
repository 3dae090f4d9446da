//! Sends the queries of concurrent futures together.
