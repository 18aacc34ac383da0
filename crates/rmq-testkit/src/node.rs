use std::io::{Read, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Deserialize;

use crate::erlang::Erlang;
use crate::port::{Port, connect, is_listening};
use crate::sandbox::write;
use crate::server::{Ending, Server};
use crate::{Broker, Tls};

const DEFAULT_DISK_FREE_LIMIT: u64 = 50_000_000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeOptions {
    pub management: bool,
    pub tls: bool,
    /// Lines for `rabbitmq.conf`.
    pub config: Vec<String>,
}

impl NodeOptions {
    /// With the management plugin and TLS.
    pub fn full() -> Self {
        Self { management: true, tls: true, config: Vec::new() }
    }
}

/// A RabbitMQ node of our own. It keeps its ports and its data across restarts.
pub struct Node {
    broker: Broker,
    server: Server,
    folder: PathBuf,
    memory_alarmed: AtomicBool,
    disk_alarmed: AtomicBool,
    _ports: Vec<Port>,
    _erlang: Arc<Erlang>,
}

impl Node {
    /// Starts a node without plugins or TLS.
    pub fn plain() -> Self {
        Self::with(&NodeOptions::default())
    }

    /// Starts a node, and returns once it serves clients.
    pub fn with(options: &NodeOptions) -> Self {
        let node = Self::prepare(&Erlang::start(), "rabbit", options);
        node.start();
        node
    }

    pub(crate) fn prepare(erlang: &Arc<Erlang>, name: &str, options: &NodeOptions) -> Self {
        let folder = erlang.sandbox.folder().join(name);
        std::fs::create_dir(&folder).expect("cannot create the node's folder");
        let mut ports = Vec::new();
        let mut reserve = || {
            let port = Port::reserve();
            let number = port.number;
            ports.push(port);
            number
        };
        let broker = Broker {
            name: format!("{name}@localhost"),
            port: reserve(),
            distribution_port: reserve(),
            management_port: options.management.then(&mut reserve),
            tls: options.tls.then(|| Tls {
                port: reserve(),
                mutual_port: reserve(),
                files: erlang.certificates().clone(),
            }),
            environment: erlang.environment.clone(),
        };
        let plugins = [
            options.management.then_some("rabbitmq_management"),
            options.tls.then_some("rabbitmq_auth_mechanism_ssl"),
        ];
        let plugins: Vec<_> = plugins.into_iter().flatten().collect();
        write(&folder.join("enabled_plugins"), &format!("[{}].", plugins.join(",")));
        write(&folder.join("rabbitmq.conf"), &config(&broker, &options.config));
        Self {
            broker,
            server: Server::new(&erlang.sandbox, name, Ending::Kill),
            folder,
            memory_alarmed: AtomicBool::new(false),
            disk_alarmed: AtomicBool::new(false),
            _ports: ports,
            _erlang: erlang.clone(),
        }
    }

    /// Starts the node if it is down, and waits until it serves clients.
    pub fn start(&self) {
        self.launch();
        self.wait_ready();
    }

    pub fn stop(&self) {
        self.end(libc::SIGTERM);
    }

    pub fn restart(&self) {
        self.stop();
        self.start();
    }

    /// `kill -9`. A quorum queue that is under three seconds old may not survive it.
    pub fn kill(&self) {
        self.end(libc::SIGKILL);
    }

    /// Freezes the process, with its sockets open.
    pub fn pause(&self) {
        self.server.signal(libc::SIGSTOP);
    }

    pub fn resume(&self) {
        self.server.signal(libc::SIGCONT);
    }

    /// Returns once the alarm is in force, or over.
    pub fn memory_alarm(&self, on: bool) {
        let watermark = if on { "{absolute, 1}" } else { "0.6" };
        let change = format!("vm_memory_monitor:set_vm_memory_high_watermark({watermark})");
        self.alarm("memory", &change, on, &self.memory_alarmed);
    }

    /// Returns once the alarm is in force, or over. The disk isn't filled: the limit is raised.
    pub fn disk_alarm(&self, on: bool) {
        let limit = if on { 1 << 60 } else { DEFAULT_DISK_FREE_LIMIT };
        let change = format!("rabbit_disk_monitor:set_disk_free_limit({limit})");
        self.alarm("disk", &change, on, &self.disk_alarmed);
    }

    fn alarm(&self, resource: &str, change: &str, on: bool, alarmed: &AtomicBool) {
        let change_and_ask = format!(
            "{change}, \
             lists:keymember({{resource_limit, {resource}, node()}}, 1, rabbit_alarm:get_alarms())."
        );
        alarmed.fetch_or(on, Ordering::SeqCst);
        crate::wait_until(&format!("the {resource} alarm changes"), || {
            self.eval(&change_and_ask) == on.to_string()
        });
        alarmed.store(on, Ordering::SeqCst);
    }

    /// Undoes `stop`, `kill`, `pause` and the alarms. It is quick when there was none.
    pub fn heal(&self) {
        self.resume();
        self.start();
        if self.memory_alarmed.load(Ordering::SeqCst) {
            self.memory_alarm(false);
        }
        if self.disk_alarmed.load(Ordering::SeqCst) {
            self.disk_alarm(false);
        }
    }

    /// The Erlang VM's process id, while the node is up.
    pub fn pid(&self) -> Option<i32> {
        self.server.pid()
    }

    pub fn log(&self) -> String {
        self.server.log()
    }

    fn end(&self, signal: i32) {
        self.server.end(signal);
        self.memory_alarmed.store(false, Ordering::SeqCst);
        self.disk_alarmed.store(false, Ordering::SeqCst);
    }

    pub(crate) fn launch(&self) {
        let file = |name| self.folder.join(name);
        let mut command = self.environment.command("rabbitmq-server");
        command
            // With these two the script becomes the VM, instead of staying as its parent.
            .env("RABBITMQ_ALLOW_INPUT", "1")
            .arg("-noinput")
            .env("RABBITMQ_NODENAME", &self.name)
            .env("RABBITMQ_DIST_PORT", self.distribution_port.to_string())
            .env("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("enabled_plugins"))
            .env("RABBITMQ_MNESIA_BASE", file("data"))
            .env("RABBITMQ_LOG_BASE", file("log"))
            .env("RABBITMQ_PID_FILE", file("pid"))
            .env("RABBITMQ_LOGS", "-")
            // Bound schedulers would pin every node to the same cores.
            .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u");
        self.server.launch(&mut command);
    }

    pub(crate) fn wait_ready(&self) {
        self.server.wait_ready(|| greets(self.port).is_ok());
        let tls_port = self.tls.as_ref().map(|tls| tls.port);
        for port in tls_port.into_iter().chain(self.management_port) {
            self.server.wait_ready(|| is_listening(port));
        }
        if let Some(tls) = &self.tls
            && !is_listening(tls.mutual_port)
        {
            self.listen_for_certified_clients(tls.mutual_port);
        }
    }

    /// `rabbitmq.conf` gives all TLS listeners the same options, so this one is added by hand.
    fn listen_for_certified_clients(&self, port: u16) {
        let listen = format!(
            "Options = lists:keystore(fail_if_no_peer_cert, 1, rabbit_networking:ensure_ssl(), \
                                      {{fail_if_no_peer_cert, true}}), \
             ok = rabbit_networking:start_ssl_listener({{\"127.0.0.1\", {port}}}, Options, 1)."
        );
        self.eval(&listen);
    }
}

impl Deref for Node {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

fn greets(port: u16) -> std::io::Result<()> {
    let mut socket = connect(port)?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(b"AMQP\0\0\x09\x01")?;
    socket.read_exact(&mut [0])
}

fn config(broker: &Broker, extra: &[String]) -> String {
    let mut lines = vec![
        format!("listeners.tcp.1 = 127.0.0.1:{}", broker.port),
        "distribution.listener.interface = 127.0.0.1".into(),
        "log.console.use_colors = off".into(),
    ];
    if let Some(port) = broker.management_port {
        lines.extend([
            "management.tcp.ip = 127.0.0.1".into(),
            format!("management.tcp.port = {port}"),
            // The default of five seconds is a long wait for a test that reads the API.
            "collect_statistics_interval = 500".into(),
        ]);
    }
    if let Some(Tls { port, files, .. }) = &broker.tls {
        lines.extend([
            format!("listeners.ssl.1 = 127.0.0.1:{port}"),
            format!("ssl_options.cacertfile = {}", files.ca.display()),
            format!("ssl_options.certfile = {}", files.server_cert.display()),
            format!("ssl_options.keyfile = {}", files.server_key.display()),
            "ssl_options.verify = verify_peer".into(),
            "ssl_options.fail_if_no_peer_cert = false".into(),
            "auth_mechanisms.1 = PLAIN".into(),
            "auth_mechanisms.2 = AMQPLAIN".into(),
            "auth_mechanisms.3 = EXTERNAL".into(),
            "ssl_cert_login_from = common_name".into(),
        ]);
    }
    lines.extend_from_slice(extra);
    lines.join("\n") + "\n"
}
