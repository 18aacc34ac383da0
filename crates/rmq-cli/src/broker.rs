use std::path::PathBuf;

use rmq::{Client, Config};

use crate::exit::{Outcome, Problem};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Broker")]
pub struct Args {
    /// amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps:// for TLS. Repeat it, or use commas, for a cluster
    #[arg(long, global = true, env = "RMQ_URL", hide_env_values = true)]
    #[arg(default_value = "amqp://localhost")]
    url: Vec<String>,
    /// Trust this PEM file instead of the platform's roots
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its key, unless --cert-file holds that too
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The name that the broker's certificate must have, if not the host's
    #[arg(long, global = true, value_name = "NAME")]
    server_name: Option<String>,
}

impl Args {
    pub fn client(self) -> Outcome<Client> {
        let mut config = Config::from_urls(self.url.iter().map(String::as_str))?;
        let files = [&self.ca_file, &self.cert_file, &self.key_file];
        if let Some(tls) = &mut config.tls {
            tls.ca_file = self.ca_file.or(tls.ca_file.take());
            tls.cert_file = self.cert_file.or(tls.cert_file.take());
            tls.key_file = self.key_file.or(tls.key_file.take());
            tls.server_name = self.server_name.or(tls.server_name.take());
        } else if files.into_iter().any(Option::is_some) || self.server_name.is_some() {
            return Err(Problem::WrongCall("the TLS options need a URL with amqps://".into()));
        }
        Ok(Client::new(config)?)
    }
}
