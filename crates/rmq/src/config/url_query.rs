//! A URL's parameters. Each is read, reported as ignored, or refused if it asks for security.

use std::{str::FromStr, time::Duration};

use rmq_protocol::InvalidInput;

use super::Auth;
use crate::Tls;

/// Parts of the names by which other clients ask to check the broker, which our TLS always does.
const VERIFICATION: [&str; 4] = ["verif", "cert_reqs", "fail_if_no_peer_cert", "check_hostname"];
/// Parts of the names by which they ask for any other security.
const SECURITY: [&str; 25] = [
    "ssl",
    "tls",
    "secur",
    "encrypt",
    "cert",
    "cafile",
    "ca_file",
    "capath",
    "ca_path",
    "cadata",
    "ca_data",
    "keyfile",
    "key_file",
    "keystore",
    "trust",
    "cipher",
    "crl",
    "versions",
    "depth",
    "sni",
    "server_name",
    "server_hostname",
    "auth",
    "sasl",
    "passw",
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Query {
    pub tls: Option<Tls>,
    pub auth: Auth,
    pub heartbeat: Option<u16>,
    pub connect_timeout: Option<Duration>,
    pub channel_max: Option<u16>,
    pub ignored: Vec<String>,
}

impl Query {
    pub fn parse(text: &str, is_amqps: bool) -> Result<Self, InvalidInput> {
        // A parameter that was appended with the wrong sign must not hide in another's value.
        let text = text.replace(['?', ';'], "&");
        let parameters: Vec<_> = form_urlencoded::parse(text.as_bytes())
            .map(|(name, value)| (name.trim().to_lowercase(), value.trim().to_owned()))
            .collect();
        let asks_for_tls = |(name, value): &(String, String)| name == "ssl" && is_on(value);
        let tls = (is_amqps || parameters.iter().any(asks_for_tls)).then(Tls::default);

        let mut query = Self { tls, ..Self::default() };
        for (index, (name, value)) in parameters.iter().enumerate() {
            let is_read = match parameters[..index].iter().find(|(earlier, _)| earlier == name) {
                Some((_, first)) if first == value => continue,
                Some(_) if has_any(name, &SECURITY) || name == "login_method" => {
                    Err("is given twice, with different values: keep one")
                }
                Some(_) => Ok(false),
                None => query.read(name, value),
            };
            if !is_read.map_err(|problem| wrong_parameter(name, problem))? {
                query.ignored.push(name.clone());
            }
        }
        Ok(query)
    }

    /// False if the parameter has no effect.
    fn read(&mut self, name: &str, value: &str) -> Result<bool, &'static str> {
        match name {
            "heartbeat" => {
                self.heartbeat =
                    Some(number(value, "must be a whole number of seconds, up to 65535")?);
            }
            "connection_timeout" => {
                let millis = number(value, "must be a whole number of milliseconds")?;
                self.connect_timeout = (millis > 0).then(|| Duration::from_millis(millis));
            }
            "channel_max" => {
                let most = number(value, "must be a whole number up to 65535")?;
                self.channel_max = (most > 0).then_some(most);
            }
            "ssl" if is_on(value) || is_off(value) => return Ok(is_on(value) == self.tls.is_some()),
            "ssl" => return Err("must be 1 or 0"),
            "cacertfile" => self.tls()?.ca_file = filled(value)?,
            "certfile" => self.tls()?.cert_file = filled(value)?,
            "keyfile" => self.tls()?.key_file = filled(value)?,
            // Erlang's client skips its check of the name for this value, and we never do.
            "server_name_indication" if value == "disable" => return Ok(false),
            "server_name_indication" => self.tls()?.server_name = filled(value)?,
            // The second is kombu's name for it.
            "auth_mechanism" | "login_method" => match value.to_lowercase().as_str() {
                "external" => {
                    self.tls()?;
                    self.auth = Auth::External;
                }
                "plain" => return Ok(self.auth == Auth::Plain),
                "amqplain" | "anonymous" | "rabbit-cr-demo" => return Ok(false),
                _ => return Err("must be plain or external"),
            },
            _ if is_off(value) => return Ok(false),
            _ if has_any(name, &VERIFICATION) => return self.tls().map(|_| false),
            _ if has_any(name, &SECURITY) => {
                return Err(
                    "asks for security that would be ignored. Remove it, and use amqps:// with \
                     cacertfile, certfile, keyfile, server_name_indication or auth_mechanism",
                );
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn tls(&mut self) -> Result<&mut Tls, &'static str> {
        self.tls.as_mut().ok_or("needs TLS, which is off: begin the URL with amqps://")
    }
}

/// The value is never quoted, as it may be a secret.
pub(super) fn wrong_parameter(name: &str, problem: &str) -> InvalidInput {
    InvalidInput::new(format!("the URL's parameter {name:?}"), problem)
}

fn number<T: FromStr>(value: &str, problem: &'static str) -> Result<T, &'static str> {
    value.parse().map_err(|_| problem)
}

fn filled<T: for<'a> From<&'a str>>(value: &str) -> Result<Option<T>, &'static str> {
    if value.is_empty() {
        Err("is empty: give it a value, or remove it")
    } else {
        Ok(Some(value.into()))
    }
}

fn has_any(name: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| name.contains(part))
}

fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str())
}

fn is_off(value: &str) -> bool {
    let words = ["0", "false", "no", "off", "none", "verify_none", "cert_none"];
    words.contains(&value.to_lowercase().as_str())
}
