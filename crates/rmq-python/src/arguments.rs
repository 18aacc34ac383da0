//! Python's plain values, with errors that name the field.

use std::time::Duration;

use pyo3::{
    exceptions::{PyOverflowError, PyTypeError},
    prelude::*,
    types::{PyBytes, PyString},
};
use rmq::{Text, front::Settlement};

use crate::fault::invalid;

pub type Any<'py> = Bound<'py, PyAny>;

pub fn wrong_type(field: &str, wanted: &str, value: &Any) -> PyErr {
    let found = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("{field} must be {wanted}, not {found}"))
}

pub fn utf8<'a>(field: &str, text: &'a Bound<PyString>) -> PyResult<&'a str> {
    text.to_str().map_err(|_| invalid(field, "holds a lone surrogate: send it as bytes"))
}

/// Borrowed, so that its size can be checked before it is copied.
pub fn text_bytes<'a>(field: &str, value: &'a Any) -> PyResult<&'a [u8]> {
    if let Ok(text) = value.cast::<PyString>() {
        return utf8(field, text).map(str::as_bytes);
    }
    value
        .cast::<PyBytes>()
        .map(|it| it.as_bytes())
        .map_err(|_| wrong_type(field, "a str or bytes", value))
}

pub fn text(field: &str, value: &Any) -> PyResult<Text> {
    text_bytes(field, value).map(Text::from)
}

/// `bytes` where it isn't UTF-8.
pub fn from_text<'py>(py: Python<'py>, text: &Text) -> Any<'py> {
    match text.as_str() {
        Some(text) => PyString::new(py, text).into_any(),
        None => PyBytes::new(py, text).into_any(),
    }
}

pub fn whole<T: TryFrom<u64>>(field: &str, value: &Any) -> PyResult<T> {
    let most = u64::MAX >> (64 - 8 * size_of::<T>());
    let out_of_range = || invalid(field, format!("must be from 0 to {most}"));
    match value.extract::<u64>() {
        Ok(number) => T::try_from(number).map_err(|_| out_of_range()),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => Err(out_of_range()),
        Err(_) => Err(wrong_type(field, "an int", value)),
    }
}

pub fn seconds(field: &str, value: &Any) -> PyResult<Duration> {
    let number = value.extract().map_err(|_| wrong_type(field, "a number of seconds", value))?;
    Duration::try_from_secs_f64(number)
        .map_err(|_| invalid(field, format!("must be 0 or more seconds, and finite, not {number}")))
}

/// A wait that is out of range is no wait, or an endless one.
pub fn timeout(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

pub fn settlement(action: &str, requeue: bool) -> PyResult<Settlement> {
    match action {
        "ack" => Ok(Settlement::Ack),
        "nack" => Ok(Settlement::Nack { requeue }),
        "reject" => Ok(Settlement::Reject { requeue }),
        _ => Err(invalid("the action", "must be ack, nack or reject")),
    }
}
