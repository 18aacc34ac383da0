mod handler;
mod round;

use std::{ffi::OsString, sync::Arc, time::Duration};

use clap::value_parser;
use rmq::{Client, Retry, front::Options};

use self::{handler::Handler, round::Round};
use crate::{exit::Outcome, terminal::reader_has_gone};

/// The prefetch for printing. A command is too slow to gain from one.
const READ_AHEAD: u64 = 100;

const EXAMPLES: &str = "\
Examples:
  rmq consume orders --count 10 --json
  rmq consume orders --concurrency 4 --retry 1s,10s -- ./handle-order";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// It is declared, as durable, if it doesn't exist
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    queue: String,
    /// Stop after this many deliveries, and leave the others untouched
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Give each message as one line of JSON, with its properties and headers
    #[arg(long)]
    json: bool,
    /// How many commands run at once
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u16).range(1..))]
    concurrency: u16,
    /// When the command fails, try again after each delay, and then park the message in
    /// QUEUE.dead. Without this, the broker dead-letters the message or DROPS it
    #[arg(long, value_name = "1s,10s", value_delimiter = ',')]
    #[arg(value_parser = humantime::parse_duration)]
    retry: Vec<Duration>,
    /// Run this for each message, with the body on standard input and no shell. Exit status 0 is
    /// the ack. Without a command, each body is printed on a line, and acked once it is written
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub async fn run(client: Client, args: Args) -> Outcome {
    let mut options = Options::new(args.queue.as_str().into());
    options.retry = (!args.retry.is_empty()).then(|| Retry::new(args.retry));
    options.check()?;
    let is_stream = declare(&client, &options).await?;

    let stop = rmq::stop_on_signal()?;
    let on_closed_pipe = stop.clone();
    rmq::front::spawn_thread("rmq-stdout", move || {
        if reader_has_gone(None) {
            on_closed_pipe.cancel();
        }
    })?;

    let mut left = args.count.unwrap_or(u64::MAX);
    let (concurrency, mut prefetch) = match args.command.is_empty() {
        // The last prefetched messages of a count are acked late, so they should be few.
        true => (1, (left / 8).min(READ_AHEAD)),
        false => (args.concurrency, 0),
    };
    let handler = Arc::new(Handler { command: args.command, json: args.json, stop: stop.clone() });
    while left > 0 && !stop.is_cancelled() {
        options.concurrency = left.min(concurrency.into()) as usize;
        options.prefetch = std::mem::take(&mut prefetch).max(options.concurrency as u64) as u16;
        let round = Round::start(client.clone(), &options, handler.clone(), is_stream)?;
        round.run(&mut left).await?;
    }
    client.close().await;
    Ok(())
}

/// Outages are waited out once it runs, but a wrong URL should end it. True for a stream.
async fn declare(client: &Client, options: &Options) -> Outcome<bool> {
    let (connection, queue) = (client.connect("topology").await?, options.queue.name());
    let found = connection.channel()?.inspect_queue(queue).await;
    let is_stream = options.declare(&connection).await?;
    if found.is_err_and(|error| error.reply_code() == Some(404)) {
        tracing::warn!("The queue {queue:?} didn't exist, and has been declared");
    }
    connection.close().await;
    Ok(is_stream)
}
