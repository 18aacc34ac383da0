//! Reads lines on a thread of its own, so that a silent pipe holds nothing else up.

use std::{
    collections::VecDeque,
    io::{self, BufRead, BufReader, Read},
};

use rmq::front::MAX_BODY;
use tokio::sync::mpsc;

const READ_SIZE: usize = 64 << 10;
const UTF_8_MARK: &[u8] = "\u{feff}".as_bytes();
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

pub struct Line {
    pub number: u64,
    /// The bytes read so far, this line included.
    pub offset: u64,
    pub body: Vec<u8>,
}

type Chunk = VecDeque<io::Result<Line>>;

/// The lines that aren't empty, without their ends.
pub struct Lines {
    chunks: mpsc::Receiver<Chunk>,
    current: Chunk,
}

impl Lines {
    pub fn read(input: impl Read + Send + 'static) -> io::Result<Self> {
        let (sender, chunks) = mpsc::channel(2);
        let input = BufReader::with_capacity(READ_SIZE, input);
        rmq::front::spawn_thread("rmq-input", move || send_chunks(input, &sender))?;
        Ok(Self { chunks, current: Chunk::new() })
    }

    pub fn is_ready(&self) -> bool {
        !self.current.is_empty() || !self.chunks.is_empty()
    }

    pub fn may_have_more(&self) -> bool {
        !self.chunks.is_closed() || self.is_ready()
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<io::Result<Line>> {
        if self.current.is_empty() {
            self.current = self.chunks.recv().await?;
        }
        self.current.pop_front()
    }
}

fn send_chunks(mut input: BufReader<impl Read>, sender: &mpsc::Sender<Chunk>) {
    let (mut chunk, mut offset) = (Chunk::new(), 0);
    for number in 1.. {
        let line = read_line(&mut input, number, &mut offset).transpose();
        let is_last = !matches!(line, Some(Ok(_)));
        chunk.extend(line.filter(|line| !line.as_ref().is_ok_and(|it| it.body.is_empty())));
        let next_may_wait = is_last || !input.buffer().contains(&b'\n');
        let is_unwanted = next_may_wait
            && !chunk.is_empty()
            && sender.blocking_send(std::mem::take(&mut chunk)).is_err();
        if is_last || is_unwanted {
            return;
        }
    }
}

fn read_line(input: impl BufRead, number: u64, offset: &mut u64) -> io::Result<Option<Line>> {
    let mut body = Vec::new();
    let longest = UTF_8_MARK.len() + MAX_BODY + b"\r\n".len();
    let length = input.take(longest as u64).read_until(b'\n', &mut body)?;
    *offset += length as u64;
    if number == 1 && UTF_16_MARKS.iter().any(|mark| body.starts_with(mark)) {
        return Err(io::Error::other("it is UTF-16: save it as UTF-8"));
    }
    if number == 1 && body.starts_with(UTF_8_MARK) {
        body.drain(..UTF_8_MARK.len());
    }
    body.pop_if(|last| *last == b'\n');
    body.pop_if(|last| *last == b'\r');
    if body.len() > MAX_BODY {
        let limit = MAX_BODY >> 20;
        return Err(io::Error::other(format!(
            "line {number} is above {limit} MiB, which no broker takes"
        )));
    }
    Ok((length > 0).then_some(Line { number, offset: *offset, body }))
}
