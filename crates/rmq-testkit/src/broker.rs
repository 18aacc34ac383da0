use std::io::Write;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::erlang::Environment;
use crate::service::{output_given, output_of};
use crate::{Certificates, Node, NodeOptions};

const VARIABLE: &str = "RMQ_TEST_BROKER";

/// Where a node listens, on 127.0.0.1. The user and password are `guest`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    /// Such as `rabbit1@localhost`.
    pub name: String,
    pub port: u16,
    pub management_port: Option<u16>,
    pub tls: Option<Tls>,
    pub(crate) distribution_port: u16,
    pub(crate) environment: Environment,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tls {
    pub port: u16,
    /// Requires a client certificate.
    pub mutual_port: u16,
    #[serde(flatten)]
    pub files: Certificates,
}

impl Broker {
    /// The node of `rmq-testkit run`, or else one that lives as long as this process. It has TLS
    /// and the management plugin. Other tests are using it, so don't disturb it.
    pub fn shared() -> &'static Self {
        static OWN: OnceLock<Node> = OnceLock::new();
        static SHARED: OnceLock<Broker> = OnceLock::new();
        SHARED.get_or_init(|| {
            Self::from_env().unwrap_or_else(|| {
                Self::clone(OWN.get_or_init(|| Node::with(&NodeOptions::full())))
            })
        })
    }

    pub fn from_env() -> Option<Self> {
        let json = std::env::var(VARIABLE).ok().filter(|json| !json.is_empty())?;
        let broker: Self = serde_json::from_str(&json)
            .unwrap_or_else(|error| panic!("{VARIABLE} is not from `rmq-testkit run`: {error}"));
        assert!(
            crate::port::is_listening(broker.port),
            "the node in {VARIABLE} is gone. Unset the variable to start a new one."
        );
        Some(broker)
    }

    /// The variables that lead another process to this node.
    pub fn to_env(&self) -> [(&'static str, String); 2] {
        let json = serde_json::to_string(self).expect("the node's paths are not UTF-8");
        [(VARIABLE, json), ("RMQ_TEST_URL", self.url())]
    }

    pub fn url(&self) -> String {
        crate::amqp_url(self.port)
    }

    /// The value of Erlang expressions that end with a full stop. Unlike `ctl`, it starts no VM,
    /// and takes milliseconds.
    pub fn eval(&self, expressions: &str) -> String {
        let (input, mut writer) = std::io::pipe().expect("cannot make a pipe");
        writeln!(writer, "{expressions}").expect("cannot write to a pipe");
        drop(writer);
        let address = format!("127.0.0.1:{}", self.distribution_port);
        let mut command = self.environment.erl_call();
        command.args(["-address", &address, "-h", &crate::unique("eval"), "-timeout", "120", "-e"]);
        let answer = output_given(&mut command, input);
        let value = answer.trim().strip_prefix("{ok, ").and_then(|it| it.strip_suffix('}'));
        value.unwrap_or_else(|| panic!("{expressions} failed: {answer}")).into()
    }

    /// Runs `rabbitmqctl`, which takes about a second, and returns its output.
    pub fn ctl(&self, arguments: &[&str]) -> String {
        let mut command = self.environment.command("rabbitmqctl");
        output_of(command.args(["--quiet", "--node", &self.name]).args(arguments))
    }
}

impl Tls {
    pub fn url(&self) -> String {
        amqps_url(self.port)
    }

    pub fn mutual_url(&self) -> String {
        amqps_url(self.mutual_port)
    }
}

fn amqps_url(port: u16) -> String {
    format!("amqps://guest:guest@localhost:{port}/%2F")
}
