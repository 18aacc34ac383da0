use std::time::Duration;

use rmq::{Binding, Error, InvalidInput, Message, Properties, Value};
use rmq_testkit::{Direction, unique};
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test]
async fn a_message_is_persistent_and_has_an_id() {
    let queue = new_queue();
    let producer = producer(&client(), &queue);
    producer.publish("plain").await.unwrap();
    let own = Message::new("own").message_id("id-7").header("shop", 3).unwrap();
    producer.publish(own).await.unwrap();

    let [(_, plain), (_, own)] = &drain(queue.name()).await[..] else { panic!() };
    assert_eq!((plain.delivery_mode, plain.message_id.is_some()), (Some(2), true));
    assert_eq!(plain.content_type, Some("application/json".into()));
    assert_eq!((&own.message_id, own.header("shop")), (&Some("id-7".into()), Some(Value::Int(3))));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_of_many_concurrent_publishes_gets_its_own_outcome() {
    let (client, queue) = (client(), new_queue());
    let good = producer(&client, &queue);
    let misdirected = client.producer().exchange(unique("missing")).build().unwrap();
    let mut forged = Properties::default();
    forged.user_id = Some("somebody-else".into());

    let calls = (0..600).map(|number| {
        let (producer, message, code) = match number % 10 {
            0 => (good.clone(), Message::new("same").routing_key("nowhere"), Some(312)),
            1 => (misdirected.clone(), Message::new("same"), Some(404)),
            2 => (good.clone(), Message::new("same").properties(forged.clone()), Some(406)),
            _ => (good.clone(), Message::new("same"), None),
        };
        async move {
            (producer.publish(message).await.err().map(|it| it.error.reply_code().unwrap()), code)
        }
    });
    for (found, expected) in calls.collect::<JoinSet<_>>().join_all().await {
        assert_eq!(found, expected);
    }
    assert_eq!(status(queue.name()).await.ready, 420);
}

#[tokio::test]
async fn a_named_queue_must_exist() {
    let producer = client().producer().queue(unique("missing")).build().unwrap();
    let failed = producer.publish("x").await.unwrap_err();
    assert_eq!((failed.error.reply_code(), failed.maybe_delivered), (Some(404), false));
}

#[tokio::test]
async fn a_full_queue_refuses() {
    let queue = new_queue().argument("x-max-length", 1).argument("x-overflow", "reject-publish");
    let producer = producer(&client(), &queue);
    producer.publish("first").await.unwrap();
    assert!(matches!(producer.publish("second").await.unwrap_err().error, Error::Nacked));
    assert_eq!(bodies(queue.name()).await, ["first"]);
}

#[tokio::test]
async fn a_deleted_queue_or_exchange_is_declared_again() {
    let (client, exchange) = (client(), unique("engine"));
    let queue = new_queue().bind(Binding::new(&exchange, "#").exchange_kind("topic"));
    let direct = producer(&client, &queue);
    let routed = client.producer().exchange(&exchange).queue(queue.clone()).build().unwrap();
    let channel = client.channel().await.unwrap();
    for producer in [&direct, &routed] {
        producer.publish("before").await.unwrap();
        channel.delete_queue(queue.name()).await.unwrap();
        producer.publish("after").await.unwrap();
        assert_eq!(bodies(queue.name()).await, ["after"]);
    }
    channel.delete_exchange(&exchange).await.unwrap();
    routed.publish("again").await.unwrap();
    assert_eq!(bodies(queue.name()).await, ["again"]);
}

#[tokio::test]
async fn what_amqp_cannot_carry_is_refused_locally() {
    let (client, proxy) = behind_proxy(|_| {});
    let producer = producer(&client, &new_queue());
    let failed =
        producer.publish(Message::new("x").routing_key("k".repeat(256))).await.unwrap_err();
    assert!(matches!(
        failed.error,
        Error::Invalid(InvalidInput::TooLong { field: "the routing key", .. })
    ));
    let huge = Message::new("x").header("h", "v".repeat(200_000)).unwrap();
    assert!(producer.publish(huge).await.unwrap_err().to_string().contains("headers"));
    assert_eq!(proxy.counters().accepted, 0);
}

#[tokio::test]
async fn a_lost_connection_gets_one_more_try_with_the_same_id() {
    let ((client, proxy), queue) = (behind_proxy(|_| {}), new_queue());
    let producer = producer(&client, &queue);
    producer.publish("warm-up").await.unwrap();
    drain(queue.name()).await;

    proxy.stall_one_way(Direction::ToClient);
    let publish = tokio::spawn(async move { producer.publish("twice").await });
    eventually("the first try arrives", async || status(queue.name()).await.ready == 1).await;
    proxy.cut();
    proxy.resume();
    publish.await.unwrap().unwrap();

    let [(_, first), (_, second)] = &drain(queue.name()).await[..] else { panic!() };
    assert_eq!(first.message_id, second.message_id);
    assert_eq!(proxy.counters().accepted, 2);
}

#[tokio::test]
async fn a_silent_link_times_out_and_the_next_publish_reconnects() {
    let (client, proxy) = behind_proxy(|config| config.publish_timeout = Duration::from_secs(3));
    let producer = producer(&client, &filled(new_queue(), 0).await);
    producer.publish("warm-up").await.unwrap();
    proxy.stall_open();
    let failed = producer.publish("unknown").await.unwrap_err();
    assert!(matches!(failed.error, Error::Timeout(_)) && failed.maybe_delivered, "{failed}");
    producer.publish("next").await.unwrap();
}

#[tokio::test]
async fn a_cancelled_publish_disturbs_no_other() {
    let ((client, proxy), queue) = (behind_proxy(|_| {}), new_queue());
    let producer = producer(&client, &queue);
    producer.publish("warm-up").await.unwrap();
    proxy.stall_one_way(Direction::ToClient);
    let unroutable = producer.publish(Message::new("x").routing_key("nowhere"));
    assert!(tokio::time::timeout(Duration::from_millis(20), unroutable).await.is_err());
    proxy.resume();
    producer.publish("x").await.unwrap();
    assert_eq!(bodies(queue.name()).await, ["warm-up", "x"]);
}

#[test]
fn a_client_outlives_the_runtime_that_first_used_it() {
    let queue = new_queue();
    let producer = producer(&client(), &queue);
    for body in ["a", "b"] {
        tokio::runtime::Runtime::new().unwrap().block_on(producer.publish(body)).unwrap();
    }
    assert_eq!(rmq::blocking::wait(bodies(queue.name())), ["a", "b"]);
}

#[tokio::test]
async fn a_message_that_is_not_mandatory_needs_no_queue() {
    let (client, queue) = (client(), new_queue());
    let producer = client.producer().queue(queue.clone()).mandatory(false).build().unwrap();
    let messages = [Message::new("dropped").routing_key(unique("nowhere")), Message::new("kept")];
    producer.publish(messages[0].clone()).await.unwrap();
    assert_eq!(producer.publish_many(messages).await.unwrap(), 2);
    assert_eq!(status(queue.name()).await.ready, 1);
}
