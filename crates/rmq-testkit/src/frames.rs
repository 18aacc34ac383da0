//! Just enough of AMQP's wire format, written apart from the code under test.

use std::collections::HashMap;

pub(crate) const METHOD_FRAME: u8 = 1;
const HEADER_FRAME: u8 = 2;
const BODY_FRAME: u8 = 3;
const FRAME_END: u8 = 0xCE;
const PROTOCOL_HEADER_SIZE: usize = 8;
/// `basic.publish`, `basic.return`, `basic.deliver` and `basic.get-ok`.
const METHODS_WITH_CONTENT: [MethodId; 4] = [(60, 40), (60, 50), (60, 60), (60, 71)];

/// A class and a method.
pub(crate) type MethodId = (u16, u16);

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    let size = (payload.len() as u32).to_be_bytes();
    [&[kind][..], &channel.to_be_bytes(), &size, payload, &[FRAME_END]].concat()
}

pub fn method_frame(channel: u16, class: u16, method: u16, arguments: &[u8]) -> Vec<u8> {
    frame(METHOD_FRAME, channel, &[&method_id(class, method), arguments].concat())
}

pub(crate) fn method_id(class: u16, method: u16) -> [u8; 4] {
    (u32::from(class) << 16 | u32::from(method)).to_be_bytes()
}

/// Reads fields from the front. Each gives `None` if the bytes end before it does.
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub(crate) fn octet(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn short(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn long_long(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub(crate) fn short_string(&mut self) -> Option<&'a [u8]> {
        let size = self.octet()?;
        self.bytes(size.into())
    }

    /// A frame's kind, channel and payload.
    fn frame(&mut self) -> Option<(u8, u16, Self)> {
        let (kind, channel) = (self.octet()?, self.short()?);
        let size = self.array().map(u32::from_be_bytes)?;
        let payload = self.bytes(size as usize)?;
        self.octet()?;
        Some((kind, channel, Self(payload)))
    }
}

/// Bytes that nothing may be put between: a method with all its content, a heartbeat, or the
/// protocol header.
pub(crate) struct Command(pub(crate) Vec<u8>);

impl Command {
    /// The channel, the method and its arguments.
    pub(crate) fn method(&self) -> Option<(u16, MethodId, Fields<'_>)> {
        let (METHOD_FRAME, channel, mut payload) = Fields(&self.0).frame()? else { return None };
        Some((channel, (payload.short()?, payload.short()?), payload))
    }
}

/// Cuts one direction of a connection into commands.
#[derive(Default)]
pub(crate) struct Assembler {
    unread: Vec<u8>,
    /// By channel.
    unfinished: HashMap<u16, Unfinished>,
}

#[derive(Default)]
struct Unfinished {
    frames: Vec<u8>,
    body_bytes_left: u64,
}

impl Assembler {
    /// The commands that these bytes complete.
    pub(crate) fn push(&mut self, bytes: &[u8]) -> Vec<Command> {
        self.unread.extend_from_slice(bytes);
        let (mut commands, mut rest) = (Vec::new(), &self.unread[..]);
        if rest.starts_with(b"AMQP") {
            let Some(header) = rest.split_off(..PROTOCOL_HEADER_SIZE) else { return commands };
            commands.push(Command(header.to_vec()));
        }
        let mut fields = Fields(rest);
        while let Some((kind, channel, payload)) = fields.frame() {
            let mut command = self.unfinished.remove(&channel).unwrap_or_default();
            command.frames.extend_from_slice(&rest[..rest.len() - fields.0.len()]);
            rest = fields.0;
            if command.expects_more(kind, payload) == Some(true) {
                self.unfinished.insert(channel, command);
            } else {
                commands.push(Command(command.frames));
            }
        }
        self.unread = rest.to_vec();
        commands
    }
}

impl Unfinished {
    fn expects_more(&mut self, kind: u8, mut payload: Fields) -> Option<bool> {
        self.body_bytes_left = match kind {
            METHOD_FRAME => {
                return Some(METHODS_WITH_CONTENT.contains(&(payload.short()?, payload.short()?)));
            }
            HEADER_FRAME => {
                let (_class, _weight) = (payload.short()?, payload.short()?);
                payload.long_long()?
            }
            BODY_FRAME => self.body_bytes_left.saturating_sub(payload.0.len() as u64),
            _ => 0,
        };
        Some(self.body_bytes_left > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_come_out_whole_however_the_bytes_are_split() {
        let header = frame(HEADER_FRAME, 1, &[0, 60, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 0, 0]);
        let start = [method_frame(1, 60, 40, &[0; 5]), header, frame(BODY_FRAME, 1, b"ab")];
        let (start, end) = (start.concat(), frame(BODY_FRAME, 1, b"c"));
        let (greeting, heartbeat) = (b"AMQP\0\0\x09\x01".to_vec(), frame(8, 0, &[]));
        let stream = [&greeting[..], &start, &heartbeat, &end].concat();
        let expected = [greeting, heartbeat, [start, end].concat()];

        for size in 1..=stream.len() {
            let mut assembler = Assembler::default();
            let commands = stream.chunks(size).flat_map(|chunk| assembler.push(chunk));
            assert_eq!(commands.map(|command| command.0).collect::<Vec<_>>(), expected);
        }
    }
}
