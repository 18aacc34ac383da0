//! Reads a broker's URLs, as they are written for RabbitMQ's own clients, pika and kombu.

use rmq_protocol::{
    InvalidInput,
    uri::{AMQPScheme, AMQPUri},
};

use super::{
    Config, Node,
    url_query::{Query, wrong_parameter},
};

const SEPARATORS: [char; 2] = [',', ';'];

/// What one URL, or those of a cluster, stand for.
#[derive(Debug)]
pub struct Urls {
    pub config: Config,
    /// The names of the parameters that had no effect.
    pub ignored: Vec<String>,
}

impl Urls {
    /// Each text holds one URL or several. An error never quotes one, as it holds the password.
    pub fn parse<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self, InvalidInput> {
        let mut urls = texts.into_iter().flat_map(split).map(parse_one);
        let (mut first, mut query) =
            urls.next().ok_or_else(|| InvalidInput::new("the list of URLs", "is empty"))??;
        let mut nodes = vec![take_node(&mut first)];
        let mut ignored = std::mem::take(&mut query.ignored);
        for url in urls {
            let (mut other, mut other_query) = url?;
            nodes.push(take_node(&mut other));
            ignored.append(&mut other_query.ignored);
            if (&other, &other_query) != (&first, &query) {
                return Err(InvalidInput::new(
                    "the URLs",
                    "may differ only in their host and port",
                ));
            }
        }
        ignored.sort();
        ignored.dedup();

        let default = Config::default();
        let config = Config {
            nodes,
            virtual_host: first.vhost,
            user: first.authority.userinfo.username,
            password: first.authority.userinfo.password.into(),
            auth: query.auth,
            tls: query.tls,
            heartbeat: query.heartbeat.unwrap_or(default.heartbeat),
            channel_max: query.channel_max,
            connect_timeout: query.connect_timeout.unwrap_or(default.connect_timeout),
            ..default
        };
        Ok(Self { config, ignored })
    }
}

fn take_node(url: &mut AMQPUri) -> Node {
    Node::new(std::mem::take(&mut url.authority.host), std::mem::take(&mut url.authority.port))
}

/// Cuts only where a scheme follows, so a password may hold a comma.
fn split(text: &str) -> Vec<&str> {
    let is_padding = |it: char| it.is_whitespace() || it == '\u{feff}';
    let is_separator = |it: char| is_padding(it) || SEPARATORS.contains(&it);
    let text = text.trim_matches(is_separator);
    let (mut urls, mut start) = (Vec::new(), 0);
    for (scheme_end, _) in text.match_indices("://") {
        let before = text[..scheme_end].trim_end_matches(|it: char| it.is_ascii_alphabetic());
        if before.ends_with(is_separator) {
            urls.push(before[start..].trim_end_matches(is_separator));
            start = before.len();
        }
    }
    urls.push(&text[start..]);
    urls
}

fn parse_one(url: &str) -> Result<(AMQPUri, Query), InvalidInput> {
    let unreadable = |cause: &str| {
        let encoding = if url.contains(['@', '#']) {
            ", and percent-encode # @ / ? and % in the password, the virtual host and file names"
        } else {
            ""
        };
        let advice = format!("write amqp://user:password@host:port/vhost{encoding}");
        InvalidInput::new("the URL", format!("can't be read ({cause}): {advice}"))
    };
    let (scheme, rest) = url.split_once("://").ok_or_else(|| unreadable("it has no scheme"))?;
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    // With a bare / or ? in it, part of a password would pass for the host or the virtual host.
    if tail.contains('@') {
        return Err(unreadable("it has an @ after the host"));
    }
    if tail.contains('#') {
        return Err(unreadable("it has a #"));
    }
    if authority.rsplit('@').next().is_some_and(|host| host.contains(SEPARATORS)) {
        let problem = "has several hosts: give each a whole URL, as in amqp://mq1,amqp://mq2";
        return Err(InvalidInput::new("the URL", problem));
    }
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
    // It would pass for part of the virtual host, and the login would go in plain text.
    if path.to_lowercase().replace(';', "&").contains("&ssl=") {
        return Err(wrong_parameter("ssl", "must follow a ?"));
    }

    let scheme = scheme.to_lowercase();
    let scheme = scheme.strip_prefix("py").unwrap_or(&scheme);
    let scheme: AMQPScheme = scheme.parse().map_err(|cause: String| unreadable(&cause))?;
    let query = Query::parse(query, scheme == AMQPScheme::AMQPS)?;
    // The scheme decides the default port.
    let scheme = if query.tls.is_some() { AMQPScheme::AMQPS } else { scheme };
    let address = format!("{scheme}://{authority}{path}");
    let mut address: AMQPUri = address.parse().map_err(|cause: String| unreadable(&cause))?;
    // By the specification a trailing slash names the empty virtual host, which nobody means.
    if address.vhost.is_empty() {
        address.vhost = "/".into();
    }
    Ok((address, query))
}
