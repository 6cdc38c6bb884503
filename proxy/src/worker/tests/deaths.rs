//! The sender, the receiver or the supervisor dies at each step of a move.
//!
//! The client reads an endless count over TLS. If two workers wrote to it, a record would fail to
//! decrypt.

use std::error::Error;
use std::future::poll_fn;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use futures_util::future::join_all;
use futures_util::stream;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::{Request, Response};
use rustls::version::TLS13;
use serde_json::Value;
use tokio::sync::watch;

use super::peers::{Backend, Client, HTTP1, HTTP2, Protocol};
use super::pod::{Pod, TestWorker, relay_moves};
use crate::ipc::{Channel, Packet, Received, ToSupervisor, ToWorker};

/// The last message that has been sent. Up to `Acceptance`, it never arrives.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Step {
    Offer,
    Versions,
    Descriptors,
    Snapshot,
    Acceptance,
    /// The acceptance has been relayed to the sender.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Sender,
    Receiver,
    Supervisor,
}

/// Takes a move as far as `step`, and returns the id of its offer.
async fn move_until(step: Step, sender: &TestWorker, receiver: &TestWorker) -> usize {
    sender.drain().await;
    loop {
        if let Some(id) = try_move_until(step, sender, receiver).await {
            return id;
        }
    }
}

/// The test stands between the two ends of the socket pair. Returns `None` if it was so slow that the
/// sender has kept its client, which it then offers again.
async fn try_move_until(step: Step, sender: &TestWorker, receiver: &TestWorker) -> Option<usize> {
    let Some((ToSupervisor::MoveOffer(offer), mut sockets)) = sender.receive().await else {
        panic!("the sender has made no offer");
    };
    let id = offer.id;
    if step == Step::Offer {
        return Some(id);
    }
    let to_sender = Channel::new(sockets.remove(0)).unwrap();
    let (to_receiver, socket) = Channel::pair().unwrap();
    receiver
        .send(&ToWorker::MoveOffer(offer), vec![socket])
        .await;
    for (sent, from, to) in [
        (Step::Versions, &to_receiver, &to_sender),
        (Step::Descriptors, &to_sender, &to_receiver),
        (Step::Snapshot, &to_sender, &to_receiver),
    ] {
        let message: Received<Value> = poll_fn(|cx| from.poll_receive(cx)).await.unwrap();
        if sent == Step::Descriptors && message.0 != "descriptors" {
            pass_on(message, to).await;
            receiver.receive().await.unwrap();
            sender.decide(id, false).await;
            return None;
        }
        if step == sent {
            return Some(id);
        }
        pass_on(message, to).await;
    }
    let (decision, _) = receiver.receive().await.unwrap();
    assert!(
        matches!(
            decision,
            ToSupervisor::MoveDecision {
                is_accepted: true,
                clients: Some(1),
                ..
            }
        ),
        "{decision:?}"
    );
    if step == Step::Done {
        sender.decide(id, true).await;
    }
    Some(id)
}

async fn pass_on((message, descriptors): Received<Value>, to: &Channel) {
    let descriptors: Vec<Arc<OwnedFd>> = descriptors.into_iter().map(Arc::new).collect();
    let packet = Packet::new(&message, descriptors).unwrap();
    poll_fn(|cx| to.poll_send(cx, &packet)).await.unwrap();
}

/// Checks the numbers of a body, and publishes the latest. Returns once the body has been cut.
async fn read_count(mut body: Incoming, latest: watch::Sender<u64>) {
    let mut input = BytesMut::new();
    let error = loop {
        match body.frame().await.expect("a cut body must not look whole") {
            Ok(frame) => input.extend(frame.into_data().unwrap()),
            Err(error) => break error,
        }
        while let Ok(number) = input.try_get_u64() {
            assert_eq!(number, latest.send_replace(number) + 1);
        }
    };
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let kind = causes.find_map(|cause| match cause.downcast_ref::<h2::Error>() {
        Some(error) => error.get_io().map(std::io::Error::kind),
        None => cause
            .downcast_ref::<std::io::Error>()
            .map(std::io::Error::kind),
    });
    let is_cut = matches!(
        kind,
        Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
    );
    assert!(is_cut, "{error:?}");
}

/// Returns whether the stream has outlived the death.
async fn survives(protocol: Protocol, victim: Victim, step: Step) -> bool {
    let backend = Backend::start(protocol, |_| {
        let count = stream::unfold(1u64, |number| async move {
            tokio::time::sleep(Duration::from_millis(5)).await;
            let bytes = Bytes::copy_from_slice(&number.to_be_bytes());
            Some((Ok(Frame::data(bytes)), number + 1))
        });
        Response::new(StreamBody::new(count).boxed())
    })
    .await;
    let mut pod = Pod::new(protocol, protocol, backend.address);
    let mut sender = pod.start_worker().await;
    let mut client = Client::connect(pod.address, protocol).await;
    let request = Request::get(if protocol.is_http2 {
        "https://test/"
    } else {
        "/"
    })
    .header("host", "test");
    let response = client
        .send(request.body(Empty::new().boxed()).unwrap())
        .await;
    let (publisher, mut latest) = watch::channel(0);
    let reader = tokio::spawn(read_count(response.into_body(), publisher));

    let mut receiver = pod.start_worker().await;
    let id = move_until(step, &sender, &receiver).await;
    let mut _successor = None;
    match victim {
        Victim::Sender => sender.kill(),
        Victim::Receiver => {
            receiver.kill();
            if step < Step::Done {
                sender.decide(id, step == Step::Acceptance).await;
            }
            let successor = _successor.insert(pod.start_worker().await);
            relay_moves(&sender, successor).await;
        }
        Victim::Supervisor => (sender.channel, receiver.channel) = (None, None),
    }
    // More numbers than can have been on their way.
    let goal = *latest.borrow() + 100;
    let has_survived = latest.wait_for(|number| *number >= goal).await.is_ok();
    drop((sender, receiver, _successor));
    reader.await.unwrap();
    assert_eq!(backend.accepted(), 1);
    has_survived
}

async fn survivors(victim: Victim, protocol: Protocol) -> Vec<Step> {
    use Step::*;
    let steps = [Offer, Versions, Descriptors, Snapshot, Acceptance, Done];
    let results = join_all(steps.map(|step| survives(protocol.over(&TLS13), victim, step))).await;
    let steps = steps.into_iter().zip(results);
    steps
        .filter_map(|(step, has_survived)| has_survived.then_some(step))
        .collect()
}

#[tokio::test]
async fn a_stream_outlives_its_sender_once_the_receiver_has_the_snapshot() {
    for protocol in [HTTP1, HTTP2] {
        assert_eq!(
            survivors(Victim::Sender, protocol).await,
            [Step::Acceptance, Step::Done]
        );
    }
}

#[tokio::test]
async fn a_stream_outlives_a_receiver_that_has_not_accepted_it() {
    use Step::*;
    for protocol in [HTTP1, HTTP2] {
        assert_eq!(
            survivors(Victim::Receiver, protocol).await,
            [Offer, Versions, Descriptors, Snapshot]
        );
    }
}

/// Without a supervisor, a worker serves on for a few seconds.
#[tokio::test]
async fn without_the_supervisors_word_a_sender_never_serves_what_it_has_sent() {
    use Step::*;
    for protocol in [HTTP1, HTTP2] {
        assert_eq!(
            survivors(Victim::Supervisor, protocol).await,
            [Offer, Versions, Acceptance, Done]
        );
    }
}
