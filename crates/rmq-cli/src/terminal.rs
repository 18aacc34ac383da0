//! Data goes to standard output, and all else to standard error.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};
use tracing_subscriber::fmt::format::debug_fn;

use crate::exit::{Outcome, Problem};

pub fn show_logs() {
    tracing_subscriber::fmt()
        // Each text says what the record's other fields do.
        .fmt_fields(debug_fn(|line, field, text| match field.name() {
            "message" => write!(line, "{text:?}"),
            _ => Ok(()),
        }))
        .with_max_level(tracing::Level::WARN)
        .without_time()
        .with_target(false)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .init();
}

pub fn remark(line: &str) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{line}");
}

/// False once the reader has gone.
pub fn write_line(line: &[u8]) -> Outcome<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(&[line, b"\n"].concat()).and_then(|()| stdout.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Problem::Failed(format!("can't write to standard output: {error}"))),
    }
}

/// For a report, whose reader may leave without changing the result.
pub fn say(line: impl Display) -> Outcome {
    write_line(line.to_string().as_bytes()).map(drop)
}

/// Whether the reader of standard output has gone. With no timeout, it waits for that.
pub fn reader_has_gone(timeout: Option<&Timespec>) -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    retry_on_intr(|| poll(&mut watched, timeout)).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

/// It is drawn on standard error, if that is a terminal, and cleared when it is dropped.
pub fn progress_bar(template: &str, length: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are our own");
    ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr()).with_style(style)
}

pub fn counting_bar(length: Option<u64>) -> ProgressBar {
    progress_bar("{wide_bar} {human_pos}/{human_len}", length)
}
