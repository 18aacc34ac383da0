mod attempts;
mod batch;
mod channel_pool;
mod message;
mod pipeline;
mod producer;
mod route;
mod single;

pub use batch::Batch;
pub(crate) use channel_pool::ChannelPool;
pub use message::Message;
pub use pipeline::Pipeline;
pub use producer::{Producer, ProducerBuilder};
pub use route::Route;
pub use single::{publish_on, send};
