use std::{
    future::{pending, ready},
    sync::{Mutex, mpsc},
    time::Duration,
};

use rmq::{CancellationToken, Delivery, Error, Queue, Retry, Runner, Value};

use crate::support::*;

const LIMIT: Duration = Duration::from_millis(100);

/// Waits for one dead letter, and gives its body and its error type.
async fn parked(queue: &Queue) -> (String, Option<Value>) {
    let (channel, dead) = (client(), format!("{}.dead", queue.name()));
    let holds_one = async || {
        let status = channel.channel().await.unwrap().inspect_queue(&dead).await;
        status.is_ok_and(|it| it.ready == 1)
    };
    eventually("it is parked", holds_one).await;
    let (body, properties) = drain(&dead).await.remove(0);
    (body, properties.header("x-rmq-error-type"))
}

fn timed_out() -> (String, Option<Value>) {
    ("0".into(), Some("HandlerTimeout".into()))
}

#[tokio::test]
async fn an_async_handler_is_cancelled_at_its_timeout() {
    let (queue, (seen, record)) = (filled(new_queue(), 2).await, Seen::pair());
    let consumer = client().consumer(queue.name()).retry(Retry::new([])).timeout(LIMIT);
    let running = start(consumer.handler(move |delivery: Delivery| {
        let is_first = record.add(text(delivery.body())) == 1;
        async move {
            if is_first {
                pending::<()>().await;
            }
            delivery.ack();
            Ok(())
        }
    }));
    assert_eq!(seen.at_least(2).await, ["0", "1"]);
    assert_eq!(parked(&queue).await, timed_out());
    running.stop().await;
}

#[tokio::test]
async fn a_blocking_handler_that_acks_too_late_fails() {
    let (queue, stop) = (filled(new_queue(), 1).await, CancellationToken::new());
    let consumer = rmq::blocking::Client::from(client()).consumer(queue.name());
    let handled = consumer.retry(Retry::new([])).timeout(LIMIT).run(stop.clone(), |delivery| {
        stop.cancel();
        std::thread::sleep(10 * LIMIT);
        delivery.ack();
        Ok(())
    });
    handled.unwrap();
    assert_eq!(parked(&queue).await, timed_out());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_blocks_its_thread_stops_the_runner() {
    let (queue, (_release, released)) = (filled(new_queue(), 2).await, mpsc::channel::<()>());
    let released = Mutex::new(released);
    let consumer = client().consumer(queue.name()).retry(Retry::new([])).timeout(LIMIT);
    let consumer = consumer.handler(move |_| {
        let _ = tokio::task::block_in_place(|| released.lock().unwrap().recv());
        ready(Ok(()))
    });
    let ended = Runner::new().consumer(consumer).run(CancellationToken::new()).await;
    assert!(matches!(ended, Err(Error::HandlerStuck(about)) if about.contains(queue.name())));
    assert_eq!(parked(&queue).await, timed_out());
    assert_eq!(bodies(queue.name()).await, ["1"]);
}

#[tokio::test]
async fn a_runner_stops_at_its_limits() {
    let queue = filled(new_queue(), 10).await;
    let consumer = client().consumer(queue.name()).prefetch(100).ack_on_return(true);
    let runner = || Runner::new().consumer(consumer.clone().handler(async |_: Delivery| Ok(())));
    runner().max_messages(3).run(CancellationToken::new()).await.unwrap();
    runner().max_memory(1).run(CancellationToken::new()).await.unwrap();
    eventually("6 are left", async || status(queue.name()).await.ready == 6).await;
    let refused = runner().max_messages(0).run(CancellationToken::new()).await;
    assert!(refused.unwrap_err().to_string().contains("max_messages"));
}

#[tokio::test]
async fn with_no_handler_running_the_shortest_shutdown_timeout_is_enough() {
    let (queue, stop) = (filled(new_queue(), 0).await, CancellationToken::new());
    let consumer = client().consumer(queue.name()).handler(async |_: Delivery| Ok(()));
    let runner = Runner::new().consumer(consumer).shutdown_timeout(Duration::ZERO);
    let running = tokio::spawn(runner.run(stop.clone()));
    eventually("it consumes", async || status(queue.name()).await.consumers == 1).await;
    stop.cancel();
    running.await.unwrap().unwrap();
}
