//! The Rust API against a real broker.

mod blocking;
mod connecting;
mod consuming;
mod failures;
mod operations;
mod outages;
mod publishing;
mod publishing_many;
mod running;
mod support;
mod time_limits;
