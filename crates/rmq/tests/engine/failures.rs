use std::{future::ready, time::Duration};

use rmq::{
    Delivery, HandlerError, Retry,
    blocking::wait,
    dead_letters::{DeadLetter, DeadLetters, Selection, escape},
    front::{Options, Outcome, Subscription, escape_prose},
};

use crate::support::*;

async fn all_in(dead: &DeadLetters) -> Vec<DeadLetter> {
    let (peek, mut all) = (dead.peek(Selection::all()), Vec::new());
    while let Some(letters) = peek.next().await.unwrap() {
        all.extend(letters);
    }
    all
}

#[tokio::test]
async fn failures_are_retried_parked_with_their_cause_and_replayed() {
    let (queue, (seen, record)) = (filled(new_queue(), 3).await, Seen::pair());
    let consumer = client().consumer(queue.clone()).retry(Retry::new([Duration::from_millis(10)]));
    let running = start(consumer.handler(move |delivery: Delivery| {
        let body = text(delivery.body());
        record.add((body.clone(), delivery.attempts()));
        async move {
            match body.as_str() {
                "0" => Err("x".parse::<u8>().unwrap_err().into()),
                "1" => Err(HandlerError::reject("no such order")),
                _ => panic!("out of stock"),
            }
        }
    }));
    seen.at_least(5).await;
    let dead = DeadLetters::new(&client(), format!("{}.dead", queue.name()));
    eventually("all are parked", async || dead.count().await.unwrap() == 3).await;

    let mut letters = all_in(&dead).await;
    letters.sort_by_key(|letter| letter.body.clone());
    let causes: Vec<_> =
        letters.iter().map(|it| (it.attempts, it.error_message.to_string())).collect();
    let expected =
        [(2, "invalid digit found in string"), (1, "no such order"), (2, "out of stock")];
    assert_eq!(causes, expected.map(|(attempts, message)| (attempts, message.to_owned())));

    let replay = dead.replay(Selection::all().error_type("ParseIntError"));
    assert_eq!(replay.finish().await.unwrap().done, 1);
    assert_eq!(seen.at_least(7).await[5..], [("0".into(), 0), ("0".into(), 1)]);
    running.stop().await;
}

#[tokio::test]
async fn a_retry_that_succeeds_leaves_nothing_behind() {
    let (queue, (seen, record)) = (filled(new_queue(), 50).await, Seen::pair());
    let consumer = client().consumer(queue.clone()).concurrency(4).ack_on_return(true);
    let running = start(consumer.retry(Retry::new([Duration::ZERO])).handler(move |delivery| {
        record.add(());
        ready(if delivery.attempts() == 0 { Err("not yet".into()) } else { Ok(()) })
    }));
    seen.at_least(100).await;
    running.stop().await;
    for suffix in ["", ".retry.0", ".dead"] {
        assert_eq!(status(&format!("{}{suffix}", queue.name())).await.ready, 0);
    }
}

#[tokio::test]
async fn a_stop_charges_no_suspect_that_has_not_started() {
    let (queue, retry) = (new_queue(), Retry::new([]).max_crashes(2));
    let mut options = Options::new(queue.clone().into());
    options.retry = Some(retry.clone());
    options.declare(&client().connect("test").await.unwrap()).await.unwrap();
    let suspects = format!("{}.suspects", queue.name());
    client().producer().queue(&suspects).build().unwrap().publish("innocent").await.unwrap();

    // Each takes it up to the point where it could start, and is closed there.
    for _ in 0..3 {
        let subscription = Subscription::start(client(), options.clone(), &Default::default());
        let subscription = subscription.unwrap();
        subscription.next_job().await.unwrap().finish(Outcome::Interrupted);
        subscription.close().await.unwrap();
    }
    assert_eq!(status(&suspects).await.ready, 0);

    let (seen, record) = Seen::pair();
    let consumer = client().consumer(queue).retry(retry).ack_on_return(true);
    let running = start(consumer.handler(move |delivery| {
        record.add(text(delivery.body()));
        ready(Ok(()))
    }));
    assert_eq!(seen.at_least(1).await, ["innocent"]);
    running.stop().await;
}

#[tokio::test]
#[expect(deprecated, reason = "released names must go on working")]
async fn look_and_pass_are_aliases() {
    let queue = filled(new_queue(), 3).await;
    let pass: rmq::dead_letters::Pass =
        DeadLetters::new(&client(), queue.name()).look(Selection::all());
    assert_eq!(pass.finish().await.unwrap().done, 3);
    assert_eq!(bodies(queue.name()).await, numbers(3));
}

#[tokio::test]
async fn a_dropped_peek_gives_all_back() {
    let queue = filled(new_queue(), 200).await;
    let dead = DeadLetters::new(&client(), queue.name());
    let peek = dead.peek(Selection::all());
    assert!(peek.next().await.unwrap().is_some());
    drop(peek);
    eventually("all are back", async || dead.count().await.unwrap() == 200).await;
    assert_eq!(bodies(queue.name()).await, numbers(200));
}

#[test]
fn a_thread_can_discard_by_key() {
    let queue = wait(filled(new_queue(), 3));
    let dead = DeadLetters::new(&client(), queue.name());
    let key = wait(all_in(&dead))[1].key();
    assert_eq!(wait(dead.discard(Selection::all().keys([key])).finish()).unwrap().done, 1);
    assert_eq!(wait(bodies(queue.name())), ["0", "2"]);
}

#[test]
fn escaping_keeps_text_and_shows_the_rest() {
    assert_eq!(escape("{\"é\": 'हिन्दी'}".as_bytes()), "{\"é\": 'हिन्दी'}");
    assert_eq!(escape(b"\xff\x1b\n\\n\xe2\x80\xae"), r"\xff\u{1b}\n\\n\u{202e}");
    assert_eq!(escape_prose("\"a\\n\"\n\u{202e}\u{2028}"), r#""a\n"\n\u{202e}\u{2028}"#);
}
