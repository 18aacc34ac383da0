//! Reads, replays and discards parked messages, and those that the broker dead-lettered.
//!
//! ```no_run
//! use rmq::dead_letters::{DeadLetters, Selection};
//!
//! # async fn example(client: rmq::Client) -> Result<(), rmq::Error> {
//! let dead = DeadLetters::new(&client, "orders.dead");
//! let peek = dead.peek(Selection::all().limit(20));
//! while let Some(letters) = peek.next().await? {
//!     letters.iter().for_each(|letter| println!("{}", letter.summary()));
//! }
//! let replayed = dead.replay(Selection::all().error_type("Timeout")).finish().await?.done;
//! # Ok(()) }
//! ```
//!
//! From a thread, wait with [`crate::blocking::wait`].

mod copies;
mod fetching;
mod letter;
mod probing;
mod rendering;
mod renewer;
mod scan;
mod scanner;
mod selection;

pub use letter::DeadLetter;
#[doc(hidden)]
pub use rendering::escape_lines;
pub(crate) use renewer::Renewer;
pub use rmq_protocol::escape;
pub use scan::{Progress, Scan};
use scanner::Action;
pub use selection::Selection;

use crate::{Client, Error};

#[deprecated(note = "renamed to `Scan`")]
pub type Pass = Scan;

/// A queue of dead letters. Each scan covers what was ready in it when the scan began.
#[derive(Debug, Clone)]
pub struct DeadLetters {
    client: Client,
    queue: String,
}

impl DeadLetters {
    pub fn new(client: &Client, queue: impl Into<String>) -> Self {
        Self { client: client.clone(), queue: queue.into() }
    }

    /// Not counting those that a scan holds.
    pub async fn count(&self) -> Result<u32, Error> {
        Ok(self.client.channel().await?.inspect_queue(&self.queue).await?.ready)
    }

    /// The letters stay. In a quorum queue that isn't ours they are republished to its end,
    /// because its delivery limit would drop them after some peeks.
    pub fn peek(&self, selection: Selection) -> Scan {
        Scan::start(self.clone(), Action::Peek, selection)
    }

    #[deprecated(note = "renamed to `peek`")]
    pub fn look(&self, selection: Selection) -> Scan {
        self.peek(selection)
    }

    /// Sends each letter to the queue where it failed, with a fresh count.
    pub fn replay(&self, selection: Selection) -> Scan {
        Scan::start(self.clone(), Action::Replay, selection)
    }

    /// Deletes the letters for good.
    pub fn discard(&self, selection: Selection) -> Scan {
        Scan::start(self.clone(), Action::Discard, selection)
    }
}
