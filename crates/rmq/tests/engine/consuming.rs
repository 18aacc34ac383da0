use std::{future::ready, sync::Arc, time::Duration};

use rmq::{
    Delivery, Error, Headers, Message, Properties, Queue, QueueType, Retry, Value,
    front::{Options, Subscription},
};
use tokio::sync::Barrier;

use crate::support::*;

async fn with_dead_letters(count: usize) -> (Queue, String) {
    let dead = filled(new_queue(), 0).await.name().to_owned();
    let queue = new_queue().dead_letter_exchange("").dead_letter_routing_key(&dead);
    (filled(queue, count).await, dead)
}

#[tokio::test]
async fn messages_are_handled_in_order_and_the_hook_runs_first() {
    let (queue, (seen, record)) = (filled(new_queue(), 500).await, Seen::pair());
    let record = Arc::new(record);
    let hooked = record.clone();
    let consumer = client().consumer(queue.name()).prefetch(50).before_dispatch(move |delivery| {
        hooked.add(format!("before {}", text(delivery.body())));
    });
    let running = start(consumer.handler(move |delivery| {
        record.add(text(delivery.body()));
        delivery.ack();
        ready(Ok(()))
    }));
    let expected: Vec<_> =
        numbers(500).into_iter().flat_map(|it| [format!("before {it}"), it]).collect();
    assert_eq!(seen.at_least(1000).await, expected);
    running.stop().await;
    assert_eq!(status(queue.name()).await.ready, 0);
}

#[tokio::test]
async fn each_way_of_ending_has_its_effect() {
    let ((queue, dead), (seen, record)) = (with_dead_letters(7).await, Seen::pair());
    let running = start(client().consumer(queue.clone()).prefetch(10).handler(move |delivery| {
        record.add(());
        async move {
            match text(delivery.body()).as_str() {
                "0" => return Err("an error".into()),
                "1" => panic!("a panic"),
                "2" => delivery.reject(),
                "3" if !delivery.redelivered() => delivery.requeue(),
                "4" => drop(delivery),
                "5" => {
                    delivery.ack();
                    return Err("after the ack".into());
                }
                _ => delivery.ack(),
            }
            Ok(())
        }
    }));
    seen.at_least(8).await;
    running.stop().await;
    eventually("three dead letters", async || status(&dead).await.ready == 3).await;
    assert_eq!(bodies(&dead).await, ["0", "1", "2"]);
    assert_eq!(bodies(queue.name()).await, ["4"]);
}

#[tokio::test]
async fn handlers_run_at_once_up_to_the_concurrency() {
    let (queue, (seen, record)) = (filled(new_queue(), 16).await, Seen::pair());
    let shared = Arc::new((Barrier::new(8), record));
    let consumer = client().consumer(queue.name()).concurrency(8).ack_on_return(true);
    let running = start(consumer.handler(move |_| {
        let shared = shared.clone();
        async move {
            shared.0.wait().await;
            shared.1.add(());
            Ok(())
        }
    }));
    seen.at_least(16).await;
    running.stop().await;
    assert_eq!(status(queue.name()).await.ready, 0);
}

#[tokio::test]
async fn only_the_messages_at_fault_fail_a_batch() {
    let ((queue, dead), (seen, record)) = (with_dead_letters(25).await, Seen::pair());
    let wait = Duration::from_millis(200);
    let running = start(client().consumer(queue).batch_handler(10, wait, move |batch| {
        let bodies: Vec<_> = batch.iter().map(|it| text(it.body())).collect();
        if bodies.iter().any(|body| body == "3" || body == "21") {
            return ready(Err("a bad one".into()));
        }
        for body in bodies {
            record.add(body);
        }
        ready(Ok(()))
    }));
    let good: Vec<_> = numbers(25).into_iter().filter(|it| it != "3" && it != "21").collect();
    assert_eq!(seen.at_least(23).await, good);
    eventually("two dead letters", async || status(&dead).await.ready == 2).await;
    running.stop().await;
    assert_eq!(bodies(&dead).await, ["3", "21"]);
}

#[tokio::test]
async fn bytes_that_are_not_utf8_are_delivered() {
    let (client, queue, (seen, record)) = (client(), new_queue(), Seen::pair());
    let (mut properties, mut headers) = (Properties::default(), Headers::new());
    headers.insert(&b"\xff"[..], Value::Timestamp(u64::MAX >> 20)).unwrap();
    (properties.correlation_id, properties.headers) = (Some(b"\xfe"[..].into()), Some(headers));
    producer(&client, &queue)
        .publish(Message::new("x").properties(properties.clone()))
        .await
        .unwrap();
    let running = start(client.consumer(queue).handler(move |delivery| {
        record.add(delivery.properties().clone());
        ready(Ok(()))
    }));
    let found = seen.at_least(1).await.remove(0);
    assert_eq!(
        (found.correlation_id, found.headers),
        (properties.correlation_id, properties.headers)
    );
    running.stop().await;
}

#[tokio::test]
async fn a_wake_reaches_every_waiting_worker() {
    let idle = Subscription::start(client(), Options::new(new_queue().into()), &Default::default())
        .unwrap();
    let woken = async { tokio::join!(biased; idle.wait(), idle.wait(), async { idle.wake() }) };
    tokio::time::timeout(Duration::from_secs(30), woken).await.unwrap();
    idle.close().await.unwrap();
}

#[tokio::test]
async fn wrong_options_are_an_error() {
    let stream = new_queue().kind(QueueType::Stream);
    for (consumer, cause) in [
        (client().consumer("q").concurrency(0), "concurrency"),
        (client().consumer(""), "no name"),
        (client().consumer(stream).retry(Retry::new([])), "stream"),
    ] {
        let error = consumer.run(Default::default(), async |_: Delivery| Ok(())).await.unwrap_err();
        assert!(matches!(error, Error::Invalid(_)) && error.to_string().contains(cause), "{error}");
    }
}
