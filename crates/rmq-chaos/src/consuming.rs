use std::{error::Error, sync::Arc, time::Duration};

use rmq::{Consumer, ConsumerBuilder, Delivery, HandlerError, Retry, Runner, stop_on_signal};

use crate::{
    Worker,
    messages::{always_fails, body_of, fails_once, fails_once_when_told_to, is_rejected},
    misbehaving::{hang_if_told_to, is_told_to},
};

pub async fn run(
    worker: &Arc<Worker>,
    delays: &[f64],
    timeout: Option<Duration>,
) -> Result<(), Box<dyn Error>> {
    let [retried, plain] = &worker.orders.queues;
    let retry = Retry::new(delays.iter().copied().map(Duration::from_secs_f64));
    let builder = |queue: &str| {
        let builder = worker.client.consumer(queue).prefetch(40).concurrency(worker.orders.threads);
        match timeout {
            Some(timeout) => builder.timeout(timeout),
            None => builder,
        }
    };
    let runner = Runner::new()
        .consumer(consumer(worker, retried, builder(retried).retry(retry)))
        .consumer(consumer(worker, plain, builder(plain)));
    Ok(runner.run(stop_on_signal()?).await?)
}

fn consumer(worker: &Arc<Worker>, queue: &str, builder: ConsumerBuilder) -> Consumer {
    let (worker, queue) = (worker.clone(), Arc::<str>::from(queue));
    match worker.orders.size {
        1 => builder.handler(move |delivery| {
            let (worker, queue) = (worker.clone(), queue.clone());
            async move {
                let handled = handle(&worker, &queue, std::slice::from_ref(&delivery)).await;
                handled.map(|()| delivery.ack())
            }
        }),
        size => builder.batch_handler(size, Duration::from_millis(50), move |batch| {
            let (worker, queue) = (worker.clone(), queue.clone());
            async move { handle(&worker, &queue, &batch).await }
        }),
    }
}

async fn handle(worker: &Worker, queue: &str, deliveries: &[Delivery]) -> Result<(), HandlerError> {
    let id_of = |it: &Delivery| it.properties().message_id.clone().unwrap_or_default().to_string();
    let ids: Vec<_> = deliveries.iter().map(id_of).collect();
    hang_if_told_to(worker, &ids).await;
    // Only where there are retries, which give the message its second chance.
    let fails_often = queue == worker.orders.queues[0] && is_told_to(worker, "fail");
    for (id, delivery) in ids.iter().zip(deliveries) {
        if *delivery.body() != body_of(id) {
            worker.recorder.record("corrupted", [id]);
        }
        let fails_at_first = fails_once(id) || fails_often && fails_once_when_told_to(id);
        let fails = always_fails(id) || fails_at_first && delivery.attempts() == 0;
        if fails || is_rejected(id) {
            worker.recorder.record("failed", [id]);
        }
        if is_rejected(id) {
            return Err(HandlerError::reject("as planned"));
        }
        assert!(!always_fails(id), "as planned");
        if fails {
            return Err("as planned".into());
        }
    }
    worker.recorder.record(&format!("handled:{queue}"), &ids);
    Ok(())
}
