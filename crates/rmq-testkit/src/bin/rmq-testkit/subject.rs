use rmq_testkit::{Broker, Cluster, Database, Node, NodeOptions, Peer, Port, Proxy, Step};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::serve::Request;

pub enum Subject {
    Broker(Box<Broker>),
    Node(Box<Node>),
    Cluster(Box<Cluster>),
    Database(Database),
    Proxy(Proxy),
    Peer(Peer),
    Port(Port),
}

impl Subject {
    pub fn start(request: &Request) -> Self {
        match request.call.as_str() {
            "shared" => match Broker::from_env() {
                Some(broker) => Self::Broker(broker.into()),
                None => Self::Node(Node::with(&NodeOptions::full()).into()),
            },
            "node" => Self::Node(Node::with(&argument(request)).into()),
            "cluster" => Self::Cluster(Cluster::with(&argument(request)).into()),
            "partitionable_cluster" => {
                Self::Cluster(Cluster::partitionable(&argument(request)).into())
            }
            "database" => Self::Database(Database::with(&argument(request))),
            "proxy" => Self::Proxy(Proxy::start(argument(request))),
            "peer" => Self::Peer(Peer::start(argument::<Vec<Step>>(request))),
            "port" => Self::Port(Port::reserve()),
            _ => unknown(request),
        }
    }

    pub fn describe(&self) -> Value {
        match self {
            Self::Broker(broker) => json!(broker),
            Self::Node(node) => json!(***node),
            Self::Cluster(cluster) => cluster.nodes.iter().map(|node| json!(**node)).collect(),
            Self::Database(database) => {
                json!({"port": database.port(), "user": database.user(), "name": Database::NAME})
            }
            Self::Proxy(proxy) => json!({"port": proxy.port()}),
            Self::Peer(peer) => json!({"port": peer.port()}),
            Self::Port(port) => json!({"port": port.number}),
        }
    }

    pub fn call(&self, request: &Request) -> Value {
        match (self, request.call.as_str(), request.node) {
            (Self::Broker(broker), ..) => call_broker(broker, request),
            (Self::Node(node), ..) => call_node(node, request),
            (Self::Cluster(cluster), _, Some(index)) => call_node(&cluster.nodes[index], request),
            (Self::Cluster(cluster), _, None) => call_cluster(cluster, request),
            (Self::Database(database), ..) => call_database(database, request),
            (Self::Proxy(proxy), ..) => call_proxy(proxy, request),
            (Self::Peer(peer), "received", _) => json!(peer.received()),
            _ => unknown(request),
        }
    }
}

fn call_broker(broker: &Broker, request: &Request) -> Value {
    match request.call.as_str() {
        "ctl" => {
            let words: Vec<String> = argument(request);
            json!(broker.ctl(&words.iter().map(String::as_str).collect::<Vec<_>>()))
        }
        "eval" => json!(broker.eval(&argument::<String>(request))),
        _ => unknown(request),
    }
}

fn call_node(node: &Node, request: &Request) -> Value {
    match request.call.as_str() {
        "ctl" | "eval" => return call_broker(node, request),
        "log" => return json!(node.log()),
        "pid" => return json!(node.pid()),
        "start" => node.start(),
        "stop" => node.stop(),
        "restart" => node.restart(),
        "kill" => node.kill(),
        "pause" => node.pause(),
        "resume" => node.resume(),
        "memory_alarm" => node.memory_alarm(argument(request)),
        "disk_alarm" => node.disk_alarm(argument(request)),
        "heal" => node.heal(),
        _ => unknown(request),
    }
    Value::Null
}

fn call_cluster(cluster: &Cluster, request: &Request) -> Value {
    match request.call.as_str() {
        "silence" => cluster.silence(argument(request)),
        "sever" => cluster.sever(argument(request)),
        "heal" => cluster.heal(),
        _ => unknown(request),
    }
    Value::Null
}

fn call_database(database: &Database, request: &Request) -> Value {
    match request.call.as_str() {
        "sql" => return json!(database.sql(&argument::<String>(request))),
        "log" => return json!(database.log()),
        "start" => database.start(),
        "stop" => database.stop(),
        "restart" => database.restart(),
        "kill" => database.kill(),
        _ => unknown(request),
    }
    Value::Null
}

fn call_proxy(proxy: &Proxy, request: &Request) -> Value {
    match request.call.as_str() {
        "counters" => return json!(proxy.counters()),
        "time_out_consumers" => return json!(proxy.time_out_consumers()),
        "act_as_4_3" => proxy.act_as_4_3(),
        "cut" => proxy.cut(),
        "cut_after" => {
            let (direction, bytes) = argument(request);
            proxy.cut_after(direction, bytes);
        }
        "stall" => match argument(request) {
            Some(direction) => proxy.stall_one_way(direction),
            None => proxy.stall(),
        },
        "stall_open" => proxy.stall_open(),
        "resume" => proxy.resume(),
        "refuse" => proxy.refuse(),
        "accept" => proxy.accept(),
        "heal" => proxy.heal(),
        _ => unknown(request),
    }
    Value::Null
}

fn argument<T: DeserializeOwned>(request: &Request) -> T {
    T::deserialize(&request.with)
        .unwrap_or_else(|error| panic!("wrong argument for {}: {error}", request.call))
}

fn unknown(request: &Request) -> ! {
    panic!("there is no call {:?} here", request.call)
}
