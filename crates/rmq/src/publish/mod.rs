mod attempts;
mod batch;
mod channel_pool;
mod lease;
mod limits;
mod message;
mod pipeline;
mod producer;
mod route;
mod single;

pub use batch::Batch;
pub(crate) use channel_pool::ChannelPool;
pub(crate) use limits::Limits;
pub use message::Message;
pub use pipeline::Pipeline;
pub use producer::{Producer, ProducerBuilder};
pub use route::Route;
pub use single::{publish_on, send};
