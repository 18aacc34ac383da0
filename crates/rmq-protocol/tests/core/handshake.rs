use amq_protocol::types::{AMQPValue, FieldTable};
use rmq_protocol::{
    Event, Properties, ProtocolError, Settlement, Table,
    methods::{AMQPClass, connection::AMQPMethod},
};

use crate::{
    generate::publish,
    link::{Link, start},
    wire::method,
};

#[test]
fn logs_in_with_its_name_and_capabilities() {
    let mut link = Link::new(60);
    link.receive(0, start());
    let [(0, AMQPClass::Connection(AMQPMethod::StartOk(ok)))] = &link.sent()[..] else { panic!() };
    assert_eq!(ok.mechanism.as_str(), "PLAIN");
    assert_eq!(ok.response.as_bytes(), b"\0ann\0s3cret");
    let properties = ok.client_properties.inner();
    assert_eq!(properties["connection_name"], AMQPValue::LongString("worker 1".into()));
    let capabilities = properties["capabilities"].as_field_table().unwrap().inner();
    for name in ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"] {
        assert_eq!(capabilities[name], AMQPValue::Boolean(true));
    }
}

#[test]
fn agrees_to_limits_that_both_sides_can_keep() {
    for (offered, (frame_max, channel_max)) in
        [((0, 0), (131_072, 2047)), ((4096, 1), (4096, 1)), ((u32::MAX, 9000), (131_072, 9000))]
    {
        let mut link = Link::new(7);
        link.receive(0, start());
        link.sent();
        let tune = method!(connection::Tune {
            frame_max: offered.0,
            channel_max: offered.1,
            heartbeat: 60
        });
        assert_eq!(link.receive(0, tune), []);
        let tune_ok = method!(connection::TuneOk { frame_max, channel_max, heartbeat: 7 });
        let open = method!(connection::Open { virtual_host: "shop".into() });
        assert_eq!(link.sent(), [(0, tune_ok), (0, open)]);
    }
}

#[test]
fn refuses_a_frame_size_below_the_floor() {
    for frame_max in [1, 8, 4095] {
        let mut link = Link::new(60);
        link.receive(0, start());
        let result = link.try_receive(0, method!(connection::Tune { frame_max }));
        assert_eq!(result, Err(ProtocolError::Malformed("frame size")));
    }
}

#[test]
fn keeps_the_password_from_a_broker_without_plain() {
    let mut link = Link::new(60);
    let start = method!(connection::Start { mechanisms: "AMQPLAIN EXTERNAL".into() });
    assert_eq!(link.try_receive(0, start), Err(ProtocolError::NoPlainLogin));
    assert_eq!(link.sent(), []);
}

#[test]
fn a_login_by_certificate_sends_no_password_and_never_falls_back() {
    let external = || Link::with(Link::login(60).external());
    let mut link = external();
    link.receive(0, method!(connection::Start { mechanisms: "PLAIN EXTERNAL".into() }));
    let [(0, AMQPClass::Connection(AMQPMethod::StartOk(ok)))] = &link.sent()[..] else { panic!() };
    assert_eq!((ok.mechanism.as_str(), ok.response.as_bytes()), ("EXTERNAL", &b""[..]));

    let mut link = external();
    let start = method!(connection::Start { mechanisms: "PLAIN".into() });
    assert_eq!(link.try_receive(0, start), Err(ProtocolError::NoExternalLogin));
    assert_eq!(link.sent(), []);
}

#[test]
fn reports_the_version_without_control_characters() {
    let server_properties: FieldTable =
        Table::from_iter([("version", "4.2\x1b[2J")]).to_arguments().unwrap();
    let mut link = Link::new(60);
    link.receive(0, method!(connection::Start { server_properties, mechanisms: "PLAIN".into() }));
    assert_eq!(link.connection.server_version(), Some(r"4.2\x1b[2J"));
}

#[test]
fn refuses_steps_out_of_order() {
    let unexpected = Err(ProtocolError::Unexpected("connection method"));
    assert_eq!(Link::new(60).try_receive(0, method!(connection::Tune)), unexpected);
    assert_eq!(Link::new(60).try_receive(0, method!(connection::OpenOk)), unexpected);
    assert_eq!(Link::open().try_receive(0, start()), unexpected);
    assert_eq!(Link::open().try_receive(0, method!(connection::CloseOk)), unexpected);
}

#[test]
fn a_refused_login_gives_the_brokers_reason() {
    let mut link = Link::new(60);
    link.receive(0, start());
    link.sent();
    let close = method!(connection::Close { reply_code: 403, reply_text: "REFUSED\n".into() });
    let [Event::Closed(Some(reply))] = &link.receive(0, close)[..] else { panic!() };
    assert_eq!(reply.to_string(), r"403 REFUSED\n");
    assert_eq!(link.sent(), [(0, method!(connection::CloseOk))]);
}

#[test]
fn reports_alarms() {
    let mut link = Link::open();
    let blocked = method!(connection::Blocked { reason: "low on memory".into() });
    assert_eq!(link.receive(0, blocked), [Event::Blocked("low on memory".into())]);
    assert_eq!(link.receive(0, method!(connection::Unblocked)), [Event::Unblocked]);
}

fn ask_for_everything(link: &mut Link) {
    link.connection.settle(1, 2, Settlement::Requeue);
    link.connection.publish(1, &publish(&Properties::default(), "late")).unwrap();
    link.connection.request(1, &method!(basic::Qos)).unwrap();
    link.connection.open_channel();
    link.connection.close_channel(1);
    link.connection.close();
}

#[test]
fn our_close_follows_the_acks_and_is_the_last_thing_sent() {
    let mut link = Link::open();
    link.deliver(1, 1);
    link.deliver(1, 2);
    link.connection.settle(1, 1, Settlement::Ack);
    link.connection.close();
    ask_for_everything(&mut link);
    let close = method!(connection::Close { reply_code: 200 });
    assert_eq!(link.sent(), [(1, method!(basic::Ack { delivery_tag: 1 })), (0, close)]);
    assert_eq!(link.deliver(1, 3), []);
    assert_eq!(link.receive(0, method!(connection::CloseOk)), [Event::Closed(None)]);
}

#[test]
fn only_the_answer_follows_the_brokers_close() {
    let mut link = Link::open();
    link.deliver(1, 1);
    link.deliver(1, 2);
    link.connection.settle(1, 1, Settlement::Ack);
    link.receive(0, method!(connection::Close { reply_code: 320 }));
    ask_for_everything(&mut link);
    assert_eq!(link.sent(), [(0, method!(connection::CloseOk))]);
}

#[test]
fn closes_that_cross_end_the_connection() {
    let mut link = Link::open();
    link.connection.close();
    link.sent();
    let events = link.receive(0, method!(connection::Close { reply_code: 320 }));
    assert!(matches!(&events[..], [Event::Closed(Some(reply))] if reply.code == 320));
    assert_eq!(link.sent(), [(0, method!(connection::CloseOk))]);
}

#[test]
fn closes_during_the_handshake() {
    let mut link = Link::new(60);
    link.receive(0, start());
    link.receive(0, method!(connection::Tune));
    link.connection.close();
    assert_eq!(link.receive(0, method!(connection::OpenOk)), []);
    assert_eq!(link.receive(0, method!(connection::CloseOk)), [Event::Closed(None)]);
}
