//! The probes' HTTP, and the supervisor with plain commands. Real workers are tested from Python.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rmq::Probes;
use rmq::front::{Supervisor, SupervisorOptions};
use rmq_testkit::{unique, wait_until};

const PATIENCE: Duration = Duration::from_secs(30);

fn connect(probes: &Probes) -> TcpStream {
    let client = TcpStream::connect(probes.address()).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client
}

fn exchange(probes: &Probes, request: &str) -> String {
    let mut client = connect(probes);
    let mut response = Vec::new();
    // A refused request is cut off, which can fail either call.
    let _ = client.write_all(request.as_bytes());
    let _ = client.read_to_end(&mut response);
    String::from_utf8(response).unwrap()
}

fn get(probes: &Probes, path: &str) -> String {
    exchange(probes, &format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n"))
}

#[test]
fn each_request_gets_its_status() {
    let probes = Probes::serve("127.0.0.1:0", 10_000).unwrap();
    for (request, status, text) in [
        ("GET /healthz HTTP/1.1", "200", "\r\n\r\nok\n"),
        ("GET /healthz/?verbose HTTP/1.0", "200", "\r\n\r\nok\n"),
        ("HEAD /healthz HTTP/1.1", "200", "content-length: 3"),
        ("GET /readyz HTTP/1.1", "503", " of 10000 consumers are running\n"),
        ("GET /metrics HTTP/1.1", "200", "# TYPE rmq_publishes counter\n"),
        ("GET / HTTP/1.1", "404", "/metrics, /healthz and /readyz"),
        ("POST /healthz HTTP/1.1", "405", "allow: GET, HEAD"),
        ("AMQP\0\0\t\u{1}", "400", ""),
    ] {
        let response = exchange(&probes, &format!("{request}\r\n\r\n"));
        assert_eq!(response.split(' ').nth(1), Some(status), "{request}: {response}");
        assert!(response.contains(text), "{request}: {response}");
    }
}

#[test]
fn an_oversized_request_is_refused() {
    let probes = Probes::serve("127.0.0.1:0", 0).unwrap();
    let request = format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "a".repeat(200_000));
    assert!(!exchange(&probes, &request).contains("200 OK"));
    assert!(get(&probes, "/healthz").contains("200 OK"));
}

#[test]
fn idle_clients_make_way_for_a_probe() {
    let probes = Probes::serve("127.0.0.1:0", 0).unwrap();
    let mut idle: Vec<_> = (0..100).map(|_| connect(&probes)).collect();
    assert!(get(&probes, "/healthz").contains("200 OK"));
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);

    // So the oldest was displaced, and didn't just run out of time.
    idle[99].write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert_ne!(idle[99].read(&mut [0]).unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_port_is_held_until_the_end() {
    let probes = Probes::serve("127.0.0.1:0", 0).unwrap();
    let address = probes.address();
    let taken = Probes::serve(address, 0).unwrap_err();
    assert_eq!(taken.kind(), std::io::ErrorKind::AddrInUse);
    drop(probes);
    wait_until("the port is free", || TcpListener::bind(address).is_ok());
}

/// Workers that run a script, in which `$0` is a file to append lines to.
struct Shell {
    supervisor: Supervisor,
    log: PathBuf,
}

fn options(program: &str, arguments: &[&str], processes: usize) -> SupervisorOptions {
    SupervisorOptions {
        program: program.into(),
        arguments: arguments.iter().map(Into::into).collect(),
        processes,
        max_backoff: PATIENCE,
        grace: Duration::from_secs(1),
        recycles: false,
    }
}

impl Shell {
    fn start(script: &str, processes: usize) -> Self {
        let log = std::env::temp_dir().join(unique("rmq-workers"));
        let arguments = ["-c", script, log.to_str().unwrap()];
        let supervisor = Supervisor::new(options("sh", &arguments, processes));
        supervisor.start().unwrap();
        Self { supervisor, log }
    }

    fn lines(&self, at_least: usize) -> Vec<String> {
        let read = || std::fs::read_to_string(&self.log).unwrap_or_default();
        wait_until("the workers have written", || read().lines().count() >= at_least);
        let mut lines: Vec<_> = read().lines().map(String::from).collect();
        lines.sort();
        lines
    }

    async fn stop(&self) -> Vec<String> {
        self.supervisor.stop();
        tokio::time::timeout(PATIENCE, self.supervisor.ended()).await.unwrap()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.supervisor.kill();
        let _ = std::fs::remove_file(&self.log);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_worker_has_its_number_and_ends_on_a_stop() {
    let shell = Shell::start(r#"echo $RMQ_WORKER >> "$0"; exec sleep 100"#, 3);
    assert_eq!(shell.lines(3), ["0", "1", "2"]);
    assert_eq!(shell.stop().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn restarts_wait_longer_each_time() {
    let started = Instant::now();
    let shell = Shell::start(r#"echo >> "$0"; exit 3"#, 1);
    shell.lines(3);
    // Half a second and then one, less the jitter.
    assert!(started.elapsed() >= Duration::from_millis(1200));
    shell.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_worker_that_ignores_the_stop_is_killed_and_reported() {
    let shell = Shell::start(r#"trap '' TERM; echo >> "$0"; exec sleep 100"#, 1);
    shell.lines(1);
    assert_eq!(shell.stop().await, ["Worker 0 ended with signal: 9 (SIGKILL)."]);
}

#[test]
fn a_missing_program_is_the_reason_for_unreadiness() {
    let supervisor = Supervisor::new(options("/no/such/program", &[], 1));
    let probes = supervisor.serve_probes("127.0.0.1:0").unwrap();
    supervisor.start().unwrap();
    wait_until("the reason shows", || {
        get(&probes, "/readyz").contains(r#"worker 0 could not run "/no/such/program": No such"#)
    });
    assert!(get(&probes, "/metrics").contains("rmq_worker_up{worker=\"0\"} 0\n"));
    assert!(get(&probes, "/healthz").contains("200 OK"));
}
