//! The rules of `tests/chaos/messages.py`.

pub fn number_of(id: &str) -> usize {
    id.rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or_default()
}

pub fn body_of(id: &str) -> String {
    let number = number_of(id);
    let spans_frames = number % 4001 == 4;
    format!("{id} ").repeat(if spans_frames { 8000 } else { 1 + number % 13 })
}

pub fn fails_once(id: &str) -> bool {
    number_of(id) % 211 == 1
}

pub fn fails_once_when_told_to(id: &str) -> bool {
    number_of(id).is_multiple_of(5)
}

pub fn always_fails(id: &str) -> bool {
    number_of(id) % 1009 == 2
}

pub fn is_rejected(id: &str) -> bool {
    number_of(id) % 1009 == 3
}
